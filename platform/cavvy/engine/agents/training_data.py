"""Recorded steps with their rewards, laid out as a collector would have given them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from cavvy.contracts import Demonstrations, Steps
from cavvy.stacked import Members, forget, tree_map

_PIECE_FEATURES = 2**21


@dataclass(frozen=True)
class TrainingData:
    """What fills each member's replay buffer before its first update."""

    recorded: Demonstrations
    used: Tensor
    """The times in `recorded` to learn from, in order."""
    held_out: Tensor
    """Those to measure on, in a run with no environment."""
    is_offline: bool
    """Whether it is all that the members learn from. Steps then count updates."""

    def nearby(self) -> Self:
        return replace(self, recorded=self.recorded.nearby())

    def collections(
        self, times: Tensor, members: Members, width: int, memory_size: int = 0
    ) -> Iterator[Steps]:
        """These times, a few at once, as `width` environments that each play a stretch of them.

        Wherever a step is not followed by its successor, its episode is truncated. Nothing
        recorded a network's memory, so that is zero.
        """
        rows = -(-len(times) // width)
        index = pad(times, (0, rows * width - len(times)), value=-1).view(width, rows).T
        is_cut = index.diff(dim=0) != 1
        begins, ends = pad(is_cut, (0, 0, 1, 0), value=True), pad(is_cut, (0, 0, 0, 1), value=True)
        features = sum(leaf[0, 0].numel() for leaf in self.recorded.steps.observation.values())
        count = max(1, _PIECE_FEATURES // ((features + memory_size) * width * len(members)))
        pieces = zip(index.split(count), begins.split(count), ends.split(count), strict=True)
        for own, first, last in pieces:
            steps = tree_map(lambda field, at=own: field[:, at, 0], self.recorded.steps)
            tree_map(forget, self.recorded.steps)
            steps.valid = (own >= 0)[None]
            steps.first |= first
            steps.truncated |= last & ~steps.terminated
            steps.memory = torch.zeros(1, *own.shape, memory_size) if memory_size else None
            yield tree_map(
                lambda field: field.to(members.device).expand(len(members), *field.shape[1:]), steps
            )
