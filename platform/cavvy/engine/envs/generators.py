"""The global generators of Python, NumPy and torch, which users' code draws from unasked."""

import pickle
import random
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import torch


class _Generator(NamedTuple):
    get: Callable[[], Any]
    set: Callable[[Any], Any]
    seed: Callable[[int], Any]


def _torch_state() -> Any:
    """The CPU's, or once a GPU is in use a list of both."""
    own = torch.get_rng_state().numpy()
    return [own, torch.cuda.get_rng_state().numpy()] if torch.cuda.is_initialized() else own


def _set_torch_state(state: Any) -> None:
    own, *of_gpu = state if isinstance(state, list) else [state]
    torch.set_rng_state(torch.from_numpy(own))
    if of_gpu and torch.cuda.is_initialized():
        torch.cuda.set_rng_state(torch.from_numpy(of_gpu[0]))


def _seed_torch(seed: int) -> None:
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed(seed)


def _set_numpy_state(state: Any) -> None:
    if isinstance(state, tuple):  # NumPy reads a list six times as fast as an array.
        state = (state[0], state[1].tolist(), *state[2:])
    np.random.set_state(state)


_GLOBAL = {
    "random": _Generator(random.getstate, random.setstate, random.seed),
    "np.random": _Generator(np.random.get_state, _set_numpy_state, np.random.seed),
    "torch": _Generator(_torch_state, _set_torch_state, _seed_torch),
}


class GlobalGenerators:
    """Streams of its own, which stand in for the global ones inside a `with` block.

    Unless it `restores`, it leaves its own in place, which halves the cost of a block. That is for
    use inside the block of another that does.
    """

    def __init__(self, seed: int, names: Iterable[str] = _GLOBAL, restores: bool = True) -> None:
        self._restores = restores
        self._generators = {name: _GLOBAL[name] for name in names}
        self._outside: dict[str, Any] | None = None
        self.seed(seed)

    def __enter__(self) -> None:
        self._outside = self._read() if self._restores else {}
        self._write(self._own)

    def __exit__(self, *_: object) -> None:
        assert self._outside is not None
        self._own = self._read()
        self._write(self._outside)
        self._outside = None

    def seed(self, seed: int) -> None:
        outside = self._read() if self._restores else {}
        for generator in self._generators.values():
            generator.seed(seed % 2**32)
        self._own = self._seeded = self._read()
        self._write(outside)

    def used(self) -> set[str]:
        """The generators that have moved since they were seeded."""
        now, then = self.state(), self._seeded
        return {name for name in now if pickle.dumps(now[name]) != pickle.dumps(then[name])}

    def state(self) -> dict[str, Any]:
        return self._own if self._outside is None else self._read()

    def restore(self, state: dict[str, Any]) -> None:
        """Outside a block."""
        self._own = state

    def _read(self) -> dict[str, Any]:
        return {name: generator.get() for name, generator in self._generators.items()}

    def _write(self, states: dict[str, Any]) -> None:
        for name, generator in self._generators.items() if states else ():
            generator.set(states[name])
