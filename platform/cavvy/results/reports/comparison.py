"""A comparison of runs, which shows itself and writes its files."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from cavvy.results.display import as_text
from cavvy.results.reports import files, tables
from cavvy.results.reports.findings import Findings

if TYPE_CHECKING:
    from rich.console import RenderableType


@dataclass(frozen=True, repr=False, eq=False)
class Comparison(Findings):
    """Tidy tables, in which `low` and `high` bound the 95% interval of a `value`."""

    def render(self, kind: str, suffix: str = "") -> bytes:
        """A file's contents: `csv`, `latex`, or a figure as `.pdf`, `.svg`, `.png` or `.csv`.

        The figures are `curves`, `intervals`, `profiles` and `improvement`.
        """
        return files.render(self, kind, suffix)

    def write(self, targets: str | Sequence[str], *, overwrite: bool = False) -> None:
        """Write each `FORMAT:PATH`, as in `latex:table.tex` or `curves:curves.pdf`."""
        listed = [targets] if isinstance(targets, str) else targets
        files.write(self, listed, overwrite)

    def __repr__(self) -> str:
        return as_text(self, 120)

    def __rich__(self) -> "RenderableType":
        return tables.for_terminal(self)

    def _repr_html_(self) -> str:
        return tables.as_html(self)
