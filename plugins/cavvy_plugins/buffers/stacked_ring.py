"""A ring that stores each frame of stacked observations once."""

from typing import Any

import torch
from torch import Tensor

from cavvy.contracts import Context
from cavvy.stacked import State, reserve
from cavvy_plugins.buffers.columns import LEAF, Columns, gather, rest_of, spread, under
from cavvy_plugins.buffers.ring import Ring

_SMALLEST_FRAME = 256  # Below this many bytes, putting a stack together costs more than it saves.


class StackedRing(Ring):
    """Of a column of stacks, `[member, slot, frame, ...]`, it keeps only each oldest frame.

    A step's other frames are the oldest ones of the steps after it. Where those run out, a whole
    stack has the rest: an episode's final observation, or the *head* after the newest row.
    """

    def __init__(self, context: Context, capacity: int) -> None:
        leaves = context.spaces.observations.allocate(1)
        large = (key for key in context.stacks if leaves[key][0, 0].nbytes >= _SMALLEST_FRAME)
        self._stacked = {LEAF + key for key in large}
        super().__init__(context, capacity)

    def clear(self) -> None:
        super().clear()
        self._heads: Columns = {}

    def state(self) -> State:
        return super().state() | {f"heads.{name}": head for name, head in self._heads.items()}

    def restore(self, state: State) -> None:
        super().restore(state)
        heads = under("heads.", state)
        self._heads = {name: own.to(self._device, copy=True) for name, own in heads.items()}

    def observation(self, slots: Tensor) -> Columns:
        if not self._heads:
            return super().observation(slots)
        return super().observation(slots) | {name: self._stack(name, slots) for name in self._heads}

    def _kept(self, observations: dict[str, Any]) -> dict[str, Any]:
        stacked = self._heads if self._room else self._stacked
        return observations | {name: observations[name][:, :, 0] for name in stacked}

    def _newest(self, name: str) -> Tensor:
        return self._heads[name] if name in self._heads else super()._newest(name)

    def _make_room(self, observations: Columns, following: Columns, records: Columns) -> None:
        if not self._written:
            self._heads = {
                name: observations[name][:, : self.width].clone() for name in self._stacked
            }
        super()._make_room(observations, following, records)
        for name in list(self._heads):
            if not torch.equal(observations[name][:, :, 1:], following[name][:, :, :-1]):
                self._keep_whole(name)

    def _stack(self, name: str, slots: Tensor) -> Tensor:
        head, slots = self._heads[name], slots.unsqueeze(-1)
        member, depth = self._member.unsqueeze(-1), head.shape[2]
        ahead = torch.arange(depth, device=self._device)

        def switch(frame: Tensor, earlier: Tensor, later: Tensor) -> Tensor:
            return later.where(spread(ahead >= frame, later), earlier)

        to_head = (self._written - slots // self.width) % self._rows
        places = (slots + ahead.minimum(to_head) * self.width) % self.size + member * self._room
        ended = gather(self._records["ended"], places) & (ahead < to_head)
        to_end = (ended.cumsum(-1) == 0).sum(-1, keepdim=True)
        number = gather(self._records["final"], places.gather(-1, to_end.clamp(max=depth - 1)))
        newest = rest_of(head, slots % self.width + member * self.width, to_head)
        going_on = switch(to_head, gather(self._observations[name], places), newest)
        return switch(
            to_end + 1, going_on, self._final_observations.rest_of(name, number, to_end + 1)
        )

    def _keep_whole(self, name: str) -> None:
        """For a column that has turned out to be no stack of the latest frames."""
        head = self._heads[name]
        self._check_fit(self._room // self.width, self._step_bytes() + head[0, 0, 1:].nbytes)
        whole = reserve((self._members, self._room, *head.shape[2:]), head.dtype, self._device)
        seen = torch.arange(min(self.used + self.width, self.size), device=self._device)
        for slots in seen.split(256):
            whole[:, slots] = self._stack(name, slots.expand(self._members, 1, -1))[:, 0]
        self._observations[name] = whole
        del self._heads[name]
