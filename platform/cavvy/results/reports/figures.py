"""A comparison's figures, sized for a page of text."""

import io
import math
import textwrap
from typing import TYPE_CHECKING, Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from cavvy.results.reports.findings import Findings
from cavvy.results.reports.tables import (
    STATISTICS,
    Counts,
    failures,
    heading,
    improvement_title,
    pairs_in_order,
    shared_returns,
)
from cavvy.results.statistics import with_failures

if TYPE_CHECKING:
    import pandas as pd

_PAGE_INCHES = 6.75
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
"""Okabe and Ito's, which colour-blind readers can tell apart, without their faint yellow."""
_DASHES = ("-", "--", "-.", ":")
_METRICS = {"eval/return": "Evaluation return", "rollout/return": "Training return"}
_STYLE: Any = {
    "pdf.fonttype": 42,
    "svg.hashsalt": "cavvy",
    "text.parse_math": False,
    "font.size": 8,
    "axes.titlesize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "0.92",
    "lines.linewidth": 1.3,
    "legend.frameon": False,
    "legend.handlelength": 2.8,
    "figure.constrained_layout.use": True,
}
_UNDATED = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}


def draw(comparison: Findings, kind: str, file_format: str) -> bytes:
    """The same comparison gives the same bytes, whatever the user's own matplotlib settings."""
    makers = {
        "curves": _curves,
        "intervals": _intervals,
        "profiles": _profiles,
        "improvement": _improvement,
    }
    file = io.BytesIO()
    with matplotlib.style.context(["default", _STYLE]):
        figure = makers[kind](comparison)
        metadata = _UNDATED.get(file_format)
        figure.savefig(file, format=file_format, dpi=200, metadata=metadata, bbox_inches="tight")
    return file.getvalue()


def _curves(comparison: Findings) -> Figure:
    panels = list(comparison.curves.groupby("env", sort=False))
    columns = 2 if len(panels) == 4 else min(len(panels), 3)
    rows = math.ceil(len(panels) / columns)
    figure = Figure((_PAGE_INCHES if columns > 1 else _PAGE_INCHES / 2, 2.2 * rows))
    for place, (env, own) in enumerate(panels):
        axes = figure.add_subplot(rows, columns, place + 1)
        _bands(axes, comparison, own, "step")
        axes.set(title=textwrap.fill(str(env), 34), xlabel="Environment steps")
        axes.set_xlim(left=0)
        axes.xaxis.set(major_formatter=EngFormatter(sep=""), major_locator=MaxNLocator(5))
        if place % columns == 0:
            axes.set_ylabel(f"{_METRICS.get(comparison.metric, comparison.metric)} (IQM)")
    drawn = comparison.returns.merge(comparison.curves[["contender", "env"]].drop_duplicates())
    _legend(figure, comparison, failures(drawn))
    return figure


def _profiles(comparison: Findings) -> Figure:
    figure = Figure((_PAGE_INCHES / 2, 2.2))
    axes = figure.add_subplot()
    _bands(axes, comparison, comparison.profiles, "threshold")
    tau = "\N{GREEK SMALL LETTER TAU}"
    side = "below" if comparison.is_lower_better else "above"
    axes.set(xlabel=f"{_unit(comparison)} ({tau})", ylabel=f"Share of members {side} {tau}")
    axes.set_ylim(-0.02, 1.02)
    _legend(figure, comparison, failures(shared_returns(comparison)))
    return figure


def _intervals(comparison: Findings) -> Figure:
    frame, counts = comparison.aggregates, failures(shared_returns(comparison))
    names = [_named(name, counts, 28) for name in frame["contender"].unique()]
    figure = Figure((_PAGE_INCHES, _height(names)))
    panels = figure.subplots(1, len(STATISTICS), sharey=True)
    for axes, (statistic, title) in zip(panels, STATISTICS.items(), strict=True):
        _bars(axes, comparison, frame[frame["statistic"] == statistic], names)
        axes.set_title(title)
        axes.xaxis.set_major_locator(MaxNLocator(3))
    figure.supxlabel(
        _unit(comparison) + ", lower is better" * comparison.is_lower_better, fontsize="medium"
    )
    return figure


def _improvement(comparison: Findings) -> Figure:
    frame, counts = pairs_in_order(comparison), failures(shared_returns(comparison))
    full = {name: with_failures(name, *own) for name, own in counts.items()}
    pairs = frame["contender"].map(full) + " > " + frame["against"].map(full)
    names = [textwrap.fill(pair, 44) for pair in pairs]
    figure = Figure((_PAGE_INCHES * 2 / 3, _height(names)))
    axes = figure.add_subplot()
    _bars(axes, comparison, frame, names)
    axes.axvline(0.5, color="0.4", linewidth=0.8, linestyle=":")
    axes.set(xlim=(-0.02, 1.02), xlabel=improvement_title(comparison))
    return figure


def _unit(comparison: Findings) -> str:
    return heading(comparison.unit) + ("" if comparison.normalised else f" on {comparison.envs[0]}")


def _named(contender: str, counts: Counts, width: int) -> str:
    """The number that failed is never split between lines."""
    count = with_failures("", *counts[contender]).strip().replace(" ", "\N{NO-BREAK SPACE}")
    return textwrap.fill(f"{contender} {count}", width).replace("\N{NO-BREAK SPACE}", " ")


def _height(names: list[str]) -> float:
    return 0.7 + len(names) * (0.13 + 0.13 * max(len(name.splitlines()) for name in names))


def _look(comparison: Findings, contender: Any) -> dict[str, Any]:
    """The same in every figure. Dashes tell lines apart in grey, too."""
    place = comparison.contenders.index(contender)
    return {"color": _COLOURS[place % len(_COLOURS)], "linestyle": _DASHES[place % len(_DASHES)]}


def _bands(axes: Axes, comparison: Findings, frame: "pd.DataFrame", across: str) -> None:
    for contender, own in frame.groupby("contender", sort=False):
        look = _look(comparison, contender)
        axes.plot(own[across], own["value"], marker="o" if len(own) == 1 else "", **look)
        axes.fill_between(
            own[across], own["low"], own["high"], color=look["color"], alpha=0.18, linewidth=0
        )


def _bars(axes: Axes, comparison: Findings, frame: "pd.DataFrame", names: list[str]) -> None:
    colours = [_look(comparison, contender)["color"] for contender in frame["contender"]]
    places = range(len(names))
    axes.hlines(places, frame["low"], frame["high"], colours, linewidth=9, alpha=0.7)
    axes.plot(frame["value"], places, "|", color="black", markersize=11, markeredgewidth=1.2)
    axes.set_yticks(places, names)
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.margins(x=0.1)
    axes.grid(False, axis="y")
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)


def _legend(figure: Figure, comparison: Findings, counts: Counts) -> None:
    names = list(counts)
    handles = [Line2D([], [], **_look(comparison, name)) for name in names]
    width, height = figure.get_size_inches()
    labels = [_named(name, counts, 44) for name in names]
    columns = min(len(names), max(1, int(width / (0.6 + 0.065 * max(map(len, labels))))))
    figure.set_size_inches(width, height + 0.18 * math.ceil(len(names) / columns))
    legend = figure.legend(handles, ["."] * len(names), loc="outside upper center", ncols=columns)
    # Set afterwards, because some versions of matplotlib drop a label that starts with _.
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)
