"""What is running, finished or failed, and why."""

import pandas as pd
import streamlit as st
from streamlit import column_config as column

from cavvy import results
from cavvy_dashboards import address, charts, curves, elements, pages, run_table

_FILTERS = {"status": "Status", "job": "Job", "agent": "Agent", "env": "Environment", "tags": "Tag"}
_DRAWN_AT_FIRST, _MOST_DRAWN = 4, 10
_MOST_EXPLAINED = 20
_WITHOUT_CURVES = ("evaluate", "collect", "compare", "tune")


def page() -> None:
    everything = results.overview()
    if everything.empty:
        message = "This workspace has no runs yet. Start one in the dashboard's folder:"
        elements.suggest(message, "cavvy train ppo CartPole-v1")
        elements.await_runs(None)
        return
    first, *others = st.columns([2.4, 1, 1, 1, 1.3, 1.3])
    with first:
        hint = "Name, tag, environment or error"
        search = address.text("Search", "search", placeholder=hint, icon=":material/search:")
    wanted = {}
    for place, (key, label) in zip(others, _FILTERS.items(), strict=True):
        with place:
            options = sorted(set(everything[key].explode().dropna()) - {""})
            options = list(elements.STATUSES) if key == "status" else options
            wanted[key] = address.several(label, key, options, placeholder="Any")

    def matching() -> pd.DataFrame:
        runs = results.overview(search)
        for key, values in wanted.items():
            if values:
                runs = runs[runs[key].explode().isin(values).groupby(level=0).any()]
        return runs

    def state() -> object:
        return matching()[["number", "status"]].to_numpy().tolist()

    elements.live(lambda: _table(matching(), len(everything)), state)
    _curves(matching())


def _table(runs: pd.DataFrame, total: int) -> None:
    if runs.empty:
        st.info("No run matches. Clear the search or a filter.")
        return
    counts = ", ".join(f"{count:,} {name}" for name, count in runs["status"].value_counts().items())
    st.caption(
        f"{len(runs):,} of {total:,} runs: {counts}. Click a name to open it. A return is the IQM "
        "across members, with its 95% interval."
    )
    runs = runs.sort_values("status", key=lambda own: own != "running", kind="stable")
    shown = pd.DataFrame(
        {
            "run": runs["name"],
            "status": runs["status"],
            "progress": runs["progress"],
            **{key: runs[key] for key in ("job", "agent", "env", "iqm")},
            "interval": list(map(_interval, runs["low"], runs["high"])),
            **{key: runs[key] for key in ("labels", "members", "steps")},
            "time": runs["seconds"].map(elements.duration),
            **{key: runs[key] for key in ("created_at", "tags")},
            "problem": runs["note"],
        }
    )
    columns = {
        "problem": column.TextColumn() if runs["note"].any() else None,
        "labels": column.TextColumn("reward's labels") if runs["labels"].any() else None,
        "env": "environment",
        "iqm": column.NumberColumn("return", format="%.5g"),
        "steps": column.NumberColumn(format="localized"),
        "created_at": column.DatetimeColumn("started (UTC)", format="YYYY-MM-DD HH:mm"),
        "tags": column.ListColumn() if runs["tags"].any() else None,
    }
    saved = runs.drop(columns="number").assign(tags=runs["tags"].str.join(", "))
    run_table.show(saved, "runs", shown, columns, most_rows=8)
    troubled = runs[runs["note"] != ""]
    if len(troubled):
        with st.expander(f"What went wrong ({len(troubled)})", len(troubled) <= 3, type="compact"):
            for name, note in troubled[["name", "note"]][:_MOST_EXPLAINED].to_numpy():
                st.text(f"{name}: {note}")


def _interval(low: float, high: float) -> str:
    return "" if pd.isna(low) else f"{low:.5g} to {high:.5g}"


def _curves(runs: pd.DataFrame) -> None:
    trained = runs[(runs["members"] > 0) & ~runs["job"].isin(_WITHOUT_CURVES)]
    if trained.empty:
        return
    elements.section(
        "Learning curves", "The mean of a run's members, in a band from lowest to highest."
    )
    with st.container(horizontal=True, vertical_alignment="bottom"):
        default = list(trained["name"][trained["status"] != "failed"][:_DRAWN_AT_FIRST])
        chosen = address.several("Runs", "runs", list(trained["name"]), default)[:_MOST_DRAWN]
        logged = {name: results.metric_names(name) for name in chosen}
        metrics = curves.in_order(metric for own in logged.values() for metric in own)
        if metrics:
            metric = address.one("Metric", "metric", metrics, width=220)
            look = curves.Look.ask()
    if not metrics:
        st.info("These runs have logged nothing yet." if chosen else "Choose a run to draw.")
    rows = trained.set_index("name").loc[chosen]
    drawn = [name for name in chosen if metrics and metric in logged[name]]
    scheme = charts.colours({name: int(rows["number"][name]) for name in drawn})

    def draw() -> None:
        if scheme:
            curves.bands(scheme, metric, look, height=360)

    is_running = bool((rows["status"] == "running").any())
    elements.live(draw, lambda: list(map(results.metric_names, chosen)), is_running)
    if scheme and (missing := [name for name in chosen if name not in drawn]):
        st.text(f"Without this metric: {', '.join(missing)}")
    if len(st.query_params.get_all("runs")) > _MOST_DRAWN:
        st.caption(f"Only the first {_MOST_DRAWN} are drawn.")
    if len(chosen) > 1:
        pages.link("compare", "Compare these runs", runs=chosen)
