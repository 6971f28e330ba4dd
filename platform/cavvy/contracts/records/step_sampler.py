"""The one way in which steps are shuffled into minibatches."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor

from cavvy.stacked import Members, pick, tree_map, unstack

Tree = TypeVar("Tree")


@dataclass(frozen=True, kw_only=True)
class StepSampler:
    """Shuffles *units*, each of which is `length` consecutive steps of `agents` neighbouring rows.

    Give a minibatch's `size` or the number of `minibatches`. The number wins if both are given.
    """

    size: int | None = None
    """Samples in a minibatch, rounded down to whole units. The last minibatch may be smaller."""
    minibatches: int | None = None
    """How many make an epoch. Their sizes differ by one unit at most, and none is empty."""
    length: int | None = 1
    """The unit of time: single steps, chunks, or for None whole sequences."""
    agents: int = 1
    """1 shuffles agents apart. `spaces.n_agents` keeps an environment's together, in order."""

    def __post_init__(self) -> None:
        given = [n for n in (self.size, self.minibatches, self.length) if n is not None]
        if not (self.size or self.minibatches) or min(*given, self.agents) < 1:
            raise ValueError(f"a sampler needs a size or minibatches, and numbers above 0: {self}")

    def epochs(
        self,
        members: Members,
        data: Tree,
        valid: Tensor,
        count: int,
        *,
        purpose: str = "minibatches",
    ) -> Iterator[list[tuple[Tree, Tensor]]]:
        """Shuffle tensors `[member, time, environment * agent, ...]`, `count` times.

        A minibatch is `[member, length, unit * agents, ...]` with its own `valid`, and each step
        appears once in an epoch. A chunk's starting memory is that of its first time.
        """
        _, times, rows = valid.shape
        length = min(self.length or times, times)
        padding = -times % length
        whole = (data, valid)
        if padding:
            whole = tree_map(lambda field: _pad(field, padding), whole)
        across = rows // self.agents
        units = (times + padding) // length * across
        shares = self._shares(units, length)
        if shares == [(1, units)]:
            # One minibatch holds everything, so its order makes no difference.
            yield from [[tree_map(lambda field: _as_sequences(field, length), whole)]] * count
            return
        # All shuffles are drawn first, so that stopping early leaves the stream where it would be.
        orders = members.permutations(purpose, count, units)
        starts = orders // across * length * across + orders % across
        if self.agents > 1:
            agent = torch.arange(self.agents, device=valid.device)
            starts = (starts.unsqueeze(-1) * self.agents + agent).flatten(-2)
        offsets = torch.arange(length, device=valid.device).view(1, length, 1) * rows
        flat = tree_map(lambda field: field.flatten(1, 2), whole)
        widths = [number * size * self.agents for number, size in shares]
        for epoch in starts.unbind(1):
            cut = []
            for (number, _), own in zip(shares, epoch.split(widths, dim=1), strict=True):
                # One gather serves all the minibatches of one size, since the cost is in calls.
                batches = pick(flat, own.view(len(own), number, 1, -1) + offsets)
                cut += unstack(batches, 1)
            yield cut

    def _shares(self, units: int, length: int) -> list[tuple[int, int]]:
        """How many minibatches have how many units."""
        if self.minibatches:
            size, larger = divmod(units, self.minibatches)
            shares = [(larger, size + 1), (self.minibatches - larger, size)]
        else:
            size = max(1, (self.size or 0) // (length * self.agents))
            shares = [(units // size, size), (1, units % size)]
        return [(number, size) for number, size in shares if number and size]


def _pad(field: Tensor, times: int) -> Tensor:
    return torch.cat([field, field.new_zeros(len(field), times, *field.shape[2:])], dim=1)


def _as_sequences(field: Tensor, length: int) -> Tensor:
    """`[member, time, env, ...]` as `[member, length, sequence, ...]`."""
    return torch.unflatten(field, 1, (-1, length)).transpose(1, 2).flatten(2, 3).contiguous()
