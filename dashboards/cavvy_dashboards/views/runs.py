"""What is running, finished or failed, and why."""

import pandas as pd
import streamlit as st
from streamlit import column_config as column

from cavvy import results
from cavvy_dashboards import address, charts, curves, elements, live, pages, run_table

_FILTERS = {
    "status": "Status",
    "job": "Job",
    "agent": "Agent",
    "env": "Environment",
    "tags": "Tags",
}
_DRAWN_AT_FIRST, _MOST_DRAWN = 4, 10
_MOST_EXPLAINED, _MOST_COMPARED = 20, 64
_WITHOUT_CURVES = ("evaluate", "collect", "compare", "tune")


def page() -> None:
    everything = results.overview()
    if everything.empty:
        message = "This workspace has no runs yet. Start one in the dashboard's folder:"
        elements.suggest(message, "cavvy train ppo CartPole-v1")
        return
    first, *others = st.columns([2.4, 1, 1, 1, 1.3, 1.3])
    with first:
        hint = "Name, tag, environment or error"
        search = address.text("Search", "search", placeholder=hint, icon=":material/search:")
    runs = results.overview(search) if search else everything
    for place, (key, label) in zip(others, _FILTERS.items(), strict=True):
        with place:
            runs = _narrowed(runs, key, _ask(everything, key, label))
    if (runs["status"] == "running").any():
        live.watch_progress()
    _table(runs, len(everything))
    _curves(runs)


def _ask(everything: pd.DataFrame, key: str, label: str) -> list[str]:
    """A value that no run has stays chosen: without it, more would match than was asked for."""
    found = sorted(set(everything[key].explode().dropna()))
    known = [*(elements.STATUSES if key == "status" else found), *st.query_params.get_all(key)]
    options = [own for own in dict.fromkeys(known) if own]
    hint = "Runs that have all of them." if key == "tags" else None
    return address.several(label, key, options, placeholder="Any", help=hint)


def _narrowed(runs: pd.DataFrame, key: str, values: list[str]) -> pd.DataFrame:
    if not values or runs.empty:
        return runs
    return runs[runs[key].map(set(values).issubset) if key == "tags" else runs[key].isin(values)]


def _table(runs: pd.DataFrame, total: int) -> None:
    if runs.empty:
        st.info("No run matches. Clear the search or a filter.")
        return
    counts = ", ".join(f"{count:,} {name}" for name, count in runs["status"].value_counts().items())
    st.caption(
        f"{len(runs):,} of {total:,} runs: {counts}. Click a name to open it. A return is the IQM "
        "across members, with a 95% interval if there are four or more."
    )
    runs = runs.sort_values("status", key=lambda own: own != "running", kind="stable")
    shown = pd.DataFrame(
        {
            "run": runs["name"],
            "status": runs["status"],
            "progress": runs["progress"],
            **{key: runs[key] for key in ("job", "agent", "env", "iqm")},
            "interval": list(map(_interval, runs["low"], runs["high"])),
            "failed": list(map(_failures, runs["failed"], runs["counted"])),
            **{key: runs[key] for key in ("labels", "members", "steps")},
            "time": runs["seconds"].map(elements.duration),
            **{key: runs[key] for key in ("created_at", "tags")},
            "problem": runs["note"],
        }
    )
    columns = {
        "problem": column.TextColumn() if runs["note"].any() else None,
        "labels": column.TextColumn("reward's labels") if runs["labels"].any() else None,
        "interval": column.TextColumn(width=130),
        "failed": column.TextColumn() if runs["failed"].any() else None,
        "env": "environment",
        "iqm": column.NumberColumn("return", format="%.5g"),
        "steps": column.NumberColumn(format="localized"),
        "created_at": column.DatetimeColumn("started (UTC)", format="YYYY-MM-DD HH:mm"),
        "tags": column.ListColumn() if runs["tags"].any() else None,
    }
    saved = runs.drop(columns="number").assign(tags=runs["tags"].str.join(", "))
    run_table.show(saved, "runs", shown, columns, most_rows=8)
    _offer_comparison(runs)
    troubled = runs[runs["note"] != ""]
    if len(troubled):
        with st.expander(f"What went wrong ({len(troubled)})", len(troubled) <= 3, type="compact"):
            for name, note in troubled[["name", "note"]][:_MOST_EXPLAINED].to_numpy():
                st.text(f"{name}: {note}")


def _offer_comparison(runs: pd.DataFrame) -> None:
    names = list(runs["name"][runs["members"] > 0])
    if len(names) > _MOST_COMPARED:
        st.caption(f"To compare the runs in the table, narrow it to {_MOST_COMPARED} or fewer.")
    elif len(names) > 1:
        with st.container(horizontal=True, vertical_alignment="center"):
            pages.link("compare", "Compare these runs", runs=names)
            if len(names) < len(runs):
                st.caption(f"The {len(names)} in the table that have members.")


def _interval(low: float, high: float) -> str:
    return "" if pd.isna(low) else f"{low:.5g} to {high:.5g}"


def _failures(failed: int, counted: int) -> str:
    return f"{failed} of {counted}" if failed else ""


def _curves(runs: pd.DataFrame) -> None:
    trained = runs[(runs["members"] > 0) & ~runs["job"].isin(_WITHOUT_CURVES)]
    if trained.empty:
        return
    elements.section(
        "Learning curves", "The mean of a run's members, in a band from lowest to highest."
    )
    with st.container(horizontal=True, vertical_alignment="bottom"):
        default = list(trained["name"][trained["status"] != "failed"])
        default = default if len(default) <= _MOST_DRAWN else default[:_DRAWN_AT_FIRST]
        chosen = address.several("Runs", "runs", list(trained["name"]), default)
        logged = {name: results.metric_names(name) for name in chosen[:_MOST_DRAWN]}
        metrics = curves.in_order(metric for own in logged.values() for metric in own)
        if metrics:
            metric = address.one("Metric", "metric", metrics, width=220)
            look = curves.Look.ask()
    if not metrics:
        st.info("These runs have logged nothing yet." if chosen else "Choose a run to draw.")
    numbers = dict(zip(trained["name"], trained["number"], strict=True))
    drawn = [name for name, own in logged.items() if metrics and metric in own]
    if drawn:
        scheme = charts.colours({name: numbers[name] for name in drawn})
        curves.bands(scheme, metric, look, height=360)
        if missing := [name for name in logged if name not in drawn]:
            st.text(f"Without this metric: {', '.join(missing)}")
    if drawn and len(logged) < len(trained):
        st.caption(f"{len(drawn)} of {len(trained):,} runs are drawn. Choose up to {_MOST_DRAWN}.")
    if 1 < len(chosen) < len(trained):
        pages.link("compare", f"Compare the {len(chosen)} chosen runs", runs=chosen)
