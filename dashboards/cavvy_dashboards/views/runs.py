"""The runs of the workspace, and their learning curves."""

import pandas as pd
import streamlit as st

from cavvy import results
from cavvy_dashboards.charts import learning_curves

_FIRST_METRICS = ("rollout/return", "eval/return")
_DRAWN_AT_FIRST = 3
_ROWS_IN_VIEW = 6


def page() -> None:
    st.header("Runs")
    runs = results.runs()
    if not runs:
        st.info("This workspace has no runs yet. Start one from the dashboard's folder:")
        st.code("cavvy train ppo CartPole-v1", language="bash")
        return
    _table(runs)
    st.subheader("Learning curves")
    _curves([run.name for run in runs if run.job != "evaluate"])


def _table(runs: list[results.Result]) -> None:
    rows = pd.DataFrame(
        {
            "run": run.name,
            "status": run.status,
            "job": run.job,
            "agent": run.agent,
            "environment": run.env,
            "members": len(run.members),
            "steps": run.steps,
            "return": str(run.score),
            "started (UTC)": f"{run.created_at:%Y-%m-%d %H:%M}",
            "error": run.error or "",
        }
        for run in runs
    )
    st.dataframe(
        rows if any(run.error for run in runs) else rows.drop(columns="error"),
        hide_index=True,
        height="auto" if len(runs) <= _ROWS_IN_VIEW else 260,
        column_config={"steps": st.column_config.NumberColumn(format="localized")},
    )
    st.caption("A return is the IQM across members, with its 95% interval if there are several.")


def _curves(names: list[str]) -> None:
    left, right = st.columns([3, 1])
    chosen = left.multiselect("Runs", names, default=names[:_DRAWN_AT_FIRST], key="runs")
    logged = {name: results.metric_names(name) for name in chosen}
    found = {metric for own in logged.values() for metric in own}
    metrics = [metric for metric in _FIRST_METRICS if metric in found]
    metric = right.selectbox("Metric", metrics + sorted(found - set(metrics)), key="metric")
    if metric is None:
        st.info("These runs have logged nothing yet." if chosen else "Choose a training run.")
        return
    curves = {name: results.curve(name, metric) for name in chosen if metric in logged[name]}
    st.altair_chart(learning_curves(curves, metric))
    st.caption("A line is the mean of a run's members. Its band spans the lowest to the highest.")
    if missing := [name for name in chosen if name not in curves]:
        st.text(f"Without this metric: {', '.join(missing)}")
