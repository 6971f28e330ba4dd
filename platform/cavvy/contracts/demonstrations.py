"""An expert's episodes as tensors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from cavvy.contracts.episode import Episode
from cavvy.contracts.steps import Steps
from cavvy.spaces import Spaces


@dataclass(frozen=True)
class Demonstrations:
    """Raw steps, `[1, time, 1]`, with the episodes end to end. Every reward is 0."""

    steps: Steps
    has_actions: bool

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    @classmethod
    def of(cls, episodes: Sequence[Episode], spaces: Spaces) -> Self:
        def column(arrays: Any, dtype: Any = None) -> Tensor:
            joined = np.concatenate(arrays).astype(dtype or arrays[0].dtype)
            return torch.from_numpy(joined)[None, :, None]

        def leaves(rows: slice) -> dict[str, Tensor]:
            return {
                leaf.key: column(
                    [(e.observations or {})[leaf.key][rows] for e in episodes], leaf.dtype
                )
                for leaf in spaces.observations.leaves
            }

        def for_critic(rows: slice) -> dict[str, Tensor] | None:
            each = [e.critic_observations for e in episodes if e.critic_observations]
            if len(each) < len(episodes):
                return None
            return {key: column([own[key][rows] for own in each]) for key in each[0]}

        times = [np.arange(len(episode)) for episode in episodes]
        first, last = column([t == 0 for t in times]), column([t == t[-1] for t in times])
        terminated = last & column([np.full(len(e), e.terminated) for e in episodes])
        actions, has_actions = spaces.actions, all(e.actions is not None for e in episodes)
        action = torch.zeros(*first.shape, actions.size, dtype=actions.dtype)
        if has_actions:
            action = column([actions.from_env(episode.actions) for episode in episodes])
        mask = None
        if spaces.masked:
            options = sum(actions.choices)
            each = [np.ones((len(e), options)) if e.masks is None else e.masks for e in episodes]
            mask = column(each, bool)
        steps = Steps(
            observation=leaves(slice(-1)),
            first=first,
            mask=mask,
            action=action,
            reward=torch.zeros(first.shape),
            next_observation=leaves(slice(1, None)),
            terminated=terminated,
            truncated=last & ~terminated,
            valid=torch.ones_like(first),
            critic_observation=for_critic(slice(-1)),
            next_critic_observation=for_critic(slice(1, None)),
        )
        return cls(steps, has_actions)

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
