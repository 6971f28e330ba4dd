"""Pickles and `.npz` files, read without running them.

The standard unpickler is never used. A small machine follows the opcodes, builds plain containers
and arrays itself, and puts a `StandIn` wherever the pickle would import or call anything else.
"""

import io
import itertools
import pickletools
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from cavvy import InputError
from cavvy.inputs import Archive, memory_limit, require_memory
from cavvy_plugins.connectors.stand_ins import Builder, StandIn, check_expansion, checked_key

__all__ = ["StandIn", "load", "loads", "read_npz"]

_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_EMPTY = {"EMPTY_LIST": list, "EMPTY_DICT": dict, "EMPTY_SET": set}
_LITERALS = frozenset(
    opcode.name
    for opcode in pickletools.opcodes
    if opcode.arg and not opcode.stack_before and opcode.stack_after != [pickletools.anyobject]
    if opcode.stack_after
)
_BYTES_PER_OPCODE = 200
"""About the most memory that one opcode takes, beyond its own length."""


def loads(data: bytes, where: str) -> Any:
    """What a pickle holds. `where` names it in messages."""
    try:
        value = _Machine(data).run()
        check_expansion(value, len(data))
    except (ValueError, TypeError, LookupError, OverflowError, MemoryError) as error:
        cause = error if isinstance(error, ValueError) else f"{type(error).__name__}: {error}"
        raise InputError(f"{where} is damaged, cut short or not a pickle: {cause}.") from error
    return value


def load(path: Path) -> Any:
    require_memory(path.stat().st_size, path)
    return loads(path.read_bytes(), str(path))


def read_npz(path: str | Path) -> Mapping[str, NDArray[Any]]:
    """The arrays in a `.npz` file. Each is read anew whenever it is asked for."""
    return _Arrays(Archive(Path(path), "an .npz file"))


class _Arrays(Mapping[str, NDArray[Any]]):
    def __init__(self, archive: Archive) -> None:
        self.archive = archive
        self.names = [name.removesuffix(".npy") for name in archive.names if name.endswith(".npy")]

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)

    def __contains__(self, name: object) -> bool:
        return name in self.names

    def __getitem__(self, name: str) -> NDArray[Any]:
        if name not in self.names:
            raise KeyError(name)
        array: NDArray[Any] = self.archive.array(f"{name}.npy", loads)
        return array


class _Machine:
    def __init__(self, data: bytes) -> None:
        self.data = data
        self.builder = Builder(len(data))
        self.stack: list[Any] = []
        self.outer: list[list[Any]] = []
        self.memo: dict[int, Any] = {}
        self.slots: dict[StandIn, int] = {}

    def run(self) -> Any:
        opcodes = pickletools.genops(io.BytesIO(self.data))
        for opcode, argument, _ in itertools.islice(opcodes, memory_limit() // _BYTES_PER_OPCODE):
            if opcode.name in _LITERALS:
                self.stack.append(argument)
            elif opcode.name == "STOP":
                return self.stack.pop()
            else:
                self.follow(opcode.name, argument)
        raise ValueError("it holds more objects than this machine's memory could")

    def follow(self, opcode: str, argument: Any) -> None:
        match opcode:
            case "BINGET" | "LONG_BINGET" | "GET":
                self.stack.append(self.memo[argument])
            case "MEMOIZE" | "BINPUT" | "LONG_BINPUT" | "PUT":
                slot = len(self.memo) if argument is None else int(argument)
                if not 0 <= slot < 2**32:
                    raise ValueError("it numbers an object out of range")
                top = self.memo[slot] = self.stack[-1]
                if isinstance(top, StandIn):
                    self.slots[top] = slot
            case "MARK":
                self.outer.append(self.stack)
                self.stack = []
            case "SETITEM" | "SETITEMS":
                pairs = self.take(2 if opcode == "SETITEM" else None)
                _set_items(self.stack[-1], pairs)
            case "APPEND" | "APPENDS" | "ADDITEMS":
                elements = self.take(1 if opcode == "APPEND" else None)
                _add(self.stack[-1], elements)
            case "BUILD":
                target, state = self.take(2)
                built = self.builder.build(target, state)
                if isinstance(target, StandIn) and target in self.slots:
                    self.memo[self.slots.pop(target)] = built
                self.stack.append(built)
            case "POP" | "POP_MARK":
                self.take(1 if opcode == "POP" and self.stack else None)
            case "PROTO" | "FRAME" | "READONLY_BUFFER":
                pass
            case _:
                made = self.make(opcode, argument)
                self.stack.append(made)

    def make(self, opcode: str, argument: Any) -> Any:
        if opcode in _CONSTANTS:
            return _CONSTANTS[opcode]
        if opcode in _EMPTY:
            return _EMPTY[opcode]()
        match opcode:
            case "TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3":
                return tuple(self.take(None if opcode == "TUPLE" else int(opcode[-1])))
            case "REDUCE" | "NEWOBJ" | "NEWOBJ_EX":
                callee, arguments, *_ = self.take(3 if opcode == "NEWOBJ_EX" else 2)
                return self.builder.call(callee, arguments)
            case "GLOBAL":
                return self.builder.name(*argument.split(" ", 1))
            case "STACK_GLOBAL":
                return self.builder.name(*self.take(2))
            case "LIST":
                return self.take(None)
            case "DICT":
                made: dict[Any, Any] = {}
                _set_items(made, self.take(None))
                return made
            case "FROZENSET":
                return frozenset(map(checked_key, self.take(None)))
            case "BINPERSID":
                return StandIn("persistent_id", tuple(self.take(1)))
            case "DUP":
                return self.stack[-1]
        raise ValueError(f"it uses the opcode {opcode}, which saved data has no need of")

    def take(self, count: int | None) -> list[Any]:
        """The top of the stack, or with None all that follows the last mark."""
        if count is None:
            taken, self.stack = self.stack, self.outer.pop()
            return taken
        return [self.stack.pop() for _ in range(count)][::-1]


def _set_items(target: Any, pairs: list[Any]) -> None:
    items = target.items if isinstance(target, StandIn) else target
    if not isinstance(items, dict):
        raise ValueError("it sets items of something that is no dictionary")
    items.update(zip(map(checked_key, pairs[::2]), pairs[1::2], strict=True))


def _add(target: Any, elements: Iterable[Any]) -> None:
    target = target.elements if isinstance(target, StandIn) else target
    if isinstance(target, list):
        target.extend(elements)
    elif isinstance(target, set):
        target.update(map(checked_key, elements))
    else:
        raise ValueError("it adds to something that is no list or set")
