"""From a dataset to the steps that fill a replay buffer."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor

from cavvy.contracts import Demonstrations, Episode, Origin
from cavvy.datasets.finding import open_reference
from cavvy.engine.agents.training_data import TrainingData
from cavvy.errors import InputError
from cavvy.runs.kept_data import scratch
from cavvy.spaces import Spaces
from cavvy.specs.jobs import DataSpec, MayBeOfflineSpec
from cavvy.store.artifacts import explained

_MOST_HELD_OUT = 10_000


class DataReader:
    """Reads a spec's `data` once. `notes` then has what a user should know of it."""

    def __init__(self, spec: DataSpec, env_spaces: Spaces | None) -> None:
        self._spec, self._dataset = spec, open_reference(spec.data or "", spec)
        self.origin = self._dataset.origin
        if env_spaces:
            self._dataset.read_as(env_spaces, Origin(spec.env))
        self.spaces, self.notes = self._dataset.spaces, list(self._dataset.notes)
        if not env_spaces and self.origin is None and not self.spaces.actions.is_bounded:
            self.spaces.lacks_bounds = True
        self._standstills = self._final_standstills = self._pieces = 0
        self._returns: list[float] = []

    def read(self) -> TrainingData:
        spec, name = self._spec, self._dataset.name
        if self.spaces.agents:
            raise InputError(f"'{name}' has each agent's episodes apart, and replay needs teams.")
        if not len(self._dataset):
            raise InputError(f"There are no episodes in '{name}'.")
        with explained(scratch() or "the folder for temporary files"):
            recorded = Demonstrations.of(self._episodes(), self.spaces, scratch(), for_replay=True)
        usable = self._usable(recorded)
        if not usable.any():
            raise InputError(f"'{name}' has no step whose next observation is known.")
        share = spec.validation if isinstance(spec, MayBeOfflineSpec) and not spec.env else 0
        held_out = _hold_out(recorded, usable, share, spec.seed)
        used, held = (usable & ~held_out).nonzero()[:, 0], held_out.nonzero()[:, 0]
        self._describe(len(used), len(held))
        return TrainingData(recorded, used, held, spec.is_offline)

    def _episodes(self) -> Iterator[Episode]:
        space = self.spaces.actions.space
        for number, episode in enumerate(self._dataset):
            if episode.actions is None or episode.rewards is None:
                lack, other = ("rewards", "bc")
                if episode.actions is None:
                    lack, other = ("actions", "apprenticeship")
                raise InputError(
                    f"Episode {number} of '{self._dataset.name}' has no {lack}, and a replay "
                    f"buffer needs them. 'cavvy imitate {other}' can do without."
                )
            self._count(episode)
            if isinstance(space, Box):  # Some tools record an action before it was clipped.
                episode = replace(episode, actions=episode.actions.clip(space.low, space.high))
            yield episode

    def _count(self, episode: Episode) -> None:
        is_still = np.ones(len(episode), bool)
        for rows in (episode.observations or {}).values():
            is_still &= (rows[1:] == rows[:-1]).reshape(len(episode), -1).all(1)
        self._standstills += int(is_still[:-1].sum())
        self._final_standstills += int(is_still[-1])
        self._pieces += episode.is_piece
        if (total := episode.total_reward) is not None:
            self._returns.append(total)

    def _usable(self, recorded: Demonstrations) -> Tensor:
        """Where final observations were never recorded, each episode repeats its last one.

        A time limit has then nothing to bootstrap from, so the step that reached it is left out.
        """
        episodes, cut = len(self._dataset), recorded.steps.truncated.flatten()
        mostly_moves = 2 * self._standstills < len(recorded) - episodes
        if not (mostly_moves and self._final_standstills == episodes and cut.any()):
            return torch.ones_like(cut)
        self.notes.append(
            "The data has no final observations, so the last step of each truncated episode is "
            f"left out: {int(cut.sum()):,} in all."
        )
        return ~cut

    def _describe(self, used: int, held_out: int) -> None:
        if not self._dataset.marks_truncation and (self._pieces or not self.spaces.time_limit):
            self.notes.append(
                "The data has one flag for both endings, so a time limit in it counts as a "
                "termination. To bootstrap there, give it 'terminated' and 'truncated'."
            )
        note = f"Replay holds {used:,} steps of '{self._dataset.name}'"
        note += f", and {held_out:,} more are held out." if held_out else "."
        if self._returns:
            note += f" Its episodes have a mean return of {np.mean(self._returns):,.4g}."
        self.notes.append(note)


def _hold_out(recorded: Demonstrations, usable: Tensor, share: float, seed: int) -> Tensor:
    """Flags on a share of the usable steps: whole episodes at random, and the start of one more."""
    total = int(usable.sum())
    count = min(max(round(share * total), share > 0), _MOST_HELD_OUT, total - 1)
    places = torch.from_numpy(np.random.default_rng(seed).permutation(len(recorded.starts)))
    order = places.repeat_interleave(recorded.lengths).argsort(stable=True)
    return torch.zeros_like(usable).index_fill_(0, order[usable[order]][:count], True)
