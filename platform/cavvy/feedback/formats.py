"""Records as JSON Lines and as CSV, and the rows of such files as plain data."""

import codecs
import contextlib
import csv
import difflib
import io
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from cavvy.errors import InputError
from cavvy.feedback.translators import Feedback
from cavvy.results.spreadsheets import FORMULA

HEAD = ("id", "time", "rater", "scripted", "kind")
ANSWER = ("value", "ranks", "skip", "action", "features", "text")
DIMENSIONS = ("intention", "actuality", "relation", "content", "granularity")
_COLUMNS = (*HEAD, *ANSWER, *DIMENSIONS)
_NUMBERED = re.compile(r"(target|origin)_?([1-9]\d?)?")
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_TITLE_LINES = 20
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


def rows(data: bytes) -> Iterator[Row]:
    """The format is told from the contents."""
    text = _decoded(data)
    return _json_rows(text) if text.lstrip()[:1] in ("{", "[", "") else _csv_rows(text)


def word(text: str) -> str:
    """A name as it may have been typed, in any case and with spaces, in its own spelling."""
    return re.sub(r"[\s-]+", "_", text.strip().casefold())


def number(given: Any) -> Any:
    """A number that was written as text, also with a decimal comma. Anything else is unchanged."""
    if not isinstance(given, str):
        return given
    text = given.strip().replace("\u2212", "-")
    if re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", text):
        raise InputError(f"'{given}' could be two numbers. Write it with a point, or no comma.")
    if re.fullmatch(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?", text, re.ASCII):
        return float(text.replace(",", "."))
    return given


def from_json(text: str) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        raise InputError(f"That is not JSON: {getattr(error, 'msg', 'it is too large')}.") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = {word(key): value for key, value in pairs}
    if len(found) < len(pairs):
        raise InputError("A key is given twice.")
    return found


def _cell(value: Any) -> str:
    """An apostrophe disarms a formula. Text that looks disarmed gets one too, so it comes back."""
    if not isinstance(value, str):
        return json.dumps(value, ensure_ascii=False)
    return f"'{value}" if FORMULA.match(value.lstrip("'")) else value


def _uncell(text: str) -> str:
    return text.removeprefix("'") if FORMULA.match(text.lstrip("'")) else text


def _decoded(data: bytes) -> str:
    unmarked = "utf-8-sig"
    if b"\0" in data[:2]:
        unmarked = "utf-16-le" if data[0] else "utf-16-be"
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), unmarked)
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "replace").count("\n") + 1
        raise InputError(f"line {line}: That is not UTF-8. Save the file as UTF-8.") from None


def _json_rows(text: str) -> Iterator[Row]:
    for line, own in enumerate(re.split(r"\r\n|\r|\n", text), start=1):
        if own.strip():
            with at_line(line):
                if not isinstance(row := from_json(own), dict):
                    raise InputError("Each line should be one JSON object.")
            yield line, row


def _csv_rows(text: str) -> Iterator[Row]:
    lines = list(io.StringIO(text, newline=""))
    first, delimiter = _find_header(lines)
    reader = csv.reader(lines[first:], delimiter=delimiter, strict=True)
    line = first + 1
    try:
        header = [word(name) for name in next(reader)]
        with at_line(line):
            _check_header(header)
        line = first + reader.line_num + 1
        for cells in reader:
            if any(cell.strip() for cell in cells):
                with at_line(line):
                    row = _csv_row(header, cells)
                yield line, row
            line = first + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"line {line}: That is not CSV: {error}.") from None


def _find_header(lines: list[str]) -> tuple[int, str]:
    for place, line in enumerate(lines[:_TITLE_LINES]):
        for delimiter in ",;\t|":
            names = [word(name.strip().strip('"')) for name in line.split(delimiter)]
            if "kind" in names and len(names) > 1:
                return place, delimiter
    raise InputError("line 1: The file needs a header with 'kind' and 'target_1', or JSON Lines.")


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
