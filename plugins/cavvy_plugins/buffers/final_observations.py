"""The observations on which episodes ended, which no next step of a ring holds."""

import torch
from torch import Tensor

from cavvy.stacked import State, give_up, move, reserve
from cavvy_plugins.buffers.columns import Columns, gather, rest_of, under


class FinalObservations:
    """Each member's own, numbered in turn, in a ring that grows up to `most` of them."""

    def __init__(self, members: int, most: int, device: torch.device) -> None:
        self.count = torch.zeros(members, 1, dtype=torch.int64, device=device)
        """How many each member has ever kept."""
        self._member = torch.arange(members, device=device).view(-1, 1, 1)
        self._most = most
        self._room = 0
        self._columns: Columns = {}

    def begin(self, like: Columns) -> None:
        self._columns = {name: torch.zeros_like(column[:, :1]) for name, column in like.items()}
        self._room = 1

    def read(self, numbers: Tensor) -> Columns:
        places = self._places(numbers)
        return {name: gather(column, places) for name, column in self._columns.items()}

    def rest_of(self, name: str, numbers: Tensor, first: Tensor) -> Tensor:
        """`columns.rest_of` for one column. The numbers have a last axis of one."""
        return rest_of(self._columns[name], self._places(numbers[..., 0]).unsqueeze(-1), first)

    def keep(self, ended: Tensor, observations: Columns, first_needed: Tensor) -> Tensor:
        """Store the observations that are final. Every step gets the count of those before it."""
        counts = self.count + ended.cumsum(1)
        needed = min(int((counts[:, -1:] - first_needed).max()), self._most)
        if needed > self._room:
            self._grow(min(needed * 3 // 2, self._most))
        numbers = counts - ended.long()
        member, slot = ended.nonzero(as_tuple=True)
        for name, column in self._columns.items():
            # A checkpoint may hold float32.
            final = observations[name][member, slot].to(column.dtype)
            column[member, numbers[member, slot] % self._room] = final
        self.count = counts[:, -1:].clone()
        return numbers

    def state(self) -> State:
        columns = {f"finals.{name}": column for name, column in self._columns.items()}
        return {"final_count": self.count} | columns

    def restore(self, state: State) -> None:
        self.count.copy_(state["final_count"])
        for name, column in under("finals.", state).items():
            self._room = column.shape[1]
            self._columns[name] = move(column, self._room_for(column, self._room))

    def _places(self, numbers: Tensor) -> Tensor:
        return (numbers % self._room).add_(self._member, alpha=self._room)

    def _room_for(self, like: Tensor, room: int) -> Tensor:
        return reserve((len(like), room, *like.shape[2:]), like.dtype, self.count.device)

    def _grow(self, room: int) -> None:
        numbers = self.count - 1 - torch.arange(self._room, device=self.count.device)
        member = self._member[:, 0]
        for name, old in self._columns.items():
            self._columns[name] = new = self._room_for(old, room)
            if self.count.max() <= self._room:
                move(give_up(old), new)
            else:
                new[member, numbers % room] = old[member, numbers % self._room]
        self._room = room
