"""One run: its curves, members, settings and checkpoints, and how to make it again."""

from typing import Any

import pandas as pd
import streamlit as st
from streamlit import column_config as column

from cavvy import results
from cavvy.results.display import metric_label
from cavvy.results.queries import lookup
from cavvy_dashboards import address, charts, curves, elements, pages, run_choice

_FIRST_DRAWN = 4
_MOST_LINES = 64
_ALL = "all"
_PAGES = {
    "pbt": ("population", "Family tree and schedules"),
    "league": ("games", "Ratings and who beats whom"),
    "tournament": ("games", "Ratings and who beats whom"),
    "tune": ("tuning", "Trials and importances"),
    "imitate": ("imitation", "Student against expert"),
}

Picked = list[results.MemberResult] | None


def page() -> None:
    missing = "This workspace has no runs yet. Start one in the dashboard's folder:"
    run = run_choice.choose(None, missing, "cavvy train ppo CartPole-v1")
    if run is None:
        return
    _summary(run)
    views = {"Curves": _curves, "Members": _members, "Settings": _settings}
    views |= {"Checkpoints": _checkpoints, "Reproduce": _reproduce}
    if not run.members:
        del views["Curves"], views["Members"], views["Checkpoints"]
    elif run.status == "completed" and not results.metric_names(run.id):
        del views["Curves"]
    with st.container(horizontal=True, vertical_alignment="center"):
        view = address.switch("View", "view", list(views), label_visibility="collapsed")
        picked = _pick(run)
        if run.job in _PAGES:
            pages.link(*_PAGES[run.job], run=run.name)
        if (fork := _fork(run)) and fork.parent:
            pages.link("run", "The run it was forked from", run=fork.parent)
        if "comparison" in run.outcome:
            pages.link("compare", "The comparison", saved=run.name)
        if "dataset" in run.outcome:
            pages.link("episodes", "Its episodes", dataset=run.outcome["dataset"])
    views[view](run, picked)


def _pick(run: results.Result) -> Picked:
    """The members of one trial, or one member. None stands for the whole run."""
    noun = "trial" if run.has_trials else "member"
    groups: dict[str, list[results.MemberResult]] = {}
    for own in run.members:
        groups.setdefault(str(own.group if noun == "trial" else own.index), []).append(own)
    if len(groups) < 2 and noun not in st.query_params:
        return None
    winners = {
        key for key, own in groups.items() if own[-1].index in run.outcome.get("reported", ())
    }

    def label(key: str) -> str:
        return (
            f"All {noun}s"
            if key == _ALL
            else f"{noun.title()} {key}{', winner' * (key in winners)}"
        )

    style: dict[str, Any] = {"format_func": label, "label_visibility": "collapsed", "width": 190}
    return groups.get(address.exactly(noun.title(), noun, [_ALL, *groups], **style))


def _fork(run: results.Result) -> curves.Fork | None:
    """The parent is found by its id, since another run may have taken its name."""
    if not run.forked_from:
        return None
    parent = lookup(run.forked_from["id"])
    return curves.Fork(run.forked_from["step"], parent.name if parent else None)


def _origin(run: results.Result) -> str | None:
    if not (origin := run.forked_from):
        return None
    return (
        f"{origin['name']} at step {origin['step']:,}{'' if lookup(origin['id']) else ' (deleted)'}"
    )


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
            "Forked from": _origin(run),
            "Members": len(run.members) or None,
            "Steps": f"{run.steps:,}" if run.steps else None,
            "Time": elements.duration(run.seconds),
            "Started": f"{run.created_at:%Y-%m-%d %H:%M} UTC",
            "Tags": ", ".join(run.tags),
        },
    )
    _metrics(run)
    run_choice.show_state(run)
    if not run.error and (failed := [own for own in run.members if own.status == "failed"]):
        reasons = "\n".join(f"Member {own.index}: {own.reason}" for own in failed[:5])
        elements.problem(f"{len(failed)} of {len(run.members)} members failed:", reasons)


def _metrics(run: results.Result) -> None:
    """As text, since a metric's name is the user's."""
    measured = [name for name, mean in run.metrics.items() if mean is not None]
    if measured:
        with st.container(horizontal=True, gap="medium", vertical_alignment="center"):
            st.caption("Held-out metrics: IQM [95% interval]", width="content")
            for name in measured:
                st.text(f"{run.metric_headings[name]}: {run.metric_estimates[name]}")


def _curves(run: results.Result, picked: Picked) -> None:
    logged = curves.in_order(results.metric_names(run.id))
    if not logged:
        st.info("This run has logged nothing yet.")
        return
    with st.container(horizontal=True, vertical_alignment="bottom"):
        metrics = address.several(
            "Metrics", "metrics", logged, _first(run, logged), format_func=metric_label
        )
        how = "each" if picked else address.switch("Members", "members", ["band", "each"])
        look = curves.Look.ask()
    usual = run.reported if "best" in run.outcome else run.members
    members = [own.index for own in picked or usual]
    whose = "The winning trial's fresh seeds. " * ("best" in run.outcome and not picked)
    if how == "each" and len(members) > _MOST_LINES:
        members, whose = members[:_MOST_LINES], f"The first {_MOST_LINES} members. "
    reading = {
        "band": "A line is the mean of the members, in a band from lowest to highest. ",
        "each": "A click in the legend brings a member forward. " * (len(members) > 1),
    }
    st.caption(
        f"{whose}{reading[how]}Shift and the wheel zoom a chart, and a double click resets it."
    )
    if not metrics:
        st.info("Choose a metric to draw.")
    runs = results.overview(run.name)
    scheme = charts.colours({run.name: int(runs["number"][runs["name"] == run.name].iloc[0])})
    fork = _fork(run)
    for first in range(0, len(metrics), 2):
        places = st.columns(min(2, len(metrics)), gap="medium")
        for place, metric in zip(places, metrics[first:], strict=False):
            with place:
                if how == "each":
                    curves.each_member(run.name, metric, look, members, fork)
                else:
                    curves.bands(scheme, metric, look, members=members, fork=fork)
    elements.download(
        "metrics", lambda: _of(results.metrics(run.id), picked), "Every point of every metric"
    )


def _of(frame: pd.DataFrame, picked: Picked) -> pd.DataFrame:
    return frame[frame["member"].isin([own.index for own in picked])] if picked else frame


def _first(run: results.Result, logged: list[str]) -> list[str]:
    asked = [run.spec.get("objective"), *run.spec.get("metrics", ())]
    measured = [own for name in ("return", *asked) if (own := f"eval/{name}") in logged]
    telling = [name for name in logged if name.endswith(("return", "loss", "entropy"))]
    return list(dict.fromkeys([*measured, *telling, *logged]))[:_FIRST_DRAWN]


def _members(run: results.Result, picked: Picked) -> None:
    varied, headings = _varied(run), run.metric_headings
    rows = pd.DataFrame(
        {
            "member": own.index,
            **({"trial": own.group} if run.has_trials else {}),
            "seed": own.seed,
            "status": own.status,
            "steps": own.steps,
            "training episodes": own.episodes,
            "return": own.score,
            **{f"return of {name}": value for name, value in own.agent_returns.items()},
            **{headings[name]: value for name, value in own.metrics.items()},
            **{key: elements.as_text(own.settings.get(key)) for key in varied},
            "note": own.reason,
        }
        for own in picked or run.members
    )
    st.caption(
        "A member's return and metrics are means over held-out episodes of its final policy."
    )
    columns = {"steps": column.NumberColumn(format="localized")}
    elements.table(rows.dropna(axis="columns", how="all"), "members", columns, most_rows=16)


def _settings(run: results.Result, picked: Picked) -> None:
    left, right = st.columns(2, gap="medium")
    with left:
        elements.section("The job's options")
        options = {key: own for key, own in run.spec.items() if own not in (None, [], {})}
        elements.pairs(options, "option", "options")
    if run.members and (member := picked[0] if picked else run.winner).settings:
        with right:
            who = f"trial {member.group}" if run.has_trials else f"member {member.index}"
            whose = f" of {who}" if _varied(run) else ""
            elements.section(f"The agent's settings{whose}")
            elements.pairs(member.settings, "setting", "settings")


def _checkpoints(run: results.Result, picked: Picked) -> None:
    saved = _of(results.checkpoints(run.id), picked)
    if saved.empty:
        st.info("No policies have been saved.")
        return
    st.caption(
        "A score is the return, or else the run's objective, on the episodes for choosing. Give a "
        "reference to `cavvy evaluate`, `collect` or `export`."
    )
    columns = {"step": column.NumberColumn(format="localized"), "best": "member's best"}
    elements.table(saved, "checkpoints", columns, most_rows=16)


def _reproduce(run: results.Result, picked: Picked) -> None:
    found, origin = results.reproduction(run), run.provenance
    if found.command:
        st.code(found.command, language="bash", wrap_lines=True)
    for note in found.notes:
        st.text(note)
    left, right = st.columns(2, gap="medium")
    with left:
        elements.section("Versions")
        elements.pairs(origin.get("versions", {}), "package", "versions")
    with right:
        elements.section("Where it ran")
        places = {"id": run.id, "folder": origin.get("directory")}
        places |= {"git commit": origin.get("git_commit")}
        places |= {path: f"SHA-256 {digest}" for path, digest in origin.get("files", {}).items()}
        elements.pairs({key: own for key, own in places.items() if own}, "item", "origin")


def _varied(run: results.Result) -> list[str]:
    first = run.members[0].settings
    return [key for key in first if any(m.settings.get(key) != first[key] for m in run.members)]
