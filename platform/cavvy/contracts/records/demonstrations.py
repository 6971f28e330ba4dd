"""An expert's episodes as tensors."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cavvy.contracts.records.episode import Episode
from cavvy.contracts.records.steps import Steps
from cavvy.spaces import Spaces
from cavvy.stacked import forget, tree_map
from cavvy.stacked.spools import Spool, by_name

_PIECE_FEATURES = 2**21


@dataclass(frozen=True)
class Demonstrations:
    """Raw steps, `[1, time, 1]`, with the episodes end to end. Only replay is given rewards.

    A large field is mapped from a file, so that only what is read takes memory.
    """

    steps: Steps
    has_actions: bool

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def nearby(self) -> Self:
        """What to send to a process on this machine, which can open the same files."""
        return replace(self, steps=tree_map(by_name, self.steps))

    @classmethod
    def of(
        cls,
        episodes: Iterable[Episode],
        spaces: Spaces,
        folder: Path | None = None,
        with_next: bool = True,
        for_replay: bool = False,
    ) -> Self:
        """Takes one episode at a time. Large fields go to nameless files in `folder`.

        `for_replay` keeps the rewards, and which actions were legal after each step.
        """
        spools: defaultdict[tuple[str, ...], Spool] = defaultdict(lambda: Spool(folder))
        has_actions = has_critic = True
        for episode in episodes:
            has_actions &= episode.actions is not None
            has_critic &= bool(episode.critic_observations)
            fields = _fields(episode, spaces, with_next)
            if for_replay:
                fields["reward",] = np.asarray(episode.rewards, np.float32)
                if (mask := fields.get(("mask",))) is not None:  # The final one is not recorded.
                    fields["next_mask",] = np.concatenate([mask[1:], np.ones_like(mask[:1])])
            for path, rows in fields.items():
                spools[path].append(torch.tensor(rows)[None, :, None])
        given: dict[str, Any] = {"next_observation": {}}
        for (name, *key), spool in spools.items():
            if has_critic or "critic" not in name:
                whole = spool.joined()
                given[name] = given.get(name, {}) | {key[0]: whole} if key else whole
        if not has_actions:
            given["action"].zero_()
        return cls(Steps(**given), has_actions)

    def pieces(self, device: torch.device) -> Iterator[Steps]:
        """The steps in turn, few enough at a time to be encoded."""
        leaves = [*self.steps.observation.values(), *(self.steps.critic_observation or {}).values()]
        count = max(1, _PIECE_FEATURES // sum(leaf[0, 0].numel() for leaf in leaves))
        for start in range(0, len(self), count):
            yield tree_map(lambda own, at=start: own[:, at : at + count].to(device), self.steps)
            tree_map(forget, self.steps)

    def __len__(self) -> int:
        """How many steps there are."""
        return self.steps.first.shape[1]

    @property
    def starts(self) -> Tensor:
        """The time at which each episode begins."""
        return self.steps.first[0, :, 0].nonzero()[:, 0]

    @property
    def lengths(self) -> Tensor:
        return self.starts.diff(append=torch.tensor([len(self)]))


def _fields(
    episode: Episode, spaces: Spaces, with_next: bool
) -> dict[tuple[str, ...], NDArray[Any]]:
    """One episode's rows, under the names that `Steps` has for them and the keys of leaves."""
    times, actions = np.arange(len(episode)), spaces.actions
    last = times == times[-1]
    fields: dict[tuple[str, ...], NDArray[Any]] = {
        ("first",): times == 0,
        ("reward",): np.zeros(len(times), np.float32),
        ("terminated",): last & episode.terminated,
        ("truncated",): last & (not episode.terminated),
        ("valid",): times >= 0,
        ("action",): torch.zeros(len(times), actions.size, dtype=actions.dtype).numpy(),
    }
    if episode.actions is not None:
        fields["action",] = actions.from_env(episode.actions)
    if spaces.masked:
        masks = episode.masks
        every = np.ones((len(times), sum(actions.choices)), bool)
        fields["mask",] = every if masks is None else masks.astype(bool)
    seen = {
        leaf.key: np.asarray((episode.observations or {})[leaf.key], leaf.dtype)
        for leaf in spaces.observations.leaves
    }
    for name, leaves in (
        ("observation", seen),
        ("critic_observation", episode.critic_observations),
    ):
        for key, rows in (leaves or {}).items():
            fields[name, key] = rows[:-1]
            if with_next:
                fields[f"next_{name}", key] = rows[1:]
    return fields
