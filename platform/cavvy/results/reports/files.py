"""The files that a comparison can be written to, each named as FORMAT:PATH."""

import contextlib
import importlib.util
import os
from collections.abc import Sequence
from pathlib import Path

from cavvy.errors import InputError
from cavvy.files import new_path
from cavvy.inputs import user_path
from cavvy.results.reports import tables
from cavvy.results.reports.findings import Findings
from cavvy.results.spreadsheets import to_csv

_TABLES = {"csv": tables.as_csv, "latex": tables.as_latex}
_FIGURES = {
    "curves": "curves",
    "intervals": "aggregates",
    "profiles": "profiles",
    "improvement": "improvement",
}
"""Each with the field of the comparison that it draws."""
_SUFFIXES = (".pdf", ".svg", ".png", ".csv")
_MOST_PAIRS = 1_000
_WHY_EMPTY = {
    "curves": "none of these runs logged {metric} while training",
    "improvement": "it takes two contenders that share an environment",
}


def read_targets(targets: Sequence[str], overwrite: bool) -> dict[Path, str]:
    """Each path with its format, checked as far as can be without writing."""
    found: dict[Path, str] = {}
    for target in targets:
        kind, _, text = target.partition(":")
        path = user_path(text)
        _require_format(kind if text else target, path.suffix.lower(), bool(text))
        if any(os.path.realpath(path) == os.path.realpath(other) for other in found):
            raise InputError(f"Two outputs would both be written to {text}.", "to")
        if os.path.lexists(path) and not path.is_file():
            raise InputError(f"{text} is not a file. Name one, as in latex:table.tex.", "to")
        if os.path.lexists(path) and not overwrite:
            raise InputError(f"{text} exists already. Name another, or use --overwrite.", "to")
        found[path] = kind
    return found


def render(comparison: Findings, kind: str, suffix: str) -> bytes:
    _require_format(kind, suffix)
    if kind in _TABLES:
        return _TABLES[kind](comparison).encode()
    data = getattr(comparison, _FIGURES[kind])
    if data.empty:
        reason = _WHY_EMPTY.get(kind, "the contenders share no environment")
        reason = reason.format(
            metric="a return" if comparison.ranked_by == "return" else comparison.metric
        )
        raise InputError(f"There is nothing to put in '{kind}': {reason}.", "to")
    if suffix == ".csv":
        return to_csv(data).encode()
    if kind == "improvement" and len(data) > 2 * _MOST_PAIRS:
        message = f"{len(data) // 2:,} pairs are too many to draw. Write them to a .csv file."
        raise InputError(message, "to")
    from cavvy.results.reports import figures  # It needs matplotlib, which is optional.

    return figures.draw(comparison, kind, suffix.removeprefix("."))


def write(comparison: Findings, targets: Sequence[str], overwrite: bool) -> None:
    """No file takes its place until all have been written beside theirs."""
    kinds = read_targets(targets, overwrite)
    contents = {path: render(comparison, kind, path.suffix.lower()) for path, kind in kinds.items()}
    with contextlib.ExitStack() as stack:
        for path, content in contents.items():
            stack.enter_context(new_path(path, overwrite)).write_bytes(content)


def _require_format(kind: str, suffix: str, has_path: bool = True) -> None:
    if not has_path or kind not in (*_TABLES, *_FIGURES):
        raise InputError(
            f"Cannot write '{kind}'. Give csv:FILE, latex:FILE, or a figure as in curves:FILE.pdf. "
            f"The figures are {', '.join(_FIGURES)}.",
            "to",
        )
    if kind in _FIGURES and suffix not in _SUFFIXES:
        raise InputError(
            f"The file for '{kind}' should end in one of {', '.join(_SUFFIXES)}.", "to"
        )
    if kind in _FIGURES and suffix != ".csv" and not importlib.util.find_spec("matplotlib"):
        raise InputError("Figures need matplotlib: pip install 'cavvy[figures]'", "to")
