"""Records as JSON Lines and as CSV, and the rows of such files as plain data."""

import contextlib
import csv
import difflib
import io
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from cavvy.errors import InputError
from cavvy.feedback.translators import KINDS, Feedback
from cavvy.inputs import folded
from cavvy.inputs.json_text import parse_json
from cavvy.inputs.tables import COMMENTS, find_header, names_in
from cavvy.inputs.text import LINE_END
from cavvy.results.spreadsheets import FORMULA

HEAD = ("id", "time", "rater", "scripted", "kind")
ANSWER = ("value", "ranks", "skip", "action", "features", "text")
DIMENSIONS = ("intention", "actuality", "relation", "content", "granularity")
_COLUMNS = (*HEAD, *ANSWER, *DIMENSIONS)
_NUMBERED = re.compile(r"(target|origin)_?([1-9]\d?)?")
Row = tuple[int, dict[str, Any]]
"""A line's number, and what it says."""


@contextlib.contextmanager
def at_line(number: int) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"line {number}: {error}") from None


def as_json_lines(records: Sequence[Feedback]) -> str:
    return "".join(json.dumps(record.to_json()) + "\n" for record in records)


def as_csv(records: Sequence[Feedback]) -> str:
    numbers = range(1, max((len(record.targets) for record in records), default=1) + 1)
    targets, origins = ([f"{name}_{n}" for n in numbers] for name in ("target", "origin"))
    text = io.StringIO()
    writer = csv.DictWriter(
        text, [*HEAD, *targets, *ANSWER, *DIMENSIONS, *origins], extrasaction="ignore"
    )
    writer.writeheader()
    for record in records:
        row = record.to_json() | record.payload
        row |= zip(targets, map(str, record.targets), strict=False)
        row |= zip(origins, (target.origin for target in record.targets), strict=False)
        writer.writerow({key: _cell(value) for key, value in row.items()})
    return "\ufeff" + text.getvalue()  # Without the mark, Excel reads UTF-8 as something else.


def rows(text: str) -> Iterator[Row]:
    """The format is told from the contents."""
    first = next((own for _, own in _filled_lines(text)), "{")
    return _json_rows(text) if first.startswith(("{", "[")) else _csv_rows(text)


def _cell(value: Any) -> str:
    """An apostrophe disarms a formula. Text that looks disarmed gets one too, so it comes back."""
    if not isinstance(value, str):
        return json.dumps(value, ensure_ascii=False)
    return f"'{value}" if FORMULA.match(value.lstrip("'")) else value


def _uncell(text: str) -> str:
    return text.removeprefix("'") if FORMULA.match(text.lstrip("'")) else text


def _filled_lines(text: str) -> Iterator[tuple[int, str]]:
    """Those that are neither blank nor a comment."""
    for line, own in enumerate(map(str.strip, LINE_END.split(text)), start=1):
        if own and not own.startswith(COMMENTS):
            yield line, own


def _json_rows(text: str) -> Iterator[Row]:
    for line, own in _filled_lines(text):
        with at_line(line):
            if own in ("{", "[") or not isinstance(row := parse_json(own, folded), dict):
                raise InputError("Each line should be one JSON object.")
        yield line, row


def _csv_rows(text: str) -> Iterator[Row]:
    lines = list(io.StringIO(text, newline=""))
    if not (found := find_header(lines, ["kind"])):
        message = "The file needs a header with 'kind' and 'target_1', or JSON Lines."
        raise InputError(f"line 1: {message}")
    passed, delimiter = found
    rest = iter(lines[passed:])
    reader = csv.reader(rest, delimiter=delimiter, strict=True)
    header: list[str] = []
    while (line := passed + reader.line_num + 1) <= len(lines):
        with at_line(line):
            if header and lines[line - 1].startswith(COMMENTS):
                _check_comment(next(rest), header, delimiter)
                passed += 1
                continue
            try:
                cells = next(reader)
            except csv.Error as error:
                raise InputError(f"That is not CSV: {error}.") from None
            if not header:
                _check_header(header := list(map(folded, cells)))
            elif any(cell.strip() for cell in cells):
                yield line, _csv_row(header, cells)


def _check_comment(line: str, header: list[str], delimiter: str) -> None:
    """A row that was commented out looks like a row whose first cell begins with that sign."""
    if header[0] != "kind" and set(names_in(line, delimiter)[1:]) & set(KINDS):
        raise InputError(
            "That could be a comment or an answer. Delete it, or put its first cell in quotes."
        )


def _check_header(header: list[str]) -> None:
    """Other columns are the user's own, unless they look like a slip for one of ours."""
    for name in header:
        near = difflib.get_close_matches(name, [*HEAD, *ANSWER, "target_1"], n=1, cutoff=0.8)
        if near and name not in _COLUMNS and not _place(name):
            raise InputError(f"There is no column '{name}'. Did you mean '{near[0]}'?")
    places = [_place(name) or name for name in header if name]
    if len(set(places)) < len(places):
        raise InputError("A column is given twice.")


def _place(name: str) -> tuple[str, int] | None:
    found = _NUMBERED.fullmatch(name)
    return (found[1], int(found[2] or 1)) if found else None


def _csv_row(header: list[str], cells: list[str]) -> dict[str, Any]:
    row: dict[str, Any] = {}
    targets: dict[int, dict[str, str]] = {}
    for column, cell in enumerate(cells):
        name = header[column] if column < len(header) else ""
        if not cell.strip() or not (name or column):  # A first column with no name numbers rows.
            continue
        if not name:
            raise InputError(f"'{cell}' is in a column with no name. Put quotes around a text.")
        if place := _place(name):
            targets.setdefault(place[1], {})[place[0]] = _uncell(cell)
        elif name in _COLUMNS:
            row[name] = _uncell(cell)
    return row | {"targets": [own for _, own in sorted(targets.items())]}
