"""Results as Prefect artifacts. They are tables, in which a user's text stays text."""

import re
from typing import Any

from prefect.artifacts import create_table_artifact

from cavvy.experiments.saved import load_experiment, stage_results
from cavvy.results import Result
from cavvy_flows.orchestration.pools import unreachable


def report_stage(experiment: str, stage: str, run: Result) -> None:
    rows = [
        {"member": own.index, "seed": own.seed, "status": own.status}
        | {"steps": own.steps, "return": own.score, "reason": own.reason}
        for own in run.reported
    ]
    if rows:
        _report(f"{experiment}-{stage}", rows, f"The members of one stage. Return: {run.score}.")


def report_experiment(experiment_id: str) -> None:
    rows: list[dict[str, Any]] = []
    for stage, run in stage_results(experiment_id).items():
        rows.append({"stage": stage, "run": run and run.name, "status": "not run"})
        if run:
            rows[-1] |= {"status": run.status, "steps": run.steps, "return": run.score.iqm}
            rows[-1] |= {"low": run.score.low, "high": run.score.high}
            rows[-1] |= {"members": run.score.members, "failed": run.score.failed}
    note = "A return is the IQM across members, failed ones included, with its 95% interval."
    _report(load_experiment(experiment_id).name, rows, note)


def _report(name: str, rows: list[dict[str, Any]], description: str) -> None:
    """Under one key, Prefect shows the results of every firing as a history."""
    key = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")
    with unreachable():
        create_table_artifact(rows, key=key or None, description=description)
