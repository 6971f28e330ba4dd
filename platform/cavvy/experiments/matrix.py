"""A stage's `matrix`, and the cells that it spans. Error keys are paths inside the stage."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from cavvy.errors import InputError, suggest

AXES = ("agent", "env", "variant")
MOST_CELLS = 256
_SHARED = ("seed", "name", "matrix")


@dataclass(frozen=True)
class Value:
    """One value on an axis, with the options that come with it and the path it was written at."""

    axis: str
    text: str
    options: dict[str, Any]
    path: str

    @property
    def layer(self) -> dict[str, Any]:
        """The options with dotted keys, so that a mapping adds to the stage's own."""
        layer: dict[str, Any] = {}
        for key, value in self.options.items():
            if isinstance(value, dict):
                layer |= {f"{key}.{inner}": own for inner, own in value.items()}
            else:
                layer[key] = value
        return layer


@dataclass(frozen=True)
class Cell:
    """What becomes one ordinary stage. A stage with no matrix has one cell, with no place."""

    stage: str
    values: tuple[Value, ...] = ()
    """From the stage's own matrix."""
    place: dict[str, str] = field(default_factory=dict)
    """Its value on each axis, also on those of the matrices that it follows."""
    sources: dict[str, "Cell"] = field(default_factory=dict)
    """The cell that it reads of each such matrix."""

    @property
    def suffix(self) -> str:
        return "".join(f"-{_slug(self.place[axis])}" for axis in AXES if axis in self.place)

    @property
    def name(self) -> str:
        return self.stage + self.suffix

    def origin(self, key: str) -> str:
        """The path at which this cell's `key` was written."""
        for value in reversed(self.values):
            if key == value.axis:
                return value.path
            for path in _paths(value.options):
                if any(f"{key}.".startswith(f"{own}.") for own in (path, f"settings.{path}")):
                    return f"{value.path}.{path}"
        return key


def own_cells(stage: str, matrix: Any) -> list[Cell]:
    if not matrix or not isinstance(matrix, dict):
        raise InputError("A matrix maps agent, env or variant to their values.", "matrix")
    for axis in matrix:
        if axis not in AXES:
            message = f"A matrix has no axis '{axis}'.{suggest(axis, AXES)}"
            raise InputError(message, f"matrix.{axis}")
    axes = [list(_values(axis, matrix[axis])) for axis in AXES if axis in matrix]
    require_size(math.prod(map(len, axes)))
    return [
        Cell(stage, values, {value.axis: value.text for value in values})
        for values in itertools.product(*axes)
    ]


def follow(cell: Cell, sources: Sequence[Cell], key: str) -> list[Cell]:
    """The cell once for each cell of another matrix that agrees with it on the axes of both."""
    followers = [
        replace(cell, place=cell.place | own.place, sources=cell.sources | {own.stage: own})
        for own in sources
        if all(cell.place.get(axis, text) == text for axis, text in own.place.items())
    ]
    if not followers:
        shared = [f"{axis} {text}" for axis, text in cell.place.items() if axis in sources[0].place]
        raise InputError(
            f"The matrix '{sources[0].stage}' has no cell for {' and '.join(shared)}. Give both "
            f"stages the same values, or name one cell, as in stage:{sources[0].name}.",
            cell.origin(key),
        )
    return followers


def require_size(count: int) -> None:
    if count > MOST_CELLS:
        raise InputError(f"That makes {count:,} cells, and {MOST_CELLS} is the most.", "matrix")


def _values(axis: str, given: Any) -> Iterator[Value]:
    path = f"matrix.{axis}"
    if isinstance(given, dict):
        entries = [(text, own, f"{path}.{text}") for text, own in given.items()]
    elif axis == "variant":
        raise InputError("'variant' maps names to options, as in {low: {gamma: 0.9}}.", path)
    else:
        listed = given if isinstance(given, list) else [given]
        entries = [(text, None, f"{path}.{place}") for place, text in enumerate(listed)]
    if not entries:
        raise InputError(f"The axis '{axis}' has no values.", path)
    seen: dict[str, str] = {}
    for text, options, where in entries:
        if not isinstance(text, str) or not _slug(text):
            raise InputError(f"'{axis}' takes a list of names, or maps each to options.", where)
        if _slug(text) in seen:
            raise InputError(f"'{text}' and '{seen[_slug(text)]}' would name the same cell.", where)
        if not isinstance(options, dict | None):
            raise InputError(f"The options of '{text}' should be a mapping.", where)
        for key in options or {}:
            if key in _SHARED:
                raise InputError(
                    f"All cells share '{key}', so give it to the stage.", f"{where}.{key}"
                )
        seen[_slug(text)] = text
        yield Value(axis, text, options or {}, where)


def _slug(text: str) -> str:
    """`envs/maze.py:Maze` is `Maze`, and `ALE/Pong-v5` is `ALE-Pong-v5`."""
    return re.sub(r"[^\w-]+", "-", text.rpartition(".py:")[2]).strip("-")


def _paths(options: Mapping[str, Any]) -> Iterator[str]:
    for key, value in options.items():
        if isinstance(value, dict) and value:
            yield from (f"{key}.{inner}" for inner in _paths(value))
        else:
            yield key
