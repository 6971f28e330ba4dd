"""A ring in the machine's memory, for a learner on a GPU that has no room for it."""

import functools
from dataclasses import replace
from typing import Any

from torch import Tensor

from cavvy.contracts import Context
from cavvy.stacked import Members, tree_map, upload
from cavvy_plugins.buffers.ring import Ring

_MOVED = ("add", "read", "read_team", "observation", "next_observation", "steps")


class HostRing:
    """Stands in for a ring. Steps and slots are brought to it, and what it reads is sent back."""

    def __init__(self, kind: type[Ring], context: Context, capacity: int) -> None:
        self._device = context.members.device
        self._ring = kind(replace(context, members=Members(context.members.seeds)), capacity)

    def __len__(self) -> int:
        return len(self._ring)

    def __getattr__(self, name: str) -> Any:
        own = getattr(self._ring, name)
        return functools.partial(self._call, own) if name in _MOVED else own

    def _call(self, method: Any, *arguments: Any) -> Any:
        found = method(*tree_map(Tensor.cpu, arguments))
        return tree_map(lambda tensor: upload(tensor, self._device), found)
