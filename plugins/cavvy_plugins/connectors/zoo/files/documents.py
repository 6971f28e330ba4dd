"""The Zoo's YAML files as plain data. Their Python tags are read, and nothing is ever called."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cavvy import inputs
from cavvy_plugins.connectors.zoo.files.expressions import Name


@dataclass(frozen=True)
class Instance:
    """An object that a Python tag asks for, which is never made."""

    kind: Name
    contents: Any

    def __repr__(self) -> str:
        return f"{self.kind}(...)"


def read_document(
    path: Path, only: Callable[[list[str]], str | None] | None = None
) -> inputs.Document:
    """Mappings, lists, tuples and scalars, with `Name` and `Instance` for Python's own tags."""
    return inputs.read_yaml(path, _stand_in, only)


def read_yaml(path: Path) -> Any:
    return read_document(path).data


def _stand_in(tag: str, contents: Any) -> Any:
    kind, _, name = tag.removeprefix("python/").partition(":")
    if kind in ("name", "module"):
        return Name(name)
    if kind == "tuple":
        return tuple(contents)
    if name == "collections.OrderedDict" and isinstance(contents, list):
        ordered: dict[Any, Any] = dict(*contents)
        if contents and len(ordered) < len(contents[0]):
            raise ValueError("a key is given twice")
        return ordered
    return Instance(Name(name or kind), contents)
