"""Charts, as Vega-Lite specifications. A user's text is data or a title, never a field's name."""

import colorsys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd
import streamlit as st

from cavvy_dashboards import address
from cavvy_dashboards.elements import download

Spec = dict[str, Any]
PALETTE = (
    *("#3d82d1", "#ee8227", "#2fa05a", "#e0484e", "#9a6dd7"),
    *("#1ba9b5", "#d65ba9", "#b39b12", "#a8714f", "#7f8b99"),
)
"""Each stands out on both the light and the dark background."""
ACCENT, HIGHLIGHT, GREY = PALETTE[0], PALETTE[1], "#7b8290"
STEPS = "environment steps for each member"
_FAILURES = "datum.failed + (datum.members ? ' of ' + datum.members : '') + ' failed'"
_NUMBER = ",.5~r"
# Vega's formats either write 0.0005 as 500µ, or write 500,000 in full.
_SHORT = (
    "abs(datum.value) >= 1e15 || (datum.value && abs(datum.value) < 1e-3) "
    "? format(datum.value, '.3~e') : format(datum.value, abs(datum.value) >= 1e3 ? '~s' : '~r')"
)


def show(spec: Spec, data: pd.DataFrame, name: str, height: int = 300, csv: bool = True) -> None:
    """Draw a chart. Its toolbar saves it as a picture, and a button below it saves its data."""
    config = {
        "aria": False,
        "legend": {
            "orient": "top",
            "title": None,
            "labelLimit": 320,
            "symbolOpacity": 1,
            "offset": 6,
        },
        "axis": {"labelLimit": 260},
        "axisX": {"titlePadding": 8},
        "axisY": {"titlePadding": 8},
        "text": {"color": GREY},
    }
    whole = spec | {"config": config, "padding": {"right": 8, "bottom": 12}}
    options: Spec = {"height": height, "alt": f"Chart: {name}"}
    with st.container(gap=None):
        if any("params" in own for own in spec.get("layer", ())):
            _zoomable(data, whole, f"chart-{name}-{address.digest()}", options)
        else:
            st.vega_lite_chart(data, whole, **options)
        if csv:
            download(name, lambda: data)


@st.fragment
def _zoomable(data: pd.DataFrame, spec: Spec, key: str, options: Spec) -> None:
    """Streamlit keeps a zoom through new data only if it is told of it as a selection."""
    st.vega_lite_chart(data, spec, key=key, on_select="rerun", selection_mode="zoom", **options)


def colours(numbers: Mapping[str, int]) -> dict[str, str]:
    """A colour for each name by its run's number. Where two would share one, the newer yields."""
    places = {name: (number - 1) % len(PALETTE) for name, number in numbers.items()}
    owners = {places[name]: name for name in sorted(numbers, key=lambda name: -numbers[name])}
    free = [place for place in range(len(PALETTE)) if place not in owners]
    for name in sorted(numbers, key=numbers.__getitem__):
        if owners[places[name]] != name and free:
            places[name] = free.pop(0)
    return {name: PALETTE[place] for name, place in places.items()}


def nth_colour(place: int) -> str:
    """Past the palette, each hue is a golden angle from the last, so that none comes twice."""
    if place < len(PALETTE):
        return PALETTE[place]
    shade = colorsys.hls_to_rgb(place * 0.381966 % 1, (0.38, 0.5, 0.64)[place % 3], 0.62)
    return "#" + bytes(round(255 * part) for part in shade).hex()


def in_turn(names: Iterable[Any]) -> dict[Any, str]:
    return {name: nth_colour(place) for place, name in enumerate(names)}


def colour(field: str, scheme: Mapping[Any, str], legend: Spec | None = None) -> Spec:
    """`legend` adds to the usual one. An empty one hides it."""
    scale = {"domain": list(scheme), "range": list(scheme.values())}
    longest = max((len(str(name)) for name in scheme), default=1)
    usual = {"columns": max(1, 80 // (longest + 5)), "symbolType": "stroke", "symbolStrokeWidth": 4}
    shown = None if legend == {} else usual | (legend or {})
    return {"field": field, "type": "nominal", "scale": scale, "legend": shown}


def number(field: str, title: str | None, axis: Spec | None = None, **scale: Any) -> Spec:
    is_log = scale.get("type") == "log"
    count = len((axis or {}).get("values", ())) or (3 if is_log else 6)
    return {
        "field": field,
        "type": "quantitative",
        "title": title,
        "scale": ({} if is_log else {"zero": False}) | scale,
        "axis": {"labelExpr": _SHORT, "tickCount": count} | (axis or {}),
    }


def names(field: str, order: Sequence[Any], title: str | None = None, **axis: Any) -> Spec:
    scale = {"domain": list(order)}
    return {"field": field, "type": "nominal", "title": title, "scale": scale, "axis": axis}


def tips(*labels: str, numbers: Sequence[str] = ()) -> list[Spec]:
    counted = [{"field": own, "type": "quantitative", "format": _NUMBER} for own in numbers]
    return [*({"field": own, "type": "nominal"} for own in labels), *counted]


def layer(mark: str, encoding: Spec, where: str | None = None, **style: Any) -> Spec:
    """`where` is a Vega expression that picks the layer's rows."""
    picked = {"transform": [{"filter": where}]} if where else {}
    return {"mark": {"type": mark, **style}, "encoding": encoding} | picked


def lines(x: Spec, y: Spec, group: Spec, *, band: bool, dots: bool, **style: Any) -> Spec:
    """A line for each of a `group`, perhaps in a band from `low` to `high`.

    Shift and the wheel zoom. Without bands, a click in the legend brings one line forward.
    """
    base = {"x": x, "color": group}
    values = [x["field"], y["field"], *(["low", "high"] if band else [])]
    line = layer("line", base | {"y": y}, strokeWidth=2, clip=True, point=dots, **style)
    line["encoding"]["tooltip"] = tips(group["field"], numbers=values)
    zoom = {"type": "interval", "encodings": ["x", "y"], "zoom": "wheel![event.shiftKey]"}
    line["params"] = [{"name": "zoom", "select": zoom, "bind": "scales"}]
    if not band:
        picked = {"type": "point", "fields": [group["field"]]}
        line["params"].append({"name": "picked", "select": picked, "bind": "legend"})
        line["encoding"]["opacity"] = {"condition": {"param": "picked", "value": 1}, "value": 0.08}
    edges = base | {"y": y | {"field": "low"}, "y2": {"field": "high"}}
    return {"layer": [layer("area", edges, opacity=0.18, clip=True, **style)] * band + [line]}


def mark_at(x: Spec, place: float, label: str) -> list[Spec]:
    """Layers for an upright line at one place along `x`, with a label at its top."""
    once = {"data": {"values": [{x["field"]: place}]}}
    text = {"x": x, "y": {"value": 0}, "text": {"value": label}}
    return [
        layer("rule", {"x": x}, color=GREY, strokeDash=[4, 4], clip=True) | once,
        layer("text", text, align="left", baseline="top", dx=4, clip=True) | once,
    ]


def intervals(x: Spec, y: Spec, group: Spec) -> Spec:
    """A bar from `low` to `high` for each row, with a dot at its `value`, and how many `failed`."""
    base = {"y": y, "color": group, "tooltip": tips(y["field"], numbers=["value", "low", "high"])}
    span = {"x": x | {"field": "low"}, "x2": {"field": "high"}}
    note = {"x": {"value": "width"}, "y": y, "text": {"field": "failures"}}
    failures = layer("text", note, "datum.failed > 0", align="left", dx=8, color=PALETTE[3])
    failures["transform"].append({"calculate": _FAILURES, "as": "failures"})
    return {
        "layer": [
            layer("bar", base | span, size=12, opacity=0.4, cornerRadius=3),
            layer("circle", base | {"x": x}, size=110, opacity=1),
            failures,
        ]
    }
