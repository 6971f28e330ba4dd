"""Tables for a terminal."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from rich import box
from rich.table import Table
from rich.text import Text

if TYPE_CHECKING:
    from cavvy.results import Result

RUN_HEADERS = ("run", "status", "members", "steps", "return")
RETURN_NOTE = "A return is the IQM across members, with its 95% interval if there are several."


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    """Cells are plain text, and wrap so that a narrow terminal cuts no name short."""
    grid = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for header in headers:
        grid.add_column(header, overflow="fold")
    for row in rows:
        grid.add_row(*(Text("" if cell is None else str(cell)) for cell in row))
    return grid


def run_cells(run: "Result") -> list[object]:
    """The cells under `RUN_HEADERS`."""
    return [run.name, run.status, len(run.members), f"{run.steps:,}", run.score]
