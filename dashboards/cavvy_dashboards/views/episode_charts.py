"""What happened at each step of an episode. Episodes that are shown together share their axes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import streamlit as st

from cavvy import feedback, results
from cavvy_dashboards import charts, controls

_ORDER = ("probability", "action", "value", "reward", "entropy")
_MOST_STEPS = 1_000
_ACROSS = 5
_MARGIN = {"minExtent": 52, "maxExtent": 52}


@dataclass(frozen=True)
class Traced:
    name: str
    clip: "feedback.Clip"

    @cached_property
    def trace(self) -> pd.DataFrame:
        return results.trace(self.clip.episode, self.clip.spaces.action_names, most=_MOST_STEPS)

    @cached_property
    def actions(self) -> list[str]:
        """The name of each step's action, if an action is one choice among few."""
        labels = {own.action: own.label for own in controls.buttons(self.clip.spaces)}
        taken = self.clip.episode.actions
        if taken is None or not labels:
            return []
        return [labels.get(own, f"action {own}") for own in taken.ravel().tolist()]

    def of(self, quantity: str) -> pd.DataFrame:
        return self.trace[self.trace["quantity"] == quantity]


def show(shown: Traced, together: list[Traced], side: str) -> None:
    span = max(len(own.clip.episode) for own in together)
    quantities = [own for own in _ORDER if len(shown.of(own))]
    for quantity in quantities:
        title = "step" if quantity == quantities[-1] else None
        x = charts.number("step", title, {"tickMinStep": 1}, domain=[0, span], nice=False)
        if quantity == "action" and shown.actions:
            spec, data, height = _actions(shown, x)
        else:
            spec, data, height = _values(shown, together, quantity, x)
        spec["usermeta"] = {"embedOptions": {"renderer": "svg"}}  # The playhead measures its frame.
        charts.show(spec, data, f"{quantity}-{side}", height + 20 * bool(title), csv=False)
    if (values := shown.clip.episode.values) is not None and len(values):
        low, high = (f"{values[at]:.4g} at step {at}" for at in (values.argmin(), values.argmax()))
        st.caption(f"The critic's lowest value is {low}, and its highest {high}.")


def _actions(shown: Traced, x: charts.Spec) -> tuple[charts.Spec, pd.DataFrame, int]:
    """A strip in which each stretch of one action has that action's colour."""
    names = np.array(shown.actions)
    starts = np.flatnonzero(np.append(True, names[1:] != names[:-1]))
    data = pd.DataFrame({"step": starts, "end": [*starts[1:], len(names)], "action": names[starts]})
    scheme = charts.in_turn(own.label for own in controls.buttons(shown.clip.spaces))
    has_legend = shown.of("probability").empty  # Or else it has the same colours, just above.
    legend = {"columns": _ACROSS, "symbolType": "square"} if has_legend else {}
    encoding = {
        "x": x,
        "x2": {"field": "end"},
        "y": charts.names("row", [" "], "action", **_MARGIN),
        "color": charts.colour("action", scheme, legend),
        "tooltip": charts.tips("action", numbers=["step"]),
    }
    return (
        charts.layer("rect", encoding),
        data.assign(row=" "),
        78 + _legend_height(len(scheme) * has_legend),
    )


def _values(
    shown: Traced, together: list[Traced], quantity: str, x: charts.Spec
) -> tuple[charts.Spec, pd.DataFrame, int]:
    """The axis runs from the lowest value to the highest, and names both."""
    every = pd.concat(own.of(quantity)["value"].astype(float) for own in together)
    finite = every[np.isfinite(every)]
    ends = [0, 1] if quantity == "probability" or finite.empty else [finite.min(), finite.max()]
    ticks = {"values": sorted(set(map(float, ends))), "labelExpr": "format(datum.value, '.4~g')"}
    y = charts.number("value", quantity, _MARGIN | ticks, domain=list(map(float, ends)), nice=False)
    data = shown.of(quantity)
    scheme = charts.in_turn(dict.fromkeys(data["series"]))
    has_legend = quantity not in ("reward", "entropy")
    legend = {"columns": _ACROSS, "symbolType": "square" if quantity == "probability" else "stroke"}
    encoding = {
        "x": x,
        "y": y | ({"stack": "zero"} if quantity == "probability" else {}),
        "color": charts.colour("series", scheme, legend if has_legend else {}),
        "tooltip": charts.tips("series", numbers=["step", "value"]),
    }
    if quantity == "probability":
        spec = charts.layer("area", encoding, interpolate="step-after", opacity=0.85)
    else:
        spec = charts.layer("line", encoding, interpolate="step-after", strokeWidth=1.6)
    # A step's value lasts until the next, and so the last one to the episode's end.
    ended = data.groupby("series").tail(1).assign(step=len(shown.clip.episode))
    return spec, pd.concat([data, ended]), 120 + _legend_height(len(scheme) * has_legend)


def _legend_height(entries: int) -> int:
    return 15 + 24 * -(-entries // _ACROSS) if entries else 0
