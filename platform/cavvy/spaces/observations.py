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
_FEW_CHANNELS = 4
_WIDE = (torch.float64, torch.int64, torch.int32)
_LONGEST_SPACE = 60
_LARGEST_FLOAT32 = 10_000  # Past this, its steps are wider than a thousandth.
_SMALLEST_PICTURE = 8
_IN_ANY_TYPE = 128
_SHORTEST_TEXT = _FEWEST_TOKENS = 64


class Leaf:
    """One array of an observation. `shape` and `dtype` describe it raw, as it is stored.

    Encoded, it is float32 of `encoded_shape`: `(features,)`, or `(channels, height, width)` for
    pictures and grids. Pixels are scaled to [0, 1] and categories become one-hot. A text, which
    is 64 or more places that each take the same 64 or more tokens, has too many categories for
    that: each token becomes its binary digits, lowest first.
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
        self._range: Any = (0, 1) if isinstance(space, spaces.MultiBinary) else None
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            self._sizes = np.asarray(space.n if isinstance(space, spaces.Discrete) else space.nvec)
            self._range = space.start, space.start + self._sizes.astype(np.int64) - 1
        self._tables: dict[torch.device, tuple[Tensor, Tensor]] = {}
        self._is_text, self._is_grid = _is_text(space), _is_grid(space)

    @cached_property
    def encoded_shape(self) -> tuple[int, ...]:
        raw = torch.from_numpy(np.zeros((1, *self.shape), self.dtype))
        return tuple(self.encode(raw).shape[1:])

    def read(self, observation: Any) -> Any:
        """This leaf's part of an observation as the environment gave it."""
        for step in self.path:
            observation = observation[step]
        return observation

    def exactly(self, value: Any) -> Any:
        """The value, if `dtype` can hold it. Raises ValueError where a cast would change it."""
        if self.dtype.kind == "f" or getattr(value, "dtype", None) == self.dtype:
            return value
        if type(value) is int and 0 <= value < _IN_ANY_TYPE and self.dtype.kind != "b":
            return value
        given = np.asarray(value)
        with np.errstate(invalid="ignore"):
            stored = given.astype(self.dtype)
        if (wrong := stored != given).any():
            raise ValueError(self._complaint(given[wrong]))
        return stored

    def outsider(self, raw: NDArray[Any]) -> str | None:
        """What is wrong, if raw values `[..., *shape]` hold a category that the space lacks."""
        if self._range is None:
            return None
        wrong = (raw < self._range[0]) | (raw > self._range[1])
        return self._complaint(raw[wrong]) if wrong.any() else None

    def brief(self) -> str:
        """The space in a few words. Gymnasium writes out every bound and every cell."""
        if len(whole := str(self.space)) <= _LONGEST_SPACE and "\n" not in whole:
            return whole
        kind = f"a {type(self.space).__name__} of shape {self.shape}"
        if self.encoded_shape == self.shape:
            return kind
        return f"{kind} (encoded as {self.encoded_shape})"

    def _complaint(self, wrong: NDArray[Any]) -> str:
        name = f"observation '{self.key}'" if self.path else "observation"
        space = self.brief()
        kind = "" if self._range or str(self.space.dtype) in space else f" of {self.space.dtype}"
        return f"{name} holds {wrong.flat[0]!s}, which is not in its space, {space}{kind}"

    def encode(self, raw: Tensor, whole: bool = False) -> Tensor:
        """`[..., *shape]` to `[..., *encoded_shape]`.

        With `whole`, a measurement that float32 could not hold comes as float64, to be normalised.
        """
        if self.is_measurement and len(self.shape) == 1 and raw.dtype is torch.float32:
            return raw
        batch = raw.shape[: raw.dim() - len(self.shape)]
        if self._sizes is not None:
            return self._categories(raw, batch)
        if self.is_pixels:
            raw = self._channels_first(raw, batch)
            if raw.is_cpu and raw.stride(-3) != 1 and 1 < raw.shape[-3] <= _FEW_CHANNELS:
                # Convolutions want channels last in memory, and bytes are the cheapest to move.
                raw = torch.stack(raw.unbind(-3), dim=-1).movedim(-1, -3)
            return raw.to(torch.float32, copy=True).div_(255)
        raw = raw.double() if whole and self.is_measurement and raw.dtype in _WIDE else raw.float()
        if len(self.shape) in (3, 4):
            return self._channels_first(raw, batch)
        return raw if len(self.shape) == 1 else raw.reshape(*batch, -1)

    def _channels_first(self, raw: Tensor, batch: torch.Size) -> Tensor:
        """Channels lie beside a square, or else at the shorter end. Stacked frames join them."""
        if len(self.shape) >= 3:
            first, middle, last = self.shape[-3:]
            if middle != last and (first == middle or last < first):
                raw = raw.movedim(-1, -3)
        return raw.reshape(*batch, -1, *raw.shape[-2:])

    def _categories(self, raw: Tensor, batch: torch.Size) -> Tensor:
        if raw.device not in self._tables:
            first, second = (torch.tensor(part, device=raw.device) for part in self._table())
            self._tables[raw.device] = first, second
        if self._is_text:
            digits, starts = self._tables[raw.device]
            tokens = (raw - starts).clamp(0, len(digits) - 1)
            return torch.nn.functional.embedding(tokens, digits).flatten(len(batch))
        columns, values = self._tables[raw.device]
        if not self._is_grid:
            return (raw.reshape(*batch, -1).index_select(-1, columns) == values).float()
        # A product repeats each number, and floats compare in place: six times as fast as above.
        encoded = (raw.float() @ columns).flatten(len(batch)).eq_(values)
        grid = encoded.view(*batch, *self.shape[:-1], -1).movedim(-1, -3)
        return grid.reshape(*batch, -1, *grid.shape[-2:])

    def _table(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """A text's digits and first tokens, or else the number and value behind each feature."""
        assert self._sizes is not None
        counts = self._sizes.ravel().astype(np.int64)
        starts = np.asarray(self.space.start, np.int64)  # type: ignore[union-attr]
        if self._is_text:
            places = np.arange(int(counts[0] - 1).bit_length())
            return (np.arange(counts[0])[:, None] >> places & 1).astype(np.float32), starts
        source = np.repeat(np.arange(counts.size), counts)
        value = starts.flat[source] + np.arange(counts.sum()) - (counts.cumsum() - counts)[source]
        if not self._is_grid:
            return source, value
        numbers = self.shape[-1]
        return np.eye(numbers, dtype=np.float32)[:, source[source < numbers]], value.astype("f")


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

    def encode(self, raw: Observation, whole: bool = False) -> Observation:
        return {leaf.key: leaf.encode(raw[leaf.key], whole) for leaf in self.leaves}

    def flatten(self, encoded: Observation) -> Tensor:
        """All encoded leaves as one vector, `[..., features]`."""
        if len(self.leaves) == 1 and len(self.leaves[0].encoded_shape) == 1:
            return encoded[self.leaves[0].key]
        parts = [encoded[leaf.key].flatten(-len(leaf.encoded_shape)) for leaf in self.leaves]
        return parts[0] if len(parts) == 1 else torch.cat(parts, dim=-1)

    def unflatten(self, flat: Tensor) -> Observation:
        """The inverse of `flatten`."""
        shapes = self.shapes
        parts = flat.split([math.prod(shape) for shape in shapes.values()], dim=-1)
        return {
            key: torch.unflatten(part, -1, shape)
            for (key, shape), part in zip(shapes.items(), parts, strict=True)
        }

    def unpack(self, raw: dict[str, NDArray[Any]], index: int | tuple[int, ...]) -> Any:
        """One observation out of raw arrays, nested as the environment gave it."""

        def value(path: tuple[str | int, ...]) -> Any:
            leaf = next(leaf for leaf in self.leaves if leaf.path == path)
            array = np.array(raw[leaf.key][index], dtype=leaf.space.dtype)
            return int(array) if isinstance(leaf.space, spaces.Discrete) else array

        return _nest(self.space, (), value)


def widened(space: Any, observation: Any) -> Space[Any]:
    """The space, with float64 where it says float32 but the numbers are too large for that."""
    if isinstance(space, spaces.Dict):
        parts = {key: widened(own, observation[key]) for key, own in space.items()}
        return space if parts == space.spaces else spaces.Dict(list(parts.items()))
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple(map(widened, space, observation))
    if isinstance(space, spaces.Box) and space.dtype == np.float32:
        given = np.asarray(observation)
        if given.dtype in (np.float64, np.int64) and (np.abs(given) > _LARGEST_FLOAT32).any():
            return spaces.Box(space.low.astype(float), space.high.astype(float), dtype=np.float64)
    return space  # type: ignore[no-any-return]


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
        return np.dtype(np.float64 if dtype.itemsize > 4 else np.float32)
    # Torch can do little with unsigned types wider than a byte.
    return np.dtype(np.int64) if dtype.kind == "u" and dtype.itemsize > 1 else dtype


def _is_pixels(space: Space[Any]) -> bool:
    if not isinstance(space, spaces.Box) or space.dtype != np.uint8:
        return False
    rank = len(space.shape)
    is_picture = rank in (3, 4) or (rank == 2 and min(space.shape) >= _SMALLEST_PICTURE)
    return is_picture and bool((space.high == 255).all())


def _is_text(space: Space[Any]) -> bool:
    """Whether it is a text, or a stack of them."""
    if not isinstance(space, spaces.MultiDiscrete) or len(space.shape) not in (1, 2):
        return False
    tokens = space.nvec.min()
    return space.shape[-1] >= _SHORTEST_TEXT and bool(_FEWEST_TOKENS <= tokens == space.nvec.max())


def _is_grid(space: Space[Any]) -> bool:
    """Whether it is a grid of like cells, or a stack of them."""
    if not isinstance(space, spaces.MultiDiscrete) or len(space.shape) not in (3, 4):
        return False
    return bool((space.nvec == space.nvec.reshape(-1, space.shape[-1])[0]).all())
