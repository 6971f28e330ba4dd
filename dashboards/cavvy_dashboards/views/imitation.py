"""Student against expert, the margin by iteration, and the reward's weights."""

import pandas as pd
import streamlit as st

from cavvy import results
from cavvy_dashboards import address, charts, curves, elements, run_choice

_COMMAND = "cavvy imitate apprenticeship CartPole-v1 --expert run:NAME"
_POLICIES = {
    "expert": charts.HIGHLIGHT,
    "student": charts.ACCENT,
    "mixture": charts.PALETTE[4],
    "random": charts.GREY,
}
_FITS = (
    *("train/loss", "train/validation_loss", "train/validation_accuracy"),
    *("reward/discriminator_loss", "reward/discriminator_accuracy"),
)
_MOST_FEATURES = 40


def page() -> None:
    missing = "No imitation run has been made yet. Let one learn from a trained run:"
    run = run_choice.choose("imitate", missing, _COMMAND)
    if run is None:
        return
    found = results.imitation(run.id)
    _against_expert(run, found)
    if "iterations" not in run.outcome:
        _fit(run)
        return
    _iterations(run, found)
    elements.section(
        "Reward weights",
        "What each iteration's learner was rewarded for. Blue is sought, and orange is avoided.",
    )
    member = address.exactly("Member", "member", [own.index for own in run.members], width=160)
    _weights(found.weights[found.weights["member"] == member])


def _against_expert(run: results.Result, found: results.Imitation) -> None:
    share = None if found.share is None else f"{found.share:.0%}"
    elements.facts(
        run.status,
        {
            "Method": run.outcome.get("method"),
            "Learner": run.agent,
            "Environment": run.env,
            "Demonstrations": run.spec["demos"],
            "Expert": run.spec["expert"],
            "Student's return": str(run.score),
            "Of the way from random to expert": share,
        },
    )
    run_choice.show_state(run)
    left, right = st.columns([2, 3], gap="medium")
    with left:
        caption = "The IQM on the true reward. Its 95% interval needs four members."
        elements.section("Student against expert", caption)
        y = charts.names("policy", list(found.returns["policy"]))
        x = charts.number("value", "return", padding=12)
        spec = charts.intervals(x, y, charts.colour("policy", _POLICIES, {}))
        charts.show(spec, found.returns, "returns")
    with right:
        caption = "The members' mean, in a band from lowest to highest."
        if "iterations" in run.outcome:
            caption += " A member keeps the iteration nearest the expert, not the last."
        elements.section("As it learned", caption)
        if "eval/return" in results.metric_names(run.id):
            _learning(results.curve(run.id, "eval/return"), found.returns)
        elif not run.env:
            st.info("This run has no environment, so the student has no return.")
        else:
            st.info("The student has not been evaluated yet.")


def _learning(student: pd.DataFrame, returns: pd.DataFrame) -> None:
    ends = pd.DataFrame({"step": [0, student["step"].max()]})
    levels = returns[returns["policy"].isin(["expert", "random"])]
    flat = levels[["policy"]].assign(mean=levels["value"]).merge(ends, how="cross")
    data = pd.concat([student.assign(policy="student"), flat], ignore_index=True)
    scheme = {key: own for key, own in _POLICIES.items() if key in set(data["policy"])}
    x = charts.number("step", "steps for each member", nice=False)
    y, group = charts.number("mean", "eval/return"), charts.colour("policy", scheme)
    charts.show(charts.lines(x, y, group, band=True, dots=len(student) == 1), data, "learning")


def _fit(run: results.Result) -> None:
    metrics = [own for own in _FITS if own in results.metric_names(run.id)]
    if not metrics:
        return
    elements.section("Fit to the demonstrations")
    look, members = curves.Look("step", 0, False), [own.index for own in run.members]
    for place, metric in zip(st.columns(len(metrics), gap="medium"), metrics, strict=True):
        with place:
            curves.each_member(run.id, metric, look, members)


def _iterations(run: results.Result, found: results.Imitation) -> None:
    x = charts.number("iteration", "iteration", {"tickMinStep": 1}, padding=8, nice=False)
    members = [own.index for own in run.members]
    group = curves.by_member(members)
    captions = {
        "margin": "How far the mixture's feature expectations are from the expert's.",
        "return": "Each iteration trains a fresh learner. Iteration 0 acts at random.",
    }
    for place, (field, caption) in zip(st.columns(2, gap="medium"), captions.items(), strict=True):
        with place:
            elements.section(f"{field.title()} by iteration", caption)
            y = charts.number(field, field, zero=field == "margin", padding=6)
            spec = charts.lines(x, y, group, band=False, dots=True)
            charts.show(spec, found.iterations, field, 300 + curves.legend_height(members))
    if len(found.conclusions):
        names = {"iteration": "iteration nearest the expert", "reason": "why it stopped"}
        names["mixture_return"] = "return of its mixture"
        elements.table(found.conclusions.sort_values("member").rename(columns=names), "conclusions")


def _weights(every: pd.DataFrame) -> None:
    if every.empty:
        st.info("The first iteration has not ended.")
        return
    largest = every["weight"].abs().groupby(every["feature"], sort=False).max()
    if len(largest) > _MOST_FEATURES:
        st.caption(f"The {_MOST_FEATURES} largest of {len(largest):,} features.")
    data = every[every["feature"].isin(largest.nlargest(_MOST_FEATURES).index)]
    iterations = data["iteration"].unique().tolist()
    reach, shades = float(largest.max()), [charts.HIGHLIGHT, "#8b909a22", charts.ACCENT]
    encoding = {
        "x": charts.names("feature", data["feature"].unique().tolist(), "feature", labelAngle=-45),
        "y": charts.names("iteration", iterations, "iteration"),
        "fill": {
            "field": "weight",
            "type": "quantitative",
            "scale": {"domain": [-reach, 0, reach], "range": shades, "interpolate": "rgb"},
            "legend": {"title": "weight", "orient": "right", "gradientThickness": 10},
        },
        "tooltip": charts.tips("feature", "iteration", numbers=["weight"]),
    }
    height = max(240, 130 + 20 * len(iterations))
    charts.show(charts.layer("rect", encoding), data, "weights", height, csv=False)
    elements.download("weights", lambda: every)
