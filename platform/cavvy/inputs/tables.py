"""Tables as spreadsheets save them."""

import re
from collections.abc import Collection, Sequence
from typing import Any

from cavvy.errors import InputError
from cavvy.inputs.names import folded

COMMENTS = ("#", "//")
_TITLE_LINES = 100


def find_header(lines: Sequence[str], columns: Collection[str]) -> tuple[int, str] | None:
    """The index of the line that names these columns, and the delimiter between them.

    A header may begin with `#`, so a comment is looked at too, but last.
    """
    titles = enumerate(lines[:_TITLE_LINES])
    for index, line in sorted(titles, key=lambda title: title[1].startswith(COMMENTS)):
        # Not `csv.Sniffer`, which takes `kind;value;notes, mine` for two columns.
        for delimiter in ",;\t|":
            if len(names := names_in(line, delimiter)) > 1 and {*columns} <= {*names}:
                return index, delimiter
    return None


def names_in(line: str, delimiter: str) -> list[str]:
    return [folded(name.strip().strip('"')) for name in line.split(delimiter)]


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
