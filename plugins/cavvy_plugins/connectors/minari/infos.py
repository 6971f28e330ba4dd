"""Infos: Minari keeps a column for each key, with the reset's info as its first row."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cavvy_plugins.connectors.recordings import plain

_BLANKS: dict[str, Any] = {"b": False, "U": "", "i": math.nan, "u": math.nan, "f": math.nan}


def infos_from(columns: Mapping[str, Any], steps: int) -> list[dict[str, Any]]:
    """An info for each step. NaN stands for a key that a step lacks."""
    infos: list[dict[str, Any]] = [{} for _ in range(steps)]
    for key, column in columns.items():
        if isinstance(column, Mapping):
            values = [inner or None for inner in infos_from(column, steps)]
        elif np.ndim(column) and len(column) in (steps, steps + 1):
            values = plain(column[-steps:])
        else:
            continue
        for info, value in zip(infos, values, strict=True):
            if value is not None and value == value:
                info[key] = value
    return infos


def columns_from(infos: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """A column for each key whose values have one shape, with a blank where a step lacks it."""
    columns: dict[str, Any] = {}
    for key in dict.fromkeys(key for info in infos for key in info):
        values = [info.get(key) for info in infos]
        present = [value for value in values if value is not None]
        if not present or key in ("", ".") or "/" in key:  # HDF5 reads those as paths.
            continue
        if all(isinstance(value, Mapping) for value in present):
            if inner := columns_from([value or {} for value in values]):
                columns[key] = inner
            continue
        try:
            sample = np.array(present)
        except ValueError:
            continue
        kind = sample.dtype.kind
        if kind not in _BLANKS or not sample.size or (kind == "U" and sample.ndim > 1):
            continue
        whole = kind in "iu" and len(present) == len(values)
        blank = np.full(sample.shape[1:], 0 if whole else _BLANKS[kind])
        column = np.array([blank, *(blank if value is None else value for value in values)])
        columns[key] = column.tolist() if kind == "U" else column
    return columns
