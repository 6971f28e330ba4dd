"""One environment's state, read from its attributes or through `state_dict`.

Pickles serve here only to compare values and to hold them in memory. What is stored is plain data.
"""

import contextlib
import hashlib
import io
import pickle
import random
import warnings
import zlib
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
import torch

from cavvy.engine.envs.layers import is_well_known, layers
from cavvy.engine.envs.owners import INERT, Owner, find_owners
from cavvy.stacked import is_plain

Marks = dict[str, bytes | None]
"""Each attribute's pickle, or the digest of a large one, or None if it has none."""

_STATE_DICT = "state_dict"
_LARGE = 2**16
_DIGEST = b"digest:"
_GENERATOR = "<generator>"
_GENERATORS = np.random.Generator, np.random.RandomState, random.Random, torch.Generator
_MISSING = object()


class EnvState:
    """Knows what the attributes were when it was made, and saves only those that have changed.

    A large attribute that is not among the `changing` is taken for data that stays as it is,
    until it is replaced. With `with_shared`, classes and modules count too.
    """

    def __init__(
        self, env: Any, with_shared: bool = False, changing: Collection[str] | None = None
    ) -> None:
        self._owners = find_owners(env, with_shared)
        self._names = {id(owner.target): name for name, owner in self._owners.items()}
        self._names |= {id(layer): name for name, layer in layers(env).items()}
        self._changing, self._large = changing, set[str]()
        self._built: dict[str, Any] = {}
        self._built_marks: Marks = {}
        values = self._values()
        self._built_marks = {path: self._mark(path, value) for path, value in values.items()}
        self._built = values
        self._built_data = {
            path: pickle.dumps(_encoded(value))
            for path, value in values.items()
            if not self._is_constant(path, value) and _is_data(value)
        }

    def marks(self) -> Marks:
        return {path: self._mark(path, value) for path, value in self._values().items()}

    def holder(self, path: str) -> Any:
        """The object that has an attribute, if there is one."""
        owner = self._owners.get(path.rpartition(".")[0])
        return owner and owner.target

    def get(self, paths: Iterable[str]) -> dict[str, Any]:
        """The values of those that exist and are data."""
        found = {path: self._value(path) for path in paths}
        return {path: _encoded(value) for path, value in found.items() if _is_data(value)}

    def set(self, data: Mapping[str, Any]) -> None:
        """Each copy gets values of its own."""
        for path, value in data.items():
            if path.rpartition(".")[0] in self._owners:
                self._assign(path, pickle.loads(pickle.dumps(value)))

    def changes(self) -> tuple[dict[str, Any], dict[str, str]]:
        """The data that has changed, and a digest of each other attribute that has."""
        marks = self.marks()
        changed = self._saved(differing(marks, self._built_marks) & marks.keys())
        data = self.get(changed)
        return data, {path: _hex(marks[path]) for path in changed - data.keys()}

    def snapshot(self) -> Marks:
        """Quick enough for each episode, since it passes over what has grown large."""
        values = self._values()
        return {
            path: _DIGEST if path in self._large else self._mark(path, values[path])
            for path in self._saved(values)
        }

    def changes_at(self, snapshot: Marks, since: Mapping[str, Any]) -> dict[str, Any]:
        """The data that had changed by a snapshot. What was too large is taken from `since`."""
        data: dict[str, Any] = {}
        for path, mark in snapshot.items():
            if mark is None or mark == self._built_marks.get(path):
                continue
            if mark.startswith(_DIGEST):
                data |= {path: since[path]} if path in since else {}
            elif path in since or _is_data(self._value(path)):
                with contextlib.suppress(pickle.UnpicklingError):
                    value = pickle.loads(mark)
                    data |= {path: _encoded(value)} if _is_data(value) else {}
        return data

    def load(self, changes: Mapping[str, Any]) -> None:
        """Make all data what it was at first, but for `changes`.

        If some of those have lost their owner, it may have another name now, so the rest stays.
        """
        moved = () if self.strangers(changes) else differing(self.marks(), self._built_marks)
        for path in self._saved(moved) - changes.keys():
            if _is_data(self._value(path)):
                self._put_back(path)
        present = self.get(changes)
        self.set({p: v for p, v in changes.items() if not _same(present.get(p, _MISSING), v)})

    def strangers(self, paths: Iterable[str]) -> list[str]:
        """The attributes of objects that this environment does not have."""
        return sorted(path for path in paths if path.rpartition(".")[0] not in self._owners)

    def unlike(self, digests: Mapping[str, str]) -> list[str]:
        marks = self.marks()
        return [path for path, digest in digests.items() if _hex(marks.get(path)) != digest]

    def rewind(self, paths: Collection[str]) -> list[str]:
        """Put some attributes back as they were at first, and name those that could not be."""
        changed = differing(self.marks(), self._built_marks).intersection(paths)
        for path in sorted(changed, key=lambda path: (not path.endswith(_STATE_DICT), path)):
            self._put_back(path)
        return sorted(self._saved(differing(self.marks(), self._built_marks) & changed))

    def _saved(self, paths: Iterable[str]) -> "frozenset[str]":
        """Where an object has a `state_dict`, that speaks for it and for its helpers."""
        own = tuple(f"{name}." for name, owner in self._owners.items() if _has_state_dict(owner))
        return frozenset(p for p in paths if not p.startswith(own) or p.endswith(_STATE_DICT))

    def _put_back(self, path: str) -> None:
        owner, key = self._place(path)
        if path in self._built_data:
            self._assign(path, pickle.loads(self._built_data[path]))
        elif key != _STATE_DICT and path in self._built:
            owner.set(key, self._built[path])
        elif key in owner.values():
            owner.delete(key)

    def _assign(self, path: str, value: Any) -> None:
        owner, key = self._place(path)
        if key == _STATE_DICT:
            owner.target.load_state_dict(value)
        elif isinstance(value, dict) and _GENERATOR in value:
            owner.set(key, _generator(owner.values().get(key), *value[_GENERATOR]))
        else:
            present = owner.values().get(key)
            is_placed = isinstance(value, torch.Tensor) and isinstance(present, torch.Tensor)
            owner.set(key, value.to(present.device) if is_placed else value)  # type: ignore[union-attr]

    def _place(self, path: str) -> tuple[Owner, str]:
        name, _, key = path.rpartition(".")
        return self._owners[name], key

    def _value(self, path: str) -> Any:
        name, _, key = path.rpartition(".")
        if (owner := self._owners.get(name)) is None:
            return _MISSING
        if key != _STATE_DICT or not _has_state_dict(owner):
            return owner.values().get(key, _MISSING)
        with contextlib.suppress(AttributeError):  # It may read what only a reset creates.
            return owner.target.state_dict()
        return _MISSING

    def _values(self) -> dict[str, Any]:
        values = {}
        for name, owner in self._owners.items():
            only_data = not owner.is_shared and is_well_known(owner.target)
            for key, value in owner.values().items():
                if key.startswith("__") or key in ("spec", "_cached_spec", _STATE_DICT):
                    continue
                if not isinstance(value, INERT) and (not only_data or _is_data(value)):
                    values[f"{name}.{key}"] = value
            path = f"{name}.{_STATE_DICT}"
            if _has_state_dict(owner) and (state := self._value(path)) is not _MISSING:
                values[path] = state
        return values

    def _is_constant(self, path: str, value: Any) -> bool:
        may_change = self._changing is None or path in self._changing
        return path in self._large and value is self._built.get(path) and not may_change

    def _mark(self, path: str, value: Any) -> bytes | None:
        if self._is_constant(path, value):
            return self._built_marks[path]
        file = io.BytesIO()
        try:
            with warnings.catch_warnings(action="ignore"):
                _Pickler(file, self._names).dump(value)
        except Exception:
            return None
        if file.tell() < _LARGE or path.endswith(_STATE_DICT):
            return file.getvalue()
        self._large.add(path)
        return _DIGEST + hashlib.sha256(file.getbuffer()).digest()


def differing(first: Marks, second: Marks) -> set[str]:
    return {path for path in {*first, *second} if first.get(path, b"") != second.get(path, b"")}


class _Pickler(pickle.Pickler):
    """Writes only a name for code, and for an object whose attributes are looked at apart."""

    def __init__(self, file: io.BytesIO, names: dict[int, str]) -> None:
        super().__init__(file, protocol=4)
        self._names = names

    def reducer_override(self, value: Any) -> Any:
        if id(value) in self._names:
            return _elsewhere, (self._names[id(value)],)
        if type(value) is torch.Tensor:  # Its own pickle holds its address.
            return torch.from_numpy, (value.detach().cpu().numpy(),)
        if isinstance(value, torch.Generator):
            return _elsewhere, (value.get_state().numpy().tobytes(),)
        if isinstance(value, INERT) and not _is_importable(value):
            return _elsewhere, (getattr(value, "__name__", type(value).__name__),)
        return NotImplemented


def _elsewhere(name: str) -> None:
    raise pickle.UnpicklingError(f"{name} is not data")


def _is_importable(value: Any) -> bool:
    return callable(value) and "<" not in getattr(value, "__qualname__", "<")


def _has_state_dict(owner: Owner) -> bool:
    kind = type(owner.target)
    return hasattr(kind, _STATE_DICT) and hasattr(kind, "load_state_dict")


def _is_data(value: Any) -> bool:
    if isinstance(value, np.ndarray):  # Without encoding it all.
        return value.dtype.kind in "biufcSU"
    return type(value) in _GENERATORS or is_plain(value)


def _encoded(value: Any) -> Any:
    if type(value) is np.random.Generator:
        return {_GENERATOR: ["Generator", value.bit_generator.state]}
    if type(value) is torch.Generator:
        return {_GENERATOR: ["torch", value.get_state().numpy()]}
    if type(value) is np.random.RandomState:
        return {_GENERATOR: ["RandomState", value.get_state()]}
    return {_GENERATOR: ["Random", value.getstate()]} if type(value) is random.Random else value


def _generator(present: Any, kind: str, state: Any) -> Any:
    """The present one is moved on in place, since helpers may hold it too."""
    is_alike = type(present).__name__ == kind and type(present) is not torch.Generator
    if kind == "torch":
        made: Any = present if type(present) is torch.Generator else torch.Generator()
        if len(state) == len(made.get_state()):
            made.set_state(torch.from_numpy(state))
        else:  # It is from another kind of device.
            made.manual_seed(zlib.crc32(state))
    elif kind == "Generator":
        made = present if is_alike else np.random.default_rng()
        made.bit_generator.state = state
    elif kind == "RandomState":
        (made := present if is_alike else np.random.RandomState()).set_state(state)
    else:
        (made := present if is_alike else random.Random()).setstate(state)
    return made


def _same(first: Any, second: Any) -> bool:
    return first is not _MISSING and pickle.dumps(first) == pickle.dumps(second)


def _hex(mark: bytes | None) -> str:
    return hashlib.sha256(mark or b"").hexdigest()[:16]
