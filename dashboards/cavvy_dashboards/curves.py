"""Learning curves, and the controls that pages share for them."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

import pandas as pd
import streamlit as st

from cavvy import results
from cavvy.results.display import metric_label
from cavvy_dashboards import address, charts

_FIRST = ("eval/return", "rollout/return")
_SMOOTHINGS = (0.0, 0.3, 0.6, 0.8, 0.9, 0.95, 0.99, 0.999)
_LEGEND_COLUMNS = 11


@dataclass(frozen=True)
class Look:
    against: Literal["step", "seconds"]
    smoothing: float
    logarithmic: bool

    @classmethod
    def ask(cls) -> "Look":
        against = address.switch("Against", "against", ["steps", "time"])
        scale = address.switch("Scale", "scale", ["linear", "log"])
        smoothing = address.one(
            "Smoothing", "smoothing", _SMOOTHINGS, widget=st.select_slider, width=160
        )
        return cls("step" if against == "steps" else "seconds", smoothing, scale == "log")


@dataclass(frozen=True)
class Fork:
    """Where a run left its parent. `parent` is that run's name, or None if it is gone."""

    step: int
    parent: str | None

    def drawn(self, metric: str) -> list[str]:
        """The parent, if it has a curve of this."""
        return [self.parent] if self.parent and metric in results.metric_names(self.parent) else []


def in_order(metrics: Iterable[str]) -> list[str]:
    found = set(metrics)
    return [name for name in _FIRST if name in found] + sorted(found - set(_FIRST))


def bands(
    scheme: Mapping[str, str],
    metric: str,
    look: Look,
    *,
    members: Collection[int] | None = None,
    height: int = 280,
    fork: Fork | None = None,
) -> None:
    """The mean of each run in `scheme`, in a band from its lowest member to its highest."""
    # The palette's last colour is a grey too.
    muted = charts.ACCENT if charts.PALETTE[-1] in scheme.values() else charts.GREY
    parents = dict.fromkeys(fork.drawn(metric) if fork else (), muted)
    scheme = parents | dict(scheme)
    each = [
        results.curve(
            run, metric, against=look.against, smoothing=look.smoothing, members=members
        ).assign(run=run)
        for run in scheme
    ]
    if fork and parents:
        each[-1] = _branch(each[-1], fork)
    group = charts.colour("run", scheme, {"columns": 5} if members is None or parents else {})
    _draw(pd.concat(each, ignore_index=True), "mean", group, metric, look, height, fork)


def each_member(
    run: str, metric: str, look: Look, members: Collection[int], fork: Fork | None = None
) -> None:
    """A fork's parent has dashed lines, in the colours of the same members."""
    each = [
        results.member_curves(
            own, metric, against=look.against, smoothing=look.smoothing, members=members
        )
        for own in (run, *(fork.drawn(metric) if fork else ()))
    ]
    data = each[0]
    if fork and len(each) > 1:
        data = pd.concat([data.assign(run=run), each[1].assign(run=fork.parent)], ignore_index=True)
    _draw(data, "value", by_member(members), metric, look, 280 + legend_height(members), fork)


def _branch(curve: pd.DataFrame, fork: Fork) -> pd.DataFrame:
    """From the last point that it has from its parent, whose own curve shows those before."""
    if "step" not in curve:
        return curve
    return curve.iloc[max(0, int((curve["step"] <= fork.step).sum()) - 1) :]


def by_member(members: Collection[int]) -> charts.Spec:
    legend = {"columns": _LEGEND_COLUMNS, "columnPadding": 4, "labelOffset": 2, "symbolSize": 70}
    legend |= {"symbolLimit": 0, "labelFontSize": 12}
    scheme = {member: charts.nth_colour(member) for member in members}
    return charts.colour("member", scheme, legend | {"title": "member", "titleOrient": "left"})


def legend_height(members: Collection[int]) -> int:
    """What the rows after the first take."""
    return 21 * ((len(members) - 1) // _LEGEND_COLUMNS)


def _draw(
    data: pd.DataFrame,
    field: str,
    group: charts.Spec,
    metric: str,
    look: Look,
    height: int,
    fork: Fork | None,
) -> None:
    if data.empty:
        st.text(f"No {metric_label(metric)} has been logged by these members.")
        return
    band = field == "mean"
    low, high = data["low" if band else field].min(), data["high" if band else field].max()
    kind = "linear" if not look.logarithmic else "log" if low > 0 else "symlog"
    ticks = {"values": _round_numbers(low, high)} if kind == "log" and high > 10 * low else {}
    x = charts.number(
        look.against,
        charts.STEPS if look.against == "step" else "seconds since the start",
        nice=False,
    )
    y = charts.number(field, metric_label(metric), ticks, type=kind, nice=False, padding=8)
    dots = bool((data[group["field"]].value_counts() == 1).any())  # A line needs two points.
    spec = charts.lines(x, y, group, band=band, dots=dots)
    if fork and not band and "run" in data:
        scale = {"domain": list(data["run"].unique()), "range": [[1, 0], [3, 3]]}
        legend = {"symbolType": "stroke", "symbolStrokeColor": charts.GREY}
        dashes = {"field": "run", "type": "nominal", "scale": scale, "legend": legend}
        spec["layer"][-1]["encoding"]["strokeDash"] = dashes
    if fork and look.against == "step":
        spec["layer"] += charts.mark_at(x, fork.step, "fork")
    charts.show(spec, data, f"curve-{metric}", height)


def _round_numbers(low: float, high: float) -> list[float]:
    """Ticks for a log scale, where Vega would label 90 and 400."""
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    digits = (1, 2, 5) if len(powers) <= 4 else (1,)
    return [float(f"{digit}e{power}") for power in powers for digit in digits]
