"""The members of a cohort, and each one's random streams."""

import hashlib
import math
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from cavvy.stacked.noise import uniform_at
from cavvy.stacked.transfers import upload

_BLOCK = 16_384

Source = Callable[[str, Sequence[int]], Tensor]
"""Gives noise, for a stream's name and the shape of one member's share."""


def _draws_on_host(device: torch.device) -> bool:
    return device.type == "cpu"


def _shaped(stream: str, uniform: Tensor) -> Tensor:
    """With the distribution that the stream's name ends in."""
    if stream.endswith("normal"):
        return (2 * uniform - 1 + 2.0**-24).erfinv() * math.sqrt(2)
    return -(-uniform.clamp(min=1e-20).log()).log() if stream.endswith("gumbel") else uniform


def _key(*parts: Any) -> int:
    return int.from_bytes(
        hashlib.blake2b(repr(parts).encode(), digest_size=8).digest(), signed=True
    )


class _Stream:
    """Noise for one purpose, drawn a block at a time because a call per member is slow."""

    def __init__(self, members: "Members", name: str) -> None:
        self._members = members
        self._name = name
        self._keys: Tensor | None = None
        self.seek(number=0, size=0, used=0)

    def seek(self, number: int, size: int, used: int) -> None:
        self.number, self.size, self.used = number, size, used
        self._block = (self._from_numpy if _draws_on_host(self._members.device) else self._hashed)()

    def _from_numpy(self) -> Tensor:
        block = np.empty((len(self._members), self.size), np.float32)
        for row, seed in zip(block, self._members.seeds, strict=True):
            generator = np.random.default_rng([seed, zlib.crc32(self._name.encode()), self.number])
            draw = generator.standard_normal if self._name.endswith("normal") else generator.random
            draw(dtype=np.float32, out=row)
        if self._name.endswith("gumbel"):
            block = -np.log(-np.log(block.clip(min=1e-20)))
        return torch.from_numpy(block)

    def _hashed(self) -> Tensor:
        """A GPU makes its own, since hundreds of members would keep a core busy."""
        device = self._members.device
        if self._keys is None:
            seeds = [[seed, zlib.crc32(self._name.encode())] for seed in self._members.seeds]
            keys = np.array(
                [np.random.SeedSequence(own).generate_state(1, np.uint64) for own in seeds]
            )
            self._keys = upload(torch.from_numpy(keys.view(np.int64)), device)
        first = self.number << 32
        places = torch.arange(first, first + self.size, device=device)
        return _shaped(self._name, uniform_at(self._keys, places))

    def take(self, shape: Sequence[int]) -> Tensor:
        count = math.prod(shape)
        if self.used + count > self.size:
            self.seek(self.number + 1, max(_BLOCK, count), used=0)
        self.used += count
        return self._block.narrow(1, self.used - count, count).view(len(self._block), *shape)


class Members:
    """The seeds that are stacked together, and the device that they live on.

    Every draw returns `[member, *shape]`. A member's row depends on its seed, the purpose and the
    draws made so far for that purpose, and never on who else is stacked. To keep that true, do
    not let the number of draws depend on the data. A GPU draws other numbers than a CPU.
    """

    def __init__(self, seeds: Sequence[int], device: torch.device | str = "cpu") -> None:
        self.seeds = tuple(seeds)
        self.device = torch.device(device)
        self.capturable = True
        """Whether an update may be compiled, or be a CUDA graph. Code that cannot sets it False."""
        self.compiler: Any = None
        """What compiles updates on the CPU, in a run that does."""
        self._streams: dict[str, _Stream] = {}
        self._stand_in: Source | None = None

    def __len__(self) -> int:
        return len(self.seeds)

    @property
    def is_recording(self) -> bool:
        """Whether a graph or a trace is being made, which is given its noise."""
        return self._stand_in is not None

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # A copy of a network still belongs to the same members.

    def apart(self, key: int) -> "Members":
        """The same members with other noise, for one of several learners that each has."""
        return Members([_key(seed, key) % 2**62 for seed in self.seeds], self.device)

    def uniform(self, purpose: str, *shape: int) -> Tensor:
        """Uniform noise in [0, 1)."""
        return (self._stand_in or self.take)(f"{purpose}/uniform", shape)

    def normal(self, purpose: str, *shape: int) -> Tensor:
        """Standard normal noise."""
        return (self._stand_in or self.take)(f"{purpose}/normal", shape)

    def gumbel(self, purpose: str, *shape: int) -> Tensor:
        """Standard Gumbel noise: the argmax of logits plus this is a sample from their softmax."""
        return (self._stand_in or self.take)(f"{purpose}/gumbel", shape)

    def integers(self, purpose: str, below: int, *shape: int) -> Tensor:
        """Integers in [0, below). Two draws make each, since a float32 has only 24 bits."""
        coarse, fine = self.uniform(purpose, 2, *shape).double().unbind(1)
        return ((coarse + fine * 2.0**-24) * below).long()

    def permutations(self, purpose: str, count: int, size: int) -> Tensor:
        """`count` shuffles of `range(size)`."""
        return self.uniform(purpose, count, size).argsort(dim=-1, stable=True)

    def each(self, purpose: str) -> Iterator[int]:
        """Yield each member's index, with torch's global generator seeded for that member."""
        if torch.compiler.is_exporting():  # A greedy policy draws nothing, and a trace cannot seed.
            yield from range(len(self))
            return
        seeds = self.integers(purpose, 2**32, 1)[:, 0].tolist()
        with torch.random.fork_rng([self.device] if self.device.type == "cuda" else []):
            for member, seed in enumerate(seeds):
                torch.default_generator.manual_seed(seed)
                if self.device.type == "cuda":
                    torch.cuda.default_generators[self.device.index or 0].manual_seed(seed)
                yield member

    def take(self, stream: str, shape: Sequence[int]) -> Tensor:
        """The next noise of a stream."""
        return self._stream(stream).take(shape)

    @contextmanager
    def drawing_from(self, source: Source) -> Iterator[None]:
        """Let `source` answer every draw, in place of the streams."""
        before, self._stand_in = self._stand_in, source
        try:
            yield
        finally:
            self._stand_in = before

    def state(self) -> dict[str, Tensor]:
        """Where each stream stands, repeated for each member."""
        return {
            name: torch.tensor([[stream.number, stream.size, stream.used]]).repeat(len(self), 1)
            for name, stream in self._streams.items()
        }

    def restore(self, state: dict[str, Tensor]) -> None:
        self._streams.clear()
        for name, position in state.items():
            self._stream(name).seek(*position[0].tolist())

    def _stream(self, name: str) -> _Stream:
        if name not in self._streams:
            self._streams[name] = _Stream(self, name)
        return self._streams[name]


class Clocked(Members):
    """Noise that depends on a moment, and not on the draws before it.

    How often a game's other seats are asked depends on all the members' games, and must not show.
    """

    def __init__(self, seeds: Sequence[int], device: torch.device | str = "cpu") -> None:
        super().__init__(seeds, device)
        self._keys = np.array([[_key(seed)] for seed in seeds])
        self._parts: list[Clocked] = []
        self.set_clock(())

    def set_clock(self, moment: tuple[int, ...]) -> None:
        self._moment, self._draws = moment, 0
        for part in self._parts:
            part.set_clock(moment)

    def apart(self, key: int) -> Members:
        self._parts.append(Clocked(super().apart(key).seeds, self.device))
        return self._parts[-1]

    def take(self, stream: str, shape: Sequence[int]) -> Tensor:
        self._draws += 1
        keys = self._keys + _key(self._moment, self._draws)
        uniform = uniform_at(keys, np.arange(math.prod(shape))).astype(np.float32)
        return upload(_shaped(stream, torch.from_numpy(uniform)), self.device).view(
            len(self), *shape
        )
