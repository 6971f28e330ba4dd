"""PBT's family tree, each setting's schedule, and the winner's path."""

import json

import pandas as pd
import streamlit as st
from pandas.api.types import is_bool_dtype, is_numeric_dtype

from cavvy import results
from cavvy_dashboards import address, charts, elements, run_choice

_COMMAND = "cavvy pbt ppo CartPole-v1 --steps 50000 --population 8"
_WINNING, _OTHERS = "datum.winning", "!datum.winning"


def page() -> None:
    run = run_choice.choose("pbt", "No population has been trained yet. Try:", _COMMAND)
    if run is None:
        return
    group = 0
    if run.spec["seeds"] > 1:
        groups = range(run.spec["seeds"])
        group = address.exactly("Population", "population", groups, run.winner.group, width=200)
    _draw(run, group)


def _draw(run: results.Result, group: int) -> None:
    family = results.ancestry(run.id)
    family = family[family["population"] == group]
    best = "Winner" if run.status == "completed" else "Leader so far"
    path = family[family["winning"]]
    objective = run.spec["objective"]
    winners = run.reported if run.status == "completed" else []
    winner = next((own for own in winners if own.group == group), None)
    elements.facts(
        run.status,
        {
            "Agent": run.agent,
            "Environment": run.env,
            "Reward's labels": run.labels,
            "Strategy": run.spec["strategy"],
            "Seeks": f"{run.spec['direction']} {objective}",
            "Generations": family["generation"].nunique(),
            "Copies": int((family["parent"] != family["member"]).sum()),
            best: f"member {path['member'].iloc[-1]}" if len(path) else None,
            "Its return": winner and str(results.Estimate(winner.score)),
            "Return of all winners": str(run.score) if run.spec["seeds"] > 1 else None,
        },
    )
    run_choice.show_state(run)
    if family.empty:
        st.info("The first generation has not ended.")
        return
    whose = best.split()[0].lower()
    left, right = st.columns([3, 2], gap="medium")
    height = min(560, max(300, 24 * run.spec["population"] + 90))
    with left:
        caption = f"A slanted line is a copy of weights. Orange is the {whose}'s path."
        elements.section("Family tree", caption)
        _tree(family, objective, run.spec["direction"], height)
    with right:
        elements.section("Objective", "Each member at the end of each generation.")
        y = charts.number("value", objective)
        charts.show(_over_time(y, held=False), _of(family, "objective"), "objective", height)
    elements.section("Schedules", f"What each member trained with, and in orange the {whose}.")
    keys = list(run.spec["search"])
    for first in range(0, len(keys), 3):
        places = st.columns(min(3, len(keys)), gap="medium")
        for place, key in zip(places, keys[first:], strict=False):
            with place:
                _schedule(family, key, str(run.spec["search"][key]))
    if len(path):
        elements.section(f"The {whose}'s path")
        _path(path, keys)
    if winner:
        schedule = json.dumps(results.schedule(run.id, group), indent=2)
        file = f"schedule-population-{group}.json" if run.spec["seeds"] > 1 else "schedule.json"
        elements.download_file(file, lambda: schedule, "For `cavvy train --schedule`")


def _path(path: pd.DataFrame, keys: list[str]) -> None:
    sources = path["parent"].astype("Int64").where(path["parent"] != path["member"])
    names = {"start": "from step", "step": "to step", "parent": "copied from"}
    saved = path.assign(parent=sources).drop(columns=["population", "winning"])
    saved = saved.rename(columns=names)
    short = path[keys].map(lambda own: f"{own:.4g}" if isinstance(own, float) else str(own))
    elements.table(saved, "path", shown=saved.assign(**{key: short[key] for key in keys}))


def _tree(family: pd.DataFrame, objective: str, direction: str, height: int) -> None:
    data = family[["generation", "start", "step", "member", "parent", "objective", "winning"]]
    x = charts.number("step", charts.STEPS, {"grid": False}, nice=False, padding=10)
    y = charts.names("member", sorted(set(data["member"])), "member", labelOverlap=True)
    y["scale"]["type"] = "point"
    edge = {"x": x | {"field": "start"}, "x2": {"field": "step"}}
    edge |= {"y": y | {"field": "parent"}, "y2": {"field": "member"}}
    shade = {
        "field": "objective",
        "type": "quantitative",
        "scale": {"scheme": {"name": "viridis", "extent": [0.2, 1]}, "reverse": direction == "min"},
        "legend": {"title": objective, "orient": "right", "gradientThickness": 10},
    }
    tips = charts.tips("generation", "member", "parent", numbers=["objective"])
    size = max(20, min(150, 6_000 // max(data["generation"].max(), data["member"].nunique()) // 2))
    nodes = {"x": x, "y": y, "fill": shade, "tooltip": tips}
    layers = [
        charts.layer("rule", edge, _OTHERS, color=charts.GREY, opacity=0.6),
        charts.layer("rule", edge, _WINNING, color=charts.HIGHLIGHT, strokeWidth=4),
        charts.layer(
            "point", nodes, size=int(size), opacity=1, stroke=charts.GREY, strokeWidth=0.7
        ),
    ]
    charts.show({"layer": layers}, data, "family", height)


def _schedule(family: pd.DataFrame, key: str, searched: str) -> None:
    data = _of(family, key)
    y = charts.number("value", key, type="log" if searched.startswith("log") else "linear")
    if is_bool_dtype(data["value"]) or not is_numeric_dtype(data["value"]):
        data = data.assign(value=data["value"].map(str))
        y = charts.names("value", sorted(set(data["value"])), key)
    charts.show(_over_time(y, held=True), data, f"schedule-{key}", 240)


def _of(family: pd.DataFrame, key: str) -> pd.DataFrame:
    return family[["start", "step", "member", "winning"]].assign(value=family[key])


def _over_time(y: charts.Spec, held: bool) -> charts.Spec:
    """A setting is `held` through a generation. A score belongs to its end."""
    x = charts.number("step", charts.STEPS, zero=True, nice=False)
    point = {"x": x, "y": y, "tooltip": charts.tips("member", "value", numbers=["step"])}
    span = point | {"x": x | {"field": "start"}, "x2": {"field": "step"}}
    mark, encoding = ("rule", span) if held else ("circle", point)
    winner = {"color": charts.HIGHLIGHT, "opacity": 1}
    joined = {"interpolate": "step-before" if held else "linear"}
    return {
        "layer": [
            charts.layer(mark, encoding, _OTHERS, color=charts.GREY, opacity=0.5, strokeWidth=2),
            charts.layer(mark, encoding, _WINNING, **winner, strokeWidth=3),
            charts.layer("line", point, _WINNING, **winner, **joined),
        ]
    }
