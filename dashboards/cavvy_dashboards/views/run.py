"""One run: its curves, members, settings and checkpoints, and how to make it again."""

import json
import shlex
from collections.abc import Mapping
from typing import Any

import pandas as pd
import streamlit as st
from streamlit import column_config as column

from cavvy import results
from cavvy_dashboards import address, charts, curves, elements, pages

_FIRST_DRAWN = 4
_MOST_LINES = 64
_PAGES = {
    "pbt": ("population", "Family tree and schedules"),
    "tune": ("tuning", "Trials and importances"),
    "imitate": ("imitation", "Student against expert"),
}


def page() -> None:
    missing = "This workspace has no runs yet. Start one in the dashboard's folder:"
    run = elements.choose_run(None, missing, "cavvy train ppo CartPole-v1")
    if run is None:
        return
    elements.follow(run, _summary)
    views = {"Curves": _curves, "Members": _members, "Settings": _settings}
    views |= {"Checkpoints": _checkpoints, "Reproduce": _reproduce}
    if not run.members:
        del views["Curves"], views["Members"], views["Checkpoints"]
    elif run.status == "completed" and not results.metric_names(run.id):
        del views["Curves"]
    with st.container(horizontal=True, vertical_alignment="center"):
        view = address.switch("View", "view", list(views), label_visibility="collapsed")
        if run.job in _PAGES:
            pages.link(*_PAGES[run.job], run=run.name)
        if "comparison" in run.outcome:
            pages.link("compare", "The comparison", saved=run.name)
        if "dataset" in run.outcome:
            pages.link("episodes", "Its episodes", dataset=run.outcome["dataset"])
    views[view](run)


def _summary(run: results.Result) -> None:
    has_interval = run.score.low is not None
    elements.facts(
        run.status,
        {
            "Job": run.job,
            "Agent": run.agent,
            "Environment": run.env,
            "Return: IQM [95% interval]" if has_interval else "Return": str(run.score),
            "Reward's labels": run.labels,
            "Members": len(run.members) or None,
            "Steps": f"{run.steps:,}" if run.steps else None,
            "Time": elements.duration(run.seconds),
            "Started": f"{run.created_at:%Y-%m-%d %H:%M} UTC",
            "Tags": ", ".join(run.tags),
        },
    )
    if run.status == "running" and run.progress is not None:
        st.progress(run.progress, f"{run.progress:.0%} done")
    if run.error:
        elements.problem("This run failed:" if run.status == "failed" else "It stopped:", run.error)
    elif failed := [own for own in run.members if own.status == "failed"]:
        reasons = "\n".join(f"Member {own.index}: {own.reason}" for own in failed[:5])
        elements.problem(f"{len(failed)} of {len(run.members)} members failed:", reasons)
    if run.status == "interrupted":
        name = run.id if run.name.startswith("-") else run.name
        elements.suggest("It stopped early. To continue it:", shlex.join(["cavvy", "resume", name]))


def _curves(run: results.Result) -> None:
    logged = curves.in_order(results.metric_names(run.id))
    if not logged:
        st.info("This run has logged nothing yet.")
        return
    with st.container(horizontal=True, vertical_alignment="bottom"):
        metrics = address.several("Metrics", "metrics", logged, _first(logged))
        how = address.switch("Members", "members", ["band", "each"])
        look = curves.Look.ask()
    members = [own.index for own in (run.reported if run.job == "tune" else run.members)]
    whose = "The winning trial's fresh seeds. " if "best" in run.outcome else ""
    if how == "each" and len(members) > _MOST_LINES:
        members, whose = members[:_MOST_LINES], f"The first {_MOST_LINES} members. "
    band = "A line is the mean of the members, in a band from lowest to highest. " * (how == "band")
    st.caption(f"{whose}{band}Shift and the wheel zoom a chart, and a double click resets it.")
    runs = results.overview(run.name)
    scheme = charts.colours({run.name: int(runs["number"][runs["name"] == run.name].iloc[0])})

    def draw(_: results.Result) -> None:
        for first in range(0, len(metrics), 2):
            places = st.columns(min(2, len(metrics)), gap="medium")
            for place, metric in zip(places, metrics[first:], strict=False):
                with place:
                    if how == "each":
                        curves.each_member(run.id, metric, look, members)
                    else:
                        curves.bands(scheme, metric, look, members=members)

    elements.follow(run, draw)
    elements.download("metrics", lambda: results.metrics(run.id), "Every point of every metric")


def _first(logged: list[str]) -> list[str]:
    telling = [name for name in logged if name.endswith(("return", "loss", "entropy"))]
    return list(dict.fromkeys([*telling, *logged]))[:_FIRST_DRAWN]


def _members(run: results.Result) -> None:
    varied = _varied(run)
    rows = pd.DataFrame(
        {
            "member": own.index,
            **({"trial": own.group} if run.job == "tune" else {}),
            "seed": own.seed,
            "status": own.status,
            "steps": own.steps,
            "training episodes": own.episodes,
            "return": own.score,
            **{f"return of {name}": value for name, value in own.agent_returns.items()},
            **own.metrics,
            **{key: _text(own.settings.get(key)) for key in varied},
            "note": own.reason,
        }
        for own in run.members
    )
    st.caption("A member's return is the mean over held-out episodes of its final policy.")
    columns = {"steps": column.NumberColumn(format="localized")}
    elements.table(rows.dropna(axis="columns", how="all"), "members", columns, most_rows=16)


def _settings(run: results.Result) -> None:
    left, right = st.columns(2, gap="medium")
    with left:
        elements.section("The job's options")
        options = {key: own for key, own in run.spec.items() if own not in (None, [], {})}
        _pairs(options, "option", "options")
    if run.members and run.winner.settings:
        with right:
            whose = f" of member {run.winner.index}" if _varied(run) else ""
            elements.section(f"The agent's settings{whose}")
            _pairs(run.winner.settings, "setting", "settings")


def _checkpoints(run: results.Result) -> None:
    saved = results.checkpoints(run.id)
    if saved.empty:
        st.info("This run has saved no policies.")
        return
    st.caption(
        "A score is the return on the episodes for choosing. Give a reference to `cavvy evaluate`, "
        "`collect` or `export`."
    )
    columns = {"step": column.NumberColumn(format="localized"), "best": "member's best"}
    elements.table(saved, "checkpoints", columns, most_rows=16)


def _reproduce(run: results.Result) -> None:
    found, origin = results.reproduction(run), run.provenance
    if found.command:
        st.code(found.command, language="bash", wrap_lines=True)
    for note in found.notes:
        st.text(note)
    left, right = st.columns(2, gap="medium")
    with left:
        elements.section("Versions")
        _pairs(origin.get("versions", {}), "package", "versions")
    with right:
        elements.section("Where it ran")
        places = {"id": run.id, "folder": origin.get("directory")}
        places |= {"git commit": origin.get("git_commit")}
        places |= {path: f"SHA-256 {digest}" for path, digest in origin.get("files", {}).items()}
        _pairs({key: own for key, own in places.items() if own}, "item", "origin")


def _pairs(values: Mapping[str, Any], key: str, name: str) -> None:
    rows = pd.DataFrame({key: list(values), "value": list(map(_text, values.values()))})
    elements.table(rows, name, most_rows=40)


def _varied(run: results.Result) -> list[str]:
    first = run.members[0].settings
    return [key for key in first if any(m.settings.get(key) != first[key] for m in run.members)]


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
