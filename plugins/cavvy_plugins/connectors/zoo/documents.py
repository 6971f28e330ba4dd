"""The Zoo's YAML files as plain data. Their Python tags are read, and nothing is ever called."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from cavvy import InputError
from cavvy_plugins.connectors.zoo.expressions import Name

MAX_BYTES = 1_000_000
MAX_VALUES = 200_000
MAX_DEPTH = 40
_YAML = "tag:yaml.org,2002:"
# The Zoo reads YAML 1.1, in which these are truth values.
_TRUTH_WORDS = {
    spell(word) for word in ("yes", "no", "on", "off") for spell in (str, str.title, str.upper)
}


@dataclass(frozen=True)
class Instance:
    """An object that a Python tag asks for, which is never made."""

    kind: Name
    contents: Any

    def __repr__(self) -> str:
        return f"{self.kind}(...)"


def read_yaml(path: Path) -> Any:
    """Mappings, lists, tuples and scalars, with `Name` and `Instance` for Python's own tags."""
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
        if len(raw) > MAX_BYTES:
            raise InputError(f"{path} has more than {MAX_BYTES:,} bytes, too many for a Zoo file.")
        yaml = YAML(typ="safe", pure=True)
        yaml.Constructor = _Inert
        root = yaml.compose(raw.decode(json.detect_encoding(raw)))
        if root is None:
            return None
        _inspect(root)
        return yaml.constructor.construct_document(root)
    except OSError as error:
        raise InputError(f"Could not read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not Unicode text. Save it as UTF-8.") from error
    except RecursionError:
        raise InputError(f"{path} nests values more than {MAX_DEPTH} deep.") from None
    except MarkedYAMLError as error:
        line = (error.problem_mark or error.context_mark).line + 1
        problem = ", ".join(str(part) for part in (error.context, error.problem) if part)
        raise InputError(f"{path}, line {line}: {problem}.") from error
    except YAMLError as error:
        raise InputError(f"{path} is not YAML: {str(error).splitlines()[0]}.") from error


def _fault(node: Node, problem: str) -> MarkedYAMLError:
    return MarkedYAMLError(problem=problem, problem_mark=node.start_mark)


def _inspect(root: Node) -> None:
    """Walk the file as if its aliases were written out, before anything is built from it."""
    waiting = [(root, 0)]
    count = 1
    while waiting:
        node, depth = waiting.pop()
        if isinstance(node, ScalarNode):
            if node.style is None and node.value in _TRUTH_WORDS:
                node.tag = f"{_YAML}bool"
            continue
        if depth > MAX_DEPTH:
            raise _fault(node, f"this value contains itself, or lies more than {MAX_DEPTH} deep")
        inner = node.value
        if isinstance(node, MappingNode):
            _check_keys([key for key, _ in node.value])
            inner = [value for _, value in node.value]
        count += len(inner)
        if count > MAX_VALUES:
            raise _fault(node, f"aliases expand the file to more than {MAX_VALUES:,} values")
        waiting += [(child, depth + 1) for child in inner]


def _check_keys(keys: list[Node]) -> None:
    lines: dict[str, int] = {}
    for key in keys:
        if not isinstance(key, ScalarNode):
            raise _fault(key, "a key must be a name")
        if key.value in lines:
            raise _fault(key, f"'{key.value}' was already given on line {lines[key.value]}")
        lines[key.value] = key.start_mark.line + 1


class _Inert(SafeConstructor):
    def construct_object(self, node: Any, deep: bool = False) -> Any:
        tag = str(node.tag).removeprefix(_YAML)
        try:
            if tag.startswith("python/"):
                return self._python(node, *tag.removeprefix("python/").partition(":")[::2])
            if tag in ("timestamp", "value"):
                return self.construct_scalar(node)
            return super().construct_object(node, deep=True)
        except (ValueError, LookupError, TypeError, AssertionError) as error:
            raise _fault(node, f"this is not a valid !!{tag}") from error

    def _python(self, node: Node, kind: str, name: str) -> Any:
        contents = node.value
        if isinstance(node, MappingNode):
            contents = dict(self.construct_mapping(node, deep=True))
        elif isinstance(node, SequenceNode):
            contents = self.construct_sequence(node, deep=True)
        if kind in ("name", "module"):
            return Name(name)
        if kind == "tuple":
            return tuple(contents)
        if name == "collections.OrderedDict" and isinstance(node, SequenceNode):
            pairs = node.value[0].value if node.value else []
            if not all(isinstance(pair, SequenceNode) for pair in pairs):
                raise ValueError(name)
            _check_keys([pair.value[0] for pair in pairs])
            return dict(*contents)
        return Instance(Name(name or kind), contents)
