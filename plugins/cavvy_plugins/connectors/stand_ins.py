"""What the names in a pickle become: arrays and containers that we build, or inert stand-ins."""

import itertools
import math
import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np

_DTYPE = re.compile(r"b1|[iu][1248]|f(2|4|8|16)|c(8|16)|[SU]\d{1,7}|O[48]?")
_OLD_MODULES = {"__builtin__": "builtins", "copy_reg": "copyreg"}
_CONTAINERS = (dict, list, tuple, set, frozenset)
_MAX_DEPTH = 100


@dataclass(eq=False)
class StandIn:
    """A class, a function or an object that a pickle names. Nothing was imported or called."""

    name: str
    """`module.Name` of the thing itself, or of what was to be called to make it."""
    args: tuple[Any, ...] = field(default=(), repr=False)
    state: Any = field(default=None, repr=False)
    """What the object saved of itself: usually its attributes, as a dictionary."""
    called: bool = field(default=True, repr=False)
    """False for a bare class or function."""
    items: dict[Any, Any] = field(default_factory=dict, repr=False)
    """Its contents, if it was a kind of dictionary."""
    elements: list[Any] = field(default_factory=list, repr=False)
    """Its contents, if it was a kind of list."""


class Builder:
    """Makes a pickle's objects. It copies no more than a few times the pickle's own length."""

    def __init__(self, length: int) -> None:
        self.budget = 16 * length + 2**20

    def name(self, module: Any, name: Any) -> StandIn:
        if not isinstance(module, str) or not isinstance(name, str) or len(module + name) > 500:
            raise ValueError("it names a class with something that is no name")
        module = _OLD_MODULES.get(module, module).replace("numpy.core.", "numpy._core.")
        return StandIn(f"{module}.{name}", called=False)

    def call(self, callee: Any, args: Any) -> Any:
        if not isinstance(callee, StandIn) or not isinstance(args, tuple):
            raise ValueError("it calls something that is no function")
        match callee.name, args:
            case "numpy._core.multiarray.scalar", (np.dtype() as dtype, data):
                return data if dtype.hasobject else self.array((), dtype, False, data)[()]
            case "numpy._core.numeric._frombuffer", (data, np.dtype() as dtype, shape, order):
                return self.array(shape, dtype, order == "F", data)
            case "numpy._core.numeric._frombuffer", (data, np.dtype() as dtype, shape, "K", axes):
                return self.array(shape, dtype, False, data).transpose(axes)
            case "_codecs.encode", (str(text), "latin1"):
                return self.copied(text).encode("latin1")
            case "builtins.bytes", ():
                return b""
            case "builtins.bytearray", () | (bytes(),):
                return bytearray(*map(self.copied, args))
            case "builtins.complex", (float(real), float(imaginary)):
                return complex(real, imaginary)
            case "builtins.set" | "builtins.frozenset", (list(elements),):
                kind = set if callee.name == "builtins.set" else frozenset
                return kind(map(checked_key, self.copied(elements)))
            case "collections.OrderedDict", (list(pairs),):
                return {checked_key(key): value for key, value in self.copied(pairs)}
            case ("collections.OrderedDict", ()) | ("collections.defaultdict", _):
                return {}
            case "collections.deque", () | ((), _):
                return []
            case "copyreg._reconstructor", (StandIn() as owner, _, content):
                return StandIn(owner.name, () if content is None else (content,))
        return StandIn(callee.name, args)

    def build(self, target: Any, state: Any) -> Any:
        """An object with its saved state. Structured and dated arrays stay stand-ins."""
        if isinstance(target, dict):
            return target
        if not isinstance(target, StandIn):
            raise ValueError("it changes an object that is already complete")
        match target.name, target.args, state:
            case "numpy.dtype", (str(code), *_), (_, "<" | ">" | "|" | "=" as order, *_):
                if _DTYPE.fullmatch(code):
                    return np.dtype("O" if code[0] == "O" else order + code)
            case "numpy._core.multiarray._reconstruct", _, (1, shape, np.dtype() as kind, f, data):
                return self.array(shape, kind, f is True, data)
        target.state = state
        return target

    def array(self, shape: Any, dtype: np.dtype[Any], fortran: bool, data: Any) -> Any:
        valid = isinstance(shape, tuple) and len(shape) <= 32
        if not valid or not all(type(size) is int and 0 <= size < 2**48 for size in shape):
            raise ValueError("an array has an impossible shape")
        count = math.prod(shape)
        self.spend(math.prod(itertools.takewhile(bool, shape)) if not count else 0)
        if dtype.hasobject:
            if not isinstance(data, list) or len(data) != count:
                raise ValueError(f"an array of shape {shape} does not hold {count} objects")
            return np.fromiter(self.copied(data), object, count).reshape(shape)
        if not isinstance(data, bytes | bytearray) or len(data) != count * dtype.itemsize:
            raise ValueError(f"an array's data does not fit its shape {shape} of {dtype}")
        if not dtype.itemsize:
            self.spend(count)
            return np.zeros(shape, dtype)
        if dtype.kind == "U" and (np.frombuffer(data, f"{dtype.str[0]}u4") > 0x10FFFF).any():
            raise ValueError("an array of text holds something that is no character")
        flat = np.frombuffer(self.copied(data), dtype).copy()
        return flat.reshape(shape, order="F" if fortran else "C")

    def copied(self, data: Any) -> Any:
        self.spend(len(data))
        return data

    def spend(self, size: int) -> None:
        self.budget -= size
        if self.budget < 0:
            raise ValueError("it would expand far beyond its own size")


def checked_key(key: Any) -> Any:
    """Refuse a key whose hash would take for ever, or overflow the stack."""
    pending, seen = [key], 0
    while pending:
        part = pending.pop()
        if isinstance(part, tuple | frozenset):
            seen += len(part)
            if seen > 200:
                raise ValueError("a key is nested too deeply")
            pending.extend(part)
    return key


def check_expansion(value: Any, length: int) -> None:
    """Refuse containers that hold themselves, or share so much that no reader could walk them."""
    sizes: dict[int, tuple[int, int]] = {}
    stand_ins: set[StandIn] = set()
    roots = [value]

    def measure(node: Any, depth: int) -> tuple[int, int]:
        """How many things it holds when written out, and how many levels."""
        if isinstance(node, StandIn) and node not in stand_ins:
            stand_ins.add(node)
            roots.extend((node.args, node.state, node.items, node.elements))
        objects = isinstance(node, np.ndarray) and node.dtype.hasobject
        if not objects and not isinstance(node, _CONTAINERS):
            return 1, 0
        if id(node) not in sizes and depth <= _MAX_DEPTH:
            parts = node.flat if objects else node.values() if isinstance(node, dict) else node
            size, height = 1, 1
            for part in parts:
                held, below = measure(part, depth + 1)
                size, height = size + held, max(height, below + 1)
            sizes[id(node)] = size, height
        if depth > _MAX_DEPTH or sizes[id(node)][1] > _MAX_DEPTH:
            raise ValueError("it is nested too deeply, or holds itself")
        return sizes[id(node)]

    while roots:
        if measure(roots.pop(), 0)[0] > 100 * length + 10**6:
            raise ValueError("it would expand far beyond its own size")
