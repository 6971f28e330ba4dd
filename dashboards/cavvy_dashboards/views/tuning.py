"""How a search went, which settings mattered, and whether its best trials held up."""

import shlex
from typing import Any

import pandas as pd
import streamlit as st
from streamlit import column_config as column

from cavvy import results
from cavvy_dashboards import charts, elements, pages, run_choice

_COMMAND = "cavvy tune ppo CartPole-v1 --steps 20000 --trials 16"
_DOTS = {"symbolType": "circle"}
_STATES = {
    "complete": charts.ACCENT,
    "pruned": charts.GREY,
    "running": charts.PALETTE[2],
    "diverged": charts.PALETTE[3],
    "interrupted": charts.PALETTE[7],
    "failed": charts.PALETTE[8],
}


def page() -> None:
    if run := run_choice.choose("tune", "No settings have been tuned yet. Try:", _COMMAND):
        _draw(run)


def _draw(run: results.Result) -> None:
    study, objective = results.study(run.id), run.spec["objective"]
    counts = study.trials["state"].value_counts().items()
    best = run.outcome.get("best")
    elements.facts(
        run.status,
        {
            "Agent": run.agent,
            "Environment": run.env,
            "Reward's labels": run.labels,
            "Seeks": f"{run.spec['direction']} {objective}",
            "Trials": ", ".join(f"{count} {state}" for state, count in counts),
            "Winner": best and f"trial {best['trial']}",
            "Confirmed on fresh seeds": best and _confirmed_score(best),
            "Use it with": best and shlex.join(["--preset", f"run:{run.name}"]),
        },
    )
    run_choice.show_state(run)
    if study.trials.empty:
        st.info("No trial has started.")
        return
    found = set(study.trials["state"])
    states = charts.colour("state", {key: own for key, own in _STATES.items() if key in found})
    left, right = st.columns(2, gap="medium")
    with left:
        elements.section(
            "History", "The line is the best so far. A pruned trial has its last value."
        )
        _history(study, objective, states)
    with right:
        elements.section("Pruning", "Each trial's values as the pruner saw them.")
        _pruning(study, objective, states)
    if study.settings:
        elements.section("Parallel coordinates", "A line for each trial. Orange is the winner.")
        _coordinates(study, objective, states, best["trial"] if best else -1)
    left, right = st.columns(2, gap="medium")
    with left:
        elements.section("Importances", "How much each setting sets the best quarter apart.")
        _importances(study)
    with right:
        caption = "The best of many is partly luck, so the best trials train again on fresh seeds."
        elements.section("Searched against confirmed", caption)
        _confirmed(study, objective)
    elements.section("Trials", "The confirmed come first, then the complete, each best first.")
    _trials(study.ranking)
    if best:
        elements.section("The winner's settings")
        elements.pairs(best["settings"], "setting", "winner")
        label = "Its curves, and its final return on held-out episodes"
        pages.link("run", label, run=run.name, trial=str(best["trial"]))


def _confirmed_score(trial: dict[str, Any]) -> str:
    counts = {key: trial["return"][key] for key in ("members", "failed")}
    return str(results.Estimate(trial["confirmed"], **counts))


def _trials(ranking: pd.DataFrame) -> None:
    floats = ranking.select_dtypes(float).columns
    columns: dict[str, Any] = dict.fromkeys(floats, column.NumberColumn(format="%.4g"))
    columns["failed"] = "fresh seeds that failed" if ranking["failed"].any() else None
    marks = ranking["winner"].map({True: "★ winner", False: ""})
    elements.table(ranking, "trials", columns, shown=ranking.assign(winner=marks))


def _history(study: results.Study, objective: str, states: charts.Spec) -> None:
    states = states | {"legend": _DOTS}
    x = charts.number("trial", "trial", {"tickMinStep": 1}, padding=10, nice=False)
    y = charts.number("value", objective)
    tips = charts.tips("trial", "state", numbers=["value"])
    record = {"x": x, "y": y | {"field": "best"}}
    layers = [
        charts.layer("line", record, color=charts.HIGHLIGHT, interpolate="step-after"),
        charts.layer(
            "circle", {"x": x, "y": y, "color": states, "tooltip": tips}, size=70, opacity=1
        ),
    ]
    charts.show(
        {"layer": layers}, study.trials[["trial", "state", "value", "best"]], "history", 340
    )


def _pruning(study: results.Study, objective: str, states: charts.Spec) -> None:
    if study.rungs.empty:
        st.info("No trial has been scored.")
        return
    encoding = {
        "x": charts.number("step", charts.STEPS),
        "y": charts.number("value", objective),
        "color": states,
        "detail": {"field": "trial"},
        "tooltip": charts.tips("trial", "state", numbers=["step", "value"]),
    }
    spec = charts.layer("line", encoding, point={"size": 20}, strokeWidth=1.3, opacity=0.75)
    charts.show(spec, study.rungs, "pruning", 340)


def _coordinates(study: results.Study, objective: str, states: charts.Spec, best: int) -> None:
    lines = study.coordinates.merge(study.trials[["trial", "state", "value"]], on="trial")
    data = pd.concat([lines, study.ticks], ignore_index=True)
    data["axis"] = data["axis"].replace("value", objective)
    x = charts.names("axis", [*study.settings, objective], labelAngle=0, orient="top")
    x["scale"] |= {"type": "point", "padding": 0.2}
    y = charts.number("position", None, domain=[-0.03, 1.07], nice=False) | {"axis": None}
    tips = charts.tips("trial", "state", numbers=["value"])
    line = {"x": x, "y": y, "detail": {"field": "trial"}, "tooltip": tips}
    label, is_tick = {"x": x, "y": y, "text": {"field": "label"}}, "isValid(datum.label)"
    layers = [
        charts.layer("line", line | {"color": states}, f"!{is_tick}", opacity=0.5, strokeWidth=1.3),
        charts.layer(
            "line", line, f"datum.trial === {best}", color=charts.HIGHLIGHT, strokeWidth=3
        ),
        charts.layer("rule", {"x": x}, is_tick, color=charts.GREY),
        charts.layer(
            "text", label, is_tick, align="right", dx=-6, dy=-7, fontSize=12, fontWeight=600
        ),
    ]
    charts.show({"layer": layers}, data, "coordinates", 340)


def _importances(study: results.Study) -> None:
    data = study.importances
    if data.empty:
        st.info("This needs ten finished trials whose values differ.")
        return
    encoding = {
        "x": charts.number("importance", "share of importance (PED-ANOVA)", zero=True),
        "y": charts.names("setting", list(data["setting"])),
        "tooltip": charts.tips("setting", numbers=["importance"]),
    }
    spec = charts.layer("bar", encoding, color=charts.ACCENT, size=16)
    charts.show(spec, data, "importances", max(200, 70 + 28 * len(data)))


def _confirmed(study: results.Study, objective: str) -> None:
    if study.confirmed.empty:
        st.info("The best trials are confirmed when the search ends.")
        return
    data = study.confirmed.melt("trial", ["searched", "confirmed"], var_name="score")
    x = charts.number("value", objective, padding=12)
    y = charts.names("trial", study.confirmed["trial"].tolist(), "trial")
    kinds = charts.colour(
        "score", {"searched": charts.ACCENT, "confirmed": charts.HIGHLIGHT}, _DOTS
    )
    tips = charts.tips("trial", "score", numbers=["value"])
    layers = [
        charts.layer("line", {"x": x, "y": y, "detail": {"field": "trial"}}, color=charts.GREY),
        charts.layer(
            "circle", {"x": x, "y": y, "color": kinds, "tooltip": tips}, size=130, opacity=1
        ),
    ]
    charts.show({"layer": layers}, data, "confirmed", max(200, 100 + 14 * len(data)))
