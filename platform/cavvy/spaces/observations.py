"""Observations as named arrays, one for each leaf of a nested space, and as network input."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from numpy.typing import NDArray
from torch import Tensor

from cavvy.errors import InputError

Observation = dict[str, Tensor]
"""A tensor for each leaf, under the leaf's key."""

_LEAVES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
_SMALLEST_PICTURE = 8


class Leaf:
    """One array of an observation. `shape` and `dtype` describe it raw, as it is stored.

    Encoded, it is float32 of `encoded_shape`: `(features,)`, or `(channels, height, width)` for
    pictures and grids. Pixels are scaled to [0, 1] and categories become one-hot.
    """

    def __init__(self, path: tuple[str | int, ...], space: Space[Any]) -> None:
        self.key = ".".join(map(str, path)) or "observation"
        if not isinstance(space, _LEAVES):
            raise InputError(
                f"Cavvy cannot encode '{self.key}', a {type(space).__name__} space. Use a wrapper "
                "to turn it into Box, Discrete, MultiDiscrete, MultiBinary, Tuple or Dict.",
                "env",
            )
        self.path = path
        self.space = space
        self.shape: tuple[int, ...] = space.shape or ()
        self.dtype = _stored_type(np.dtype(space.dtype))
        self.is_pixels = _is_pixels(space)
        self.is_measurement = isinstance(space, spaces.Box) and not self.is_pixels
        """Whether observation normalisation applies."""
        self._sizes: NDArray[np.int64] | None = None
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            self._sizes = np.asarray(space.n if isinstance(space, spaces.Discrete) else space.nvec)
        self._tables: dict[torch.device, tuple[Tensor, Tensor]] = {}

    @cached_property
    def encoded_shape(self) -> tuple[int, ...]:
        raw = torch.from_numpy(np.zeros((1, *self.shape), self.dtype))
        return tuple(self.encode(raw).shape[1:])

    def read(self, observation: Any) -> Any:
        """This leaf's part of an observation as the environment gave it."""
        for step in self.path:
            observation = observation[step]
        return observation

    def encode(self, raw: Tensor) -> Tensor:
        """`[..., *shape]` to `[..., *encoded_shape]`."""
        if self.is_measurement and len(self.shape) == 1 and raw.dtype is torch.float32:
            return raw
        batch = raw.shape[: raw.dim() - len(self.shape)]
        if self._sizes is not None:
            return self._one_hot(raw, batch)
        if self.is_pixels:
            return self._channels_first(raw, batch) / 255
        if len(self.shape) in (3, 4):
            return self._channels_first(raw, batch).float()
        return raw.float() if len(self.shape) == 1 else raw.reshape(*batch, -1).float()

    def _channels_first(self, raw: Tensor, batch: torch.Size) -> Tensor:
        """Channels lie beside a square, or else at the shorter end. Stacked frames join them."""
        if len(self.shape) >= 3:
            first, middle, last = self.shape[-3:]
            if middle != last and (first == middle or last < first):
                raw = raw.movedim(-1, -3)
        return raw.reshape(*batch, -1, *raw.shape[-2:])

    def _one_hot(self, raw: Tensor, batch: torch.Size) -> Tensor:
        sizes = self._sizes
        assert sizes is not None
        if raw.device not in self._tables:
            counts = sizes.ravel()
            first = np.ravel(self.space.start)  # type: ignore[union-attr]
            source = np.repeat(np.arange(counts.size), counts)
            value = first[source] + np.arange(counts.sum()) - (counts.cumsum() - counts)[source]
            self._tables[raw.device] = (
                torch.as_tensor(source, device=raw.device),
                torch.as_tensor(value, device=raw.device),
            )
        columns, values = self._tables[raw.device]
        encoded = (raw.reshape(*batch, -1).index_select(-1, columns) == values).float()
        if sizes.ndim in (3, 4) and (sizes == sizes[(0,) * (sizes.ndim - 1)]).all():
            grid = encoded.view(*batch, *sizes.shape[:-1], -1).movedim(-1, -3)  # Of like cells.
            return grid.reshape(*batch, -1, *grid.shape[-2:])
        return encoded


class Observations:
    """An observation space, as its leaves in an order that does not depend on key order."""

    def __init__(self, space: Space[Any]) -> None:
        self.space = space
        self.leaves = [Leaf(path, leaf) for path, leaf in _walk(space, ())]

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Each leaf's encoded shape."""
        return {leaf.key: leaf.encoded_shape for leaf in self.leaves}

    @property
    def features(self) -> int:
        """The length of `flatten`'s result."""
        return sum(math.prod(shape) for shape in self.shapes.values())

    def allocate(self, *batch: int) -> dict[str, NDArray[Any]]:
        """Zeroed raw arrays for a batch of observations."""
        return {leaf.key: np.zeros((*batch, *leaf.shape), leaf.dtype) for leaf in self.leaves}

    def encode(self, raw: Observation) -> Observation:
        return {leaf.key: leaf.encode(raw[leaf.key]) for leaf in self.leaves}

    def flatten(self, encoded: Observation) -> Tensor:
        """All encoded leaves as one vector, `[..., features]`."""
        if len(self.leaves) == 1 and len(self.leaves[0].encoded_shape) == 1:
            return encoded[self.leaves[0].key]
        parts = [encoded[leaf.key].flatten(-len(leaf.encoded_shape)) for leaf in self.leaves]
        return parts[0] if len(parts) == 1 else torch.cat(parts, dim=-1)

    def unpack(self, raw: dict[str, NDArray[Any]], index: int | tuple[int, ...]) -> Any:
        """One observation out of raw arrays, nested as the environment gave it."""

        def value(path: tuple[str | int, ...]) -> Any:
            leaf = next(leaf for leaf in self.leaves if leaf.path == path)
            array = np.array(raw[leaf.key][index], dtype=leaf.space.dtype)
            return int(array) if isinstance(leaf.space, spaces.Discrete) else array

        return _nest(self.space, (), value)


def _walk(
    space: Space[Any], path: tuple[str | int, ...]
) -> Iterator[tuple[tuple[str | int, ...], Space[Any]]]:
    if isinstance(space, spaces.Dict):
        for key in sorted(space.spaces, key=str):
            yield from _walk(space[key], (*path, key))
    elif isinstance(space, spaces.Tuple):
        for index, part in enumerate(space.spaces):
            yield from _walk(part, (*path, index))
    else:
        yield path, space


def _nest(space: Space[Any], path: tuple[str | int, ...], value: Callable[[Any], Any]) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _nest(part, (*path, key), value) for key, part in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_nest(part, (*path, i), value) for i, part in enumerate(space.spaces))
    return value(path)


def _stored_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    if dtype.kind == "f":
        return np.dtype(np.float32)
    # Torch can do little with unsigned types wider than a byte.
    return np.dtype(np.int64) if dtype.kind == "u" and dtype.itemsize > 1 else dtype


def _is_pixels(space: Space[Any]) -> bool:
    if not isinstance(space, spaces.Box) or space.dtype != np.uint8:
        return False
    rank = len(space.shape)
    is_picture = rank in (3, 4) or (rank == 2 and min(space.shape) >= _SMALLEST_PICTURE)
    return is_picture and bool((space.high == 255).all())
