"""YAML as plain data that remembers its lines. Reading it never runs code."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import Composer
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from cavvy.errors import InputError
from cavvy.inputs.names import folded
from cavvy.inputs.text import LINE_END, MIB, line_after, read_text

MOST_BYTES = MIB
MOST_VALUES = 50_000
MOST_DEPTH = 40

_TAG = "tag:yaml.org,2002:"
_TEXT_TAGS = ("str", "timestamp", "value")
_TYPED_TAGS = ("int", "float", "bool", "null")
_EXPONENT = re.compile(r"[-+]?[\d_.]+[eE][-+]?\d+")
_WORD = re.compile(r"[-+]?\.?\w[\w.+-]*|~")
_SURROGATE = re.compile("[\ud800-\udfff]")
_OLD_TRUTHS = {
    spell(word): word in ("yes", "on")
    for word in ("yes", "no", "on", "off")
    for spell in (str, str.title, str.upper)
}

StandIns = Callable[[str, Any], Any]
"""Gives the value for a tag such as `python/tuple` and its contents, or raises ValueError."""

Choose = Callable[[list[str]], str | None]
"""Given the top-level keys, names the one to read, or None for all."""


class _Refused(Exception):
    def __init__(self, problem: str, line: int) -> None:
        super().__init__(problem)
        self.line = line


@dataclass(frozen=True)
class Document:
    """A file's data, and the line of each dotted path in it, such as `stages.learn.steps`."""

    data: Any
    lines: dict[str, int] = field(default_factory=dict)
    anchors: set[str] = field(default_factory=set)
    """The paths of the values that an alias repeats."""

    def line(self, path: str) -> int | None:
        """The line of a path that may have been written in another letter case."""
        wanted = folded(path)
        others = (line for own, line in self.lines.items() if folded(own) == wanted)
        return self.lines.get(path) or next(others, None)


def read_yaml(
    path: str | Path, stand_ins: StandIns | None = None, only: Choose | None = None
) -> Document:
    """Errors name the file and the line.

    `stand_ins` is for files that are meant for PyYAML. With it, Python's tags are let through,
    `yes` and `no` are truth values, `1e6` is a float, and a key may be a number.

    `only` is given the top-level keys, and may choose one. The others then have the value None,
    and need only be valid YAML.
    """
    text = read_text(path, MOST_BYTES)
    try:
        return _parse(text, stand_ins, only)
    except _Refused as error:
        raise InputError(f"{path}, line {error.line}: {error}") from error


def read_value(text: str) -> Any:
    """A value typed on the command line: a number, truth value, null, list, mapping or text."""
    bracketed = text.lstrip().startswith(("[", "{", '"', "'"))
    if not bracketed and not _WORD.fullmatch(text.strip()):
        return text
    try:
        return _parse(text.strip(), None).data
    except _Refused as error:
        if not bracketed:
            return text
        shown = text if len(text) <= 80 else f"{text[:80]}..."
        raise InputError(f"Could not read {shown}: {error}") from error


def _parse(text: str, stand_ins: StandIns | None, only: Choose | None = None) -> Document:
    yaml = YAML(typ="safe", pure=True)
    yaml.Composer = _Composer
    try:
        root = yaml.compose(text)
    except MarkedYAMLError as error:
        raise _explain(error, text) from error
    except (YAMLError, ValueError, OverflowError, AssertionError) as error:
        # The last three come from an escape that is no character, or an unknown %YAML version.
        line = line_after(text[: getattr(error, "position", yaml.composer.reached)])
        problem = str(error).partition("\n")[0]
        raise _Refused(f"this is not valid YAML: {problem}.", line) from error
    builder = _Builder(yaml, stand_ins)
    others = _leave_out(root, only) if only and isinstance(root, MappingNode) else {}
    data: Any = None if root is None else builder.build(root, ())
    return Document(others | data if others else data, builder.lines, builder.anchors)


def _leave_out(root: MappingNode, only: Choose) -> dict[str, None]:
    """Remove the entries that are not wanted, and return their keys."""
    keys = [key.value for key, _ in root.value if isinstance(key, ScalarNode)]
    if _kind(root) != "map" or "<<" in keys or (chosen := only(keys)) is None:
        return {}
    root.value = [pair for pair in root.value if pair[0].value == chosen]
    return dict.fromkeys(keys)


def _explain(error: MarkedYAMLError, text: str) -> _Refused:
    mark = error.problem_mark or error.context_mark
    line = line_after(text[: mark.index])
    if text[mark.index : mark.index + 1] == "\t":
        return _Refused("YAML does not allow a tab here. Use spaces.", line)
    if "\xa0" in "".join(LINE_END.split(text)[max(0, line - 2) : line]):
        problem = "this line or the one above has a no-break space. Type an ordinary space there."
        return _Refused(problem, line)
    problem = str(error.problem)
    if error.context and error.context_mark:
        problem = f"{error.context} (line {error.context_mark.line + 1}), {problem}"
    return _Refused(f"this is not valid YAML: {problem}.", line)


def _require_limits(count: int, depth: int, at: Any) -> None:
    if count > MOST_VALUES:
        raise _Refused(f"the file expands to more than {MOST_VALUES:,} values.", _line(at))
    if depth > MOST_DEPTH:
        problem = f"this value contains itself, or is nested more than {MOST_DEPTH} deep."
        raise _Refused(problem, _line(at))


class _Composer(Composer):
    """Stops parsing as soon as the text itself is past a limit."""

    def __init__(self, loader: Any = None) -> None:
        super().__init__(loader)
        self.warn_double_anchors = False
        self.aliased: set[int] = set()
        self.reached = self._count = self._level = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.parser.peek_event()
        self.reached, self._count = event.start_mark.index, self._count + 1
        _require_limits(self._count, self._level, event)
        self._level += 1
        node = super().compose_node(parent, index)
        self._level -= 1
        if node.start_mark is not event.start_mark:
            self.aliased.add(id(node))
        return node


class _Builder:
    """Expands aliases and merges into separate copies, within limits."""

    def __init__(self, yaml: YAML, stand_ins: StandIns | None) -> None:
        self.lines: dict[str, int] = {}
        self.anchors: set[str] = set()
        self._constructor, self._aliased = yaml.constructor, yaml.composer.aliased
        self._stand_ins = stand_ins
        self._count = self._characters = 0

    def build(self, node: Node, path: tuple[str, ...]) -> Any:
        self._admit(node, len(path))
        if id(node) in self._aliased:
            self._aliased.remove(id(node))
            self.anchors.add(".".join(path))
        contents, tag = self._contents(node, path), _kind(node)
        scalar = isinstance(node, ScalarNode)
        if tag in ((*_TEXT_TAGS, *_TYPED_TAGS) if scalar else ("seq", "map")):
            return _as_label(self._scalar(node), contents, path) if scalar else contents
        if self._stand_ins is None or not tag.startswith(("python/", "binary")):
            tag = str(node.tag).replace(_TAG, "!!")
            raise _Refused(f"the tag {tag} is not allowed. Write plain values.", _line(node))
        try:
            return self._stand_ins(tag, contents)
        except (ValueError, TypeError) as error:
            raise _Refused(f"this is not a valid !!{tag}: {error}.", _line(node)) from error

    def _contents(self, node: Node, path: tuple[str, ...]) -> Any:
        if isinstance(node, ScalarNode):
            return node.value
        if isinstance(node, SequenceNode):
            return [self._child(item, item, (*path, str(i))) for i, item in enumerate(node.value)]
        return {
            self._key(key): self._child(key, value, (*path, name))
            for name, (key, value) in self._entries(node, len(path)).items()
        }

    def _key(self, key: Any) -> Any:
        return self._scalar(key) if self._stand_ins and _kind(key) == "int" else key.value

    def _child(self, start: Node, node: Node, path: tuple[str, ...]) -> Any:
        dotted = ".".join(path)
        self._characters += len(dotted)
        self.lines[dotted] = _line(start)
        return self.build(node, path)

    def _admit(self, node: Node, depth: int) -> None:
        self._count += 1
        _require_limits(self._count, depth, node)
        if isinstance(node, ScalarNode):
            self._characters += len(node.value)
            if _SURROGATE.search(node.value):
                raise _Refused("this text holds half of a character.", _line(node))
        if self._characters > 16 * MOST_BYTES:
            raise _Refused(f"the file expands to over {16 * MOST_BYTES // MIB} MiB.", _line(node))

    def _entries(self, node: Node, depth: int) -> dict[str, tuple[Node, Node]]:
        if not isinstance(node, MappingNode):
            raise _Refused("only a mapping can be merged with <<.", _line(node))
        merged: dict[str, tuple[Node, Node]] = {}
        own: dict[str, tuple[Node, Node]] = {}
        for key, value in node.value:
            self._admit(key, depth)
            if _kind(key) == "merge":
                for source in value.value if isinstance(value, SequenceNode) else [value]:
                    self._admit(source, depth + 1)
                    for name, entry in self._entries(source, depth + 1).items():
                        merged.setdefault(name, entry)
                continue
            if not isinstance(key, ScalarNode):
                raise _Refused("a key must be a name.", _line(key))
            if key.value in own:
                problem = f"'{key.value}' was already given on line {_line(own[key.value][0])}."
                raise _Refused(problem, _line(key))
            own[key.value] = (key, value)
        return merged | own

    def _scalar(self, node: Any) -> Any:
        if _kind(node) in _TEXT_TAGS:
            is_bare = self._stand_ins is not None and node.style is None
            return _OLD_TRUTHS.get(node.value, node.value) if is_bare else node.value
        try:
            value = self._constructor.construct_object(node)
            str(value)  # Python cannot print an integer of thousands of digits.
        except (ValueError, LookupError, OverflowError) as error:
            problem = f"'{node.value[:40]}' is not a valid {_kind(node)}."
            raise _Refused(problem, _line(node)) from error
        is_count = isinstance(value, float) and value.is_integer() and abs(value) < 2**63
        if is_count and not self._stand_ins and _EXPONENT.fullmatch(node.value):
            return int(value)
        return value


def _as_label(value: Any, written: str, path: tuple[str, ...]) -> Any:
    """A name such as `007`, or a tag such as `1e-3`, would be another as a number."""
    key = next((part for part in reversed(path) if not part.isdecimal()), "")
    is_altered = type(value) in (int, float) and str(value) != written
    return written if is_altered and key.lower() in ("name", "tags") else value


def _kind(node: Node) -> str:
    return str(node.tag).removeprefix(_TAG)


def _line(node: Any) -> int:
    return int(node.start_mark.line) + 1
