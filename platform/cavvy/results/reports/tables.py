"""A comparison as tables: for a terminal, a notebook, a spreadsheet and LaTeX."""

import math
from typing import TYPE_CHECKING, Any

from cavvy.results.display import Table, shortened, tagged
from cavvy.results.reports import latex
from cavvy.results.reports.findings import Findings
from cavvy.results.spreadsheets import to_csv
from cavvy.results.statistics import number

if TYPE_CHECKING:
    import pandas as pd
    from rich.console import RenderableType

STATISTICS = {"iqm": "IQM", "mean": "Mean", "median": "Median", "optimality_gap": "Optimality gap"}
Counts = dict[str, tuple[int, int]]
"""How many of each contender's members failed, and how many there are."""
_DIFFERENCES = "Settings that differ"


def for_terminal(comparison: Findings) -> "RenderableType":
    from rich.console import Group
    from rich.text import Text

    parts = [part for own in _tables(comparison) for part in own.for_terminal(is_dense=True)]
    notes = [Text(f"Note: {note}", style="yellow") for note in comparison.notes]
    return Group(*parts, Text(comparison.method), *notes)


def as_html(comparison: Findings) -> str:
    tables = "".join(own.as_html() for own in _tables(comparison))
    return tables + tagged("div", [comparison.method, *comparison.notes])


def as_csv(comparison: Findings) -> str:
    """A row for each number, with its interval."""
    import pandas as pd

    parts = [
        comparison.aggregates,
        comparison.improvement.assign(statistic="probability_of_improvement"),
        comparison.returns.assign(statistic=f"iqm_{comparison.ranked_by}"),
        comparison.references.assign(statistic="reference_" + comparison.references["source"]),
    ]
    counts = ["members", "failed", "steps"]
    columns = ["statistic", "contender", "against", "env", "value", "low", "high", *counts]
    frame = pd.concat([part for part in parts if len(part)]).reindex(columns=columns)
    frame = frame.assign(metric=comparison.ranked_by, direction=comparison.direction)
    return to_csv(frame.astype(dict.fromkeys(counts, "Int64")))


def as_latex(comparison: Findings) -> str:
    """The ranking, the other aggregates, the returns and all pairs, ready for `\\input`."""
    tables = [own for own in _tables(comparison) if own.title != _DIFFERENCES]
    return latex.document(tables, [comparison.method, *comparison.notes])


def heading(unit: str) -> str:
    """With a capital, unless it starts with a metric's name, which stays as the user spelled it."""
    return (
        unit[0].upper() + unit[1:] if unit == "return" or unit.startswith("normalised ") else unit
    )


def improvement_title(comparison: Findings) -> str:
    metric = "" if comparison.ranked_by == "return" else f" in {comparison.ranked_by}"
    return f"Probability of improvement{metric}"


def failures(returns: "pd.DataFrame") -> Counts:
    sums = returns.groupby("contender", sort=False)[["failed", "members"]].sum()
    return {str(name): (failed, members) for name, failed, members in sums.itertuples()}


def shared_returns(comparison: Findings) -> "pd.DataFrame":
    """Of the contenders and environments in the aggregates."""
    returns = comparison.returns
    return returns[returns["env"].isin(comparison.envs) & (returns["members"] > 0)]


def _tables(comparison: Findings) -> list[Table]:
    makers = (_ranking, _others, _pairs, _returns, _differences)
    return [table for make in makers if (table := make(comparison)).rows]


def _cell(row: Any, is_unit: bool = False) -> str:
    """`is_unit` is for numbers around 0 to 1."""
    value, low, high = (
        "-" if math.isnan(own) else f"{own:z.2f}" if is_unit else number(own)
        for own in (row.value, row.low, row.high)
    )
    return value if low == "-" else f"{value} [{low}, {high}]"


def _by(frame: "pd.DataFrame", *columns: str) -> dict[Any, Any]:
    return {tuple(getattr(row, own) for own in columns): row for row in frame.itertuples()}


def _ranking(comparison: Findings) -> Table:
    """Contenders share a rank if they have the same IQM, and failed as often."""
    names, envs = comparison.ranking, comparison.envs
    counts = failures(shared_returns(comparison))
    found = _by(comparison.aggregates, "contender", "statistic")
    chances = _by(comparison.improvement, "contender", "against")
    ranks: dict[tuple[float, float], int] = {}
    rows = []
    for place, name in enumerate(names, 1):
        iqm, (failed, members) = found[name, "iqm"], counts[name]
        rank = ranks.setdefault((iqm.value, failed / members), place)
        row = [str(rank), name, _cell(iqm, comparison.normalised)]
        chance = _cell(chances[name, names[0]], is_unit=True) if place > 1 else ""
        rows.append([*row, str(members), str(failed), chance])
    where = f"on {envs[0]}" if len(envs) == 1 else f"over {len(envs)} environments"
    title = f"Ranking by {comparison.unit} {where}{', lowest first' * comparison.is_lower_better}"
    header = ["Rank", "Contender", "IQM", "Members", "Failed", "P(beats first)"]
    width = len(header) - (len(names) == 1)
    return Table(title, header[:width], [row[:width] for row in rows], [1])


def _others(comparison: Findings) -> Table:
    found = _by(comparison.aggregates, "contender", "statistic")
    others = [own for own in STATISTICS if own != "iqm"]
    rows = [
        [name, *(_cell(found[name, own], comparison.normalised) for own in others)]
        for name in comparison.ranking
    ]
    title = "Other aggregates" + (
        "" if comparison.ranked_by == "return" else f" of {comparison.unit}"
    )
    return Table(title, ["Contender", *(STATISTICS[own] for own in others)], rows)


def _pairs(comparison: Findings) -> Table:
    """Only if there are more than the ranking shows."""
    pairs = pairs_in_order(comparison)
    rows = [
        [str(row.contender), str(row.against), _cell(row, is_unit=True)]
        for row in pairs.itertuples()
        if len(pairs) >= len(comparison.aggregates) / len(STATISTICS)
    ]
    header = ["Contender", "Against", "Probability"]
    return Table(improvement_title(comparison), header, rows, range(2))


def pairs_in_order(comparison: Findings) -> "pd.DataFrame":
    """The probability of improvement of each pair once, for the one that ranks higher."""
    frame, places = comparison.improvement, {n: i for i, n in enumerate(comparison.ranking)}
    return frame[frame["contender"].map(places) < frame["against"].map(places)]


def _returns(comparison: Findings) -> Table:
    """Left out where it would repeat the ranking."""
    found, rows = _by(comparison.returns, "env", "contender"), []
    ranking = comparison.ranking
    if comparison.normalised or len(found) > len(ranking):
        names = dict.fromkeys([*ranking, *comparison.contenders])
        for env in comparison.returns["env"].unique():
            for row in filter(None, (found.get((env, name)) for name in names)):
                cells = [_cell(row), str(row.members), str(row.failed)]
                rows.append([env, row.contender, *cells, f"{row.steps:,}" if row.members else "-"])
    header = [
        "Environment",
        "Contender",
        f"IQM {comparison.ranked_by}",
        "Members",
        "Failed",
        "Steps",
    ]
    title = f"{heading(comparison.ranked_by)} in each environment"
    return Table(
        f"{title}{', lower is better' * (comparison.direction == 'min')}", header, rows, range(2)
    )


def _differences(comparison: Findings) -> Table:
    """Those between contenders with one agent, unless their names show them."""
    frame = comparison.differences
    found = frame[frame["same_agent"].astype(bool)]
    short = {setting: shortened(set(own)) for setting, own in found.groupby("setting")["value"]}
    envs: dict[tuple[Any, str], list[Any]] = {}
    for (name, env), own in found.groupby(["contender", "env"], sort=False):
        pairs = zip(own["setting"], own["value"], strict=True)
        hidden = [(key, value) for key, value in pairs if f" {key}=" not in str(name)]
        if text := " ".join(f"{key}={short[key][value]}" for key, value in hidden):
            envs.setdefault((name, text), []).append(env)
    rows = [[name, ", ".join(own), text] for (name, text), own in envs.items()]
    return Table(_DIFFERENCES, ["Contender", "Environment", "Settings"], rows, range(3))
