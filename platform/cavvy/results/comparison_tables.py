"""A comparison as tables: for a terminal, a notebook, a spreadsheet and LaTeX."""

import math
from typing import TYPE_CHECKING, Any

from cavvy.results.display import Table, tagged
from cavvy.results.spreadsheets import to_csv
from cavvy.results.statistics import number

if TYPE_CHECKING:
    from rich.console import RenderableType

    from cavvy.results.comparison import Comparison

STATISTICS = {"iqm": "IQM", "mean": "Mean", "median": "Median", "optimality_gap": "Optimality gap"}
_MOST_COLUMNS = 4
_LATEX = str.maketrans(
    {mark: rf"\{mark}" for mark in "&%$#_{}"}
    | {mark: f"{{{mark}}}" for mark in "[]*"}  # After \\ or a rule they would be its arguments.
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "\n": " ", "\r": " "}
)


def for_terminal(comparison: "Comparison") -> "RenderableType":
    from rich.console import Group
    from rich.text import Text

    parts = [part for own in _tables(comparison) for part in own.for_terminal(is_dense=True)]
    notes = [Text(f"Note: {note}", style="yellow") for note in comparison.notes]
    return Group(*parts, Text(comparison.method), *notes)


def as_html(comparison: "Comparison") -> str:
    tables = "".join(own.as_html() for own in _tables(comparison))
    return tables + tagged("div", [comparison.method, *comparison.notes])


def as_csv(comparison: "Comparison") -> str:
    """A row for each number, with its interval."""
    import pandas as pd

    parts = [
        comparison.aggregates,
        comparison.improvement.assign(statistic="probability_of_improvement"),
        comparison.returns.assign(statistic="iqm_return"),
        comparison.references.assign(statistic="reference_" + comparison.references["source"]),
    ]
    counts = ["members", "failed", "steps"]
    columns = ["statistic", "contender", "against", "env", "value", "low", "high", *counts]
    frame = pd.concat([part for part in parts if len(part)]).reindex(columns=columns)
    return to_csv(frame.astype(dict.fromkeys(counts, "Int64")))


def as_latex(comparison: "Comparison") -> str:
    """A `table` for the aggregates, the returns and the improvement, ready for `\\input`."""
    lines = [r"% Needs \usepackage{booktabs}."]
    tables = [_aggregates(comparison), _returns(comparison), _improvement(comparison)]
    for place, own in enumerate(table for table in tables if table.rows):
        remarks = [] if place else [comparison.method, *comparison.notes]
        caption = " ".join([f"{own.title}.", *remarks]).translate(_LATEX)
        lines += [r"\begin{table}", r"\centering\footnotesize", rf"\caption{{{caption}}}"]
        labels = len(own.labels)
        alignment = "l" * labels + "r" * (len(own.header) - labels)
        lines += [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule"]
        lines += [" & ".join(name.translate(_LATEX) for name in own.header) + r" \\", r"\midrule"]
        for row in own.rows:
            names = [name.translate(_LATEX) for name in row[:labels]]
            lines.append(" & ".join([*names, *map(_latex_number, row[labels:])]) + r" \\")
        lines += [r"\bottomrule", r"\end{tabular}", r"\end{table}", ""]
    return "\n".join(lines)


def _latex_number(cell: str) -> str:
    value, bracket, interval = cell.replace("-", "$-$").partition(" [")
    return rf"{value} {{\scriptsize[{interval}}}" if bracket else value


def _tables(comparison: "Comparison") -> list[Table]:
    makers = (_aggregates, _improvement, _returns, _differences)
    return [table for make in makers if (table := make(comparison)).rows]


def _cell(row: Any, is_unit: bool = False) -> str:
    """`is_unit` is for numbers around 0 to 1."""
    value, low, high = (
        "-" if math.isnan(own) else f"{own:z.2f}" if is_unit else number(own)
        for own in (row.value, row.low, row.high)
    )
    return value if low == "-" else f"{value} [{low}, {high}]"


def _aggregates(comparison: "Comparison") -> Table:
    rows = [
        [str(contender), *(_cell(row, comparison.normalised) for row in own.itertuples())]
        for contender, own in comparison.aggregates.groupby("contender", sort=False)
    ]
    envs = comparison.envs
    where = f"on {envs[0]}" if len(envs) == 1 else f"over {len(envs)} environments"
    title = f"{'Normalised score' if comparison.normalised else 'Return'} {where}"
    return Table(title, ["Contender", *STATISTICS.values()], rows)


def _improvement(comparison: "Comparison") -> Table:
    """A square for a few contenders, and each pair once for more."""
    cells: dict[Any, str] = {
        (row.contender, row.against): _cell(row, is_unit=True)
        for row in comparison.improvement.itertuples()
    }
    names = list(dict.fromkeys(name for name, _ in cells))
    if len(names) <= _MOST_COLUMNS:
        rows = [[name, *(cells.get((name, rival), "") for rival in names)] for name in names]
        return Table("Probability that the row improves on the column", ["", *names], rows)
    pairs = [[*pair, cell] for pair, cell in cells.items() if pair == _in_order(pair, names)]
    return Table(
        "Probability of improvement", ["Contender", "Against", "Probability"], pairs, range(2)
    )


def _in_order(pair: tuple[str, ...], names: list[str]) -> tuple[str, ...]:
    return tuple(sorted(pair, key=names.index))


def _returns(comparison: "Comparison") -> Table:
    rows = []
    for env, own in comparison.returns.groupby("env", sort=False):
        found: dict[Any, Any] = {row.contender: row for row in own.itertuples()}
        for contender in comparison.contenders:
            cells = ["-", "0", "0", "-"]
            if row := found.get(contender):
                steps = f"{row.steps:,}" if row.members else "-"
                cells = [_cell(row), str(row.members), str(row.failed), steps]
            rows.append([str(env), contender, *cells])
    header = ["Environment", "Contender", "IQM return", "Members", "Failed", "Steps"]
    return Table("Return in each environment", header, rows, range(2))


def _differences(comparison: "Comparison") -> Table:
    """Only those between contenders with one agent, and once for all environments that agree."""
    frame = comparison.differences
    envs: dict[tuple[str, str], list[str]] = {}
    for _, own in frame[frame["same_agent"].astype(bool)].groupby(["env", "setting"], sort=False):
        values = "\n".join(own["contender"] + ": " + own["value"])
        envs.setdefault((own["setting"].iloc[0], values), []).append(own["env"].iloc[0])
    rows = [[setting, "\n".join(own), values] for (setting, values), own in envs.items()]
    return Table("Settings that differ", ["Setting", "Environment", "Values"], rows, range(3))
