"""YAML as plain data that remembers its lines. Reading it never runs code."""

import codecs
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from cavvy import InputError

MAX_BYTES = 1_000_000
MAX_VALUES = 100_000
MAX_DEPTH = 30

_TAG = "tag:yaml.org,2002:"
_TEXT_TAGS = ("str", "timestamp", "value")
_TYPED_TAGS = ("int", "float", "bool", "null")
_EXPONENT = re.compile(r"[-+]?[\d_.]+[eE][-+]?\d+")


class _Refused(Exception):
    def __init__(self, problem: str, line: int) -> None:
        super().__init__(problem)
        self.line = line


@dataclass(frozen=True)
class Document:
    """A file's data, and the line of each dotted path in it, such as `stages.learn.steps`."""

    data: Any
    lines: dict[str, int]


def read_document(path: Path) -> Document:
    """A YAML file in UTF-8, UTF-16 or UTF-32. Errors name the file and the line."""
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"Could not read {path}: {error.strerror}.") from error
    if len(raw) > MAX_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_BYTES:,} bytes.")
    try:
        return _parse(_decode(raw))
    except _Refused as error:
        raise InputError(f"{path}, line {error.line}: {error}") from error


def read_value(text: str) -> Any:
    """A value typed on the command line: a number, truth value, null, list, mapping or text."""
    bracketed = text.lstrip().startswith(("[", "{", '"', "'"))
    if not bracketed and not re.fullmatch(r"[-+]?[\w.][\w.+-]*|~", text.strip()):
        return text
    try:
        return _parse(text).data
    except _Refused as error:
        if not bracketed:
            return text
        raise InputError(f"Could not read {text}: {error}") from error


def _decode(raw: bytes) -> str:
    if raw.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        encoding = "utf-32"
    elif raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    elif b"\0" in raw[:2]:
        encoding = "utf-16-be" if raw[0] == 0 else "utf-16-le"
    else:
        encoding = "utf-8"
    try:
        return raw.decode(encoding).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise _Refused("this is not Unicode text. Save the file as UTF-8.", line) from error


def _parse(text: str) -> Document:
    yaml = YAML(typ="safe", pure=True)
    try:
        root = yaml.compose(text)
    except MarkedYAMLError as error:
        raise _explain(error, text) from error
    except YAMLError as error:
        line = text.count("\n", 0, getattr(error, "position", 0)) + 1
        raise _Refused(f"{str(error).splitlines()[0]}.", line) from error
    except RecursionError:
        raise _Refused(f"values are nested more than {MAX_DEPTH} deep.", 1) from None
    builder = _Builder(yaml)
    return Document(None if root is None else builder.build(root, ()), builder.lines)


def _explain(error: MarkedYAMLError, text: str) -> _Refused:
    mark = error.problem_mark or error.context_mark
    if text[mark.index : mark.index + 1] == "\t":
        return _Refused("YAML does not allow a tab here. Use spaces.", mark.line + 1)
    if "\xa0" in "".join(text.splitlines()[max(0, mark.line - 1) : mark.line + 1]):
        problem = "this line or the one above has a no-break space. Type an ordinary space there."
        return _Refused(problem, mark.line + 1)
    problem = str(error.problem)
    if error.context and error.context_mark:
        problem = f"{error.context} (line {error.context_mark.line + 1}), {problem}"
    return _Refused(f"this is not valid YAML: {problem}.", mark.line + 1)


class _Builder:
    """Expands aliases and merges into separate copies, within limits."""

    def __init__(self, yaml: YAML) -> None:
        self.lines: dict[str, int] = {}
        self._constructor = yaml.constructor
        self._count = 0

    def build(self, node: Node, path: tuple[str, ...]) -> Any:
        self._admit(node, len(path))
        if isinstance(node, ScalarNode):
            return self._scalar(node)
        if isinstance(node, SequenceNode):
            return [self._child(item, item, (*path, str(i))) for i, item in enumerate(node.value)]
        entries = self._entries(node, len(path)).items()
        return {name: self._child(key, value, (*path, name)) for name, (key, value) in entries}

    def _child(self, start: Node, node: Node, path: tuple[str, ...]) -> Any:
        self.lines[".".join(path)] = _line(start)
        return self.build(node, path)

    def _admit(self, node: Node, depth: int) -> None:
        self._count += 1
        if self._count > MAX_VALUES:
            raise _Refused(f"the file expands to more than {MAX_VALUES:,} values.", _line(node))
        if depth > MAX_DEPTH:
            problem = f"this value contains itself, or is nested more than {MAX_DEPTH} deep."
            raise _Refused(problem, _line(node))
        allowed = (*_TEXT_TAGS, *_TYPED_TAGS) if isinstance(node, ScalarNode) else ("seq", "map")
        if _kind(node) not in allowed:
            tag = str(node.tag).replace(_TAG, "!!")
            raise _Refused(f"the tag {tag} is not allowed. Write plain values.", _line(node))

    def _entries(self, node: Node, depth: int) -> dict[str, tuple[Node, Node]]:
        if not isinstance(node, MappingNode):
            raise _Refused("only a mapping can be merged with <<.", _line(node))
        merged: dict[str, tuple[Node, Node]] = {}
        own: dict[str, tuple[Node, Node]] = {}
        for key, value in node.value:
            self._count += 1
            if _kind(key) == "merge":
                for source in value.value if isinstance(value, SequenceNode) else [value]:
                    self._admit(source, depth + 1)
                    merged = self._entries(source, depth + 1) | merged
                continue
            self._admit(key, depth)
            if not isinstance(key, ScalarNode):
                raise _Refused("a key must be a name.", _line(key))
            if key.value in own:
                problem = f"'{key.value}' was already given on line {_line(own[key.value][0])}."
                raise _Refused(problem, _line(key))
            own[key.value] = (key, value)
        return merged | own

    def _scalar(self, node: ScalarNode) -> Any:
        if _kind(node) in _TEXT_TAGS:
            return node.value
        try:
            value = self._constructor.construct_object(node)
        except (ValueError, KeyError, IndexError) as error:
            problem = f"'{node.value[:40]}' is not a valid {_kind(node)}."
            raise _Refused(problem, _line(node)) from error
        is_count = isinstance(value, float) and value.is_integer() and abs(value) < 2**63
        return int(value) if is_count and _EXPONENT.fullmatch(node.value) else value


def _kind(node: Node) -> str:
    return str(node.tag).removeprefix(_TAG)


def _line(node: Node) -> int:
    return int(node.start_mark.line) + 1
