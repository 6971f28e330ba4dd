"""CSV that is safe to open in a spreadsheet."""

import re
from numbers import Number
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

FORMULA = re.compile(r"[\t\r\n]|[\s\x00\ufeff]*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)


def to_csv(frame: "pd.DataFrame") -> str:
    """A frame without its index. Text that would run as a formula gets an apostrophe before it."""
    from pandas.api.types import is_numeric_dtype

    safe = frame.set_axis(range(frame.shape[1]), axis="columns")
    for column in safe.columns:
        if not is_numeric_dtype(safe[column]):
            safe[column] = safe[column].astype(object).map(_inert, na_action="ignore")
    header = [_inert(name) for name in frame.columns]
    # The csv module quotes a carriage return inside a cell only if lines end with one.
    return safe.to_csv(index=False, header=header, lineterminator="\r\n")


def _inert(value: object) -> str:
    text = str(value)
    is_number = isinstance(value, Number) or _NUMBER.fullmatch(text)
    return f"'{text}" if FORMULA.match(text) and not is_number else text
