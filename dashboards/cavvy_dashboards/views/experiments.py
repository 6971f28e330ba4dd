"""An experiment's stages as a graph, with their states, their runs and its schedule."""

from urllib.parse import urlencode

import pandas as pd
import streamlit as st

from cavvy import results
from cavvy_dashboards import address, charts, elements, live, run_choice, run_table

_COLOURS = {
    "completed": "#23794a",
    "running": "#2b6cb8",
    "failed": "#c0363c",
    "interrupted": "#ad5c14",
    "waiting": "#7a4fb8",
}
_IDLE = "#687080"
_NOTES = {"deleted": "it finished, and its run has been deleted"}
_GOING_ON = {
    "interrupted": "It stopped early. To continue it:",
    "failed": "Mend what failed, and then continue it:",
    "waiting": "It is waiting for people's answers. Once they are given, continue it:",
    "pending": "No stage is running. If the experiment has been stopped, continue it:",
}


def page() -> None:
    listed = results.experiments()
    if listed.empty:
        message = "No experiment has been run yet. Start from an example, and run it as a flow:"
        elements.suggest(message, "cavvy init\ncavvy run experiment.yaml")
        return
    labels = {
        own["id"]: f"{own['name']}, submitted {own['created_at']:%Y-%m-%d %H:%M:%S} UTC"
        for own in listed.to_dict("records")
    }
    chosen = address.subject(
        "Experiment", "experiment", list(labels), format_func=labels.get, width=520
    )
    experiment = results.experiment(chosen)
    if experiment.status in ("running", "pending"):
        live.watch_progress()
    _draw(experiment)


def _draw(experiment: results.SubmissionResult) -> None:
    stages = experiment.stages
    done = sum(stage.status in ("completed", "deleted") for stage in stages)
    with st.container(horizontal=True, vertical_alignment="center"):
        elements.facts(
            experiment.status,
            {
                "Stages": f"{done} of {len(stages)} completed",
                "Deployment": experiment.deployment,
                "Schedule": experiment.schedule or "none",
            },
        )
        if experiment.prefect_url:
            st.link_button("Open in Prefect", experiment.prefect_url, icon=":material/open_in_new:")
    _say_what_next(experiment)
    graph = _graph(experiment)
    with st.container(gap=None):
        st.graphviz_chart(graph)
        elements.download_file("stages.dot", lambda: graph, "DOT")
    rows = pd.DataFrame(
        {
            "stage": own.name,
            "status": own.status,
            "job": own.job,
            "run": own.run and own.run.name,
            "progress": own.run and own.run.progress,
            "return": own.run and str(own.run.score),
            "time": own.run and elements.duration(own.run.seconds),
            "needs": ", ".join(own.needs) or None,
            "resources": own.resources,
            "in Prefect": own.prefect_url,
            "note": "kept from an earlier submission" if own.reused else _NOTES.get(own.status),
        }
        for own in stages
    ).dropna(axis="columns", how="all")
    run_table.show(
        rows,
        "stages",
        rows,
        {"in Prefect": st.column_config.LinkColumn(display_text="open")},
        most_rows=16,
    )
    for stage in stages:
        if stage.error and stage.status != "completed":
            elements.problem("A stage did not finish:", f"{stage.name}: {stage.error}")


def _say_what_next(experiment: results.SubmissionResult) -> None:
    if message := _GOING_ON.get(experiment.status):
        elements.suggest(message, experiment.command or "cavvy run FILE  # The experiment's file")
    for stage in experiment.stages:
        if stage.run and stage.status == "waiting":
            run_choice.link_to_feedback(stage.run)


def _graph(experiment: results.SubmissionResult) -> str:
    lines = [
        "digraph {",
        'rankdir=LR; bgcolor="transparent"; nodesep=0.2; ranksep=0.7',
        'node [shape=box style="rounded,filled" penwidth=0 margin="0.25,0.1"]',
        'node [fontname="Helvetica" fontsize=12 fontcolor="white"]',
        f'edge [color="{charts.GREY}" penwidth=1.4 arrowsize=0.8]',
    ]
    numbers = {stage.name: number for number, stage in enumerate(experiment.stages)}
    for number, stage in enumerate(experiment.stages):
        label = f"{_literal(stage.name)}\\n{_literal(stage.job)} · {stage.status}"
        looks = f'label="{label}" fillcolor="{_COLOURS.get(stage.status, _IDLE)}"'
        if stage.run:
            looks += f' href="run?{urlencode({"run": stage.run.name})}" tooltip="Open its run"'
        lines.append(f"{number} [{looks}]")
        lines += [f"{numbers[need]} -> {number}" for need in stage.needs]
    return "\n".join([*lines, "}"])


def _literal(text: str) -> str:
    return text.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")
