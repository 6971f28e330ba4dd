"""An experiment on Slurm: submitting its stages, and following them. Prefect has no part in it."""

import shlex
import signal
import time
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from cavvy import Interrupted, results
from cavvy.experiments.dispatch import Cluster
from cavvy.experiments.planning import Experiment
from cavvy.results.submissions import StageResult
from cavvy.runs.reporter import Reporter
from cavvy.runs.shielding import shielded
from cavvy.slurm.collecting import collect
from cavvy.slurm.folders import JobFolder
from cavvy.slurm.submitting import submit
from cavvy.store.experiments import SHORTAGE
from cavvy_flows.experiment_file import read_experiment
from cavvy_flows.experiment_result import ExperimentResult


@shielded()
def run_on_slurm(
    experiment: Experiment | str | Path,
    *,
    redo: Collection[str] = (),
    quiet: bool = False,
    detach: bool = False,
) -> ExperimentResult:
    """Like `run_experiment`, with a Slurm job for each stage. It picks up those that exist.

    With `detach`, it returns once they are submitted. Whenever it ends, the jobs go on.
    """
    if not isinstance(experiment, Experiment):
        experiment = read_experiment(experiment)
    reporter = Reporter(quiet)
    experiment_id, jobs = submit(experiment, redo, reporter)
    going_on = (
        "The jobs go on. Run the file again to follow them, or stop them with: "
        f"cavvy cancel {shlex.quote(experiment.name)}"
    )
    if detach and jobs:
        reporter.say(going_on)
    try:
        if not detach:
            _follow(experiment_id, jobs, reporter)
    except KeyboardInterrupt as stop:
        raise Interrupted(going_on, getattr(stop, "signal", signal.SIGINT)) from None
    return _result(experiment_id, {stage: own.ticket.id for stage, own in jobs.items() if detach})


def _follow(experiment_id: str, jobs: dict[str, JobFolder], reporter: Reporter) -> None:
    shown: dict[str, str] = {}
    while any(job.is_open for job in jobs.values()):
        time.sleep(Cluster().poll_seconds)
        collect()
        for stage in results.experiment(experiment_id).stages:
            state = _state(stage, jobs[stage.name]) if stage.name in jobs else None
            if state and state != shown.get(stage.name):
                shown[stage.name] = state
                reporter.say(f"{stage.name}: {state}")


def _state(stage: StageResult, job: JobFolder) -> str | None:
    """None while the job is starting or stopping."""
    if not job.is_open:
        return stage.status if stage.run or stage.error else "not run"
    if stage.error and stage.error.startswith(SHORTAGE):
        return stage.error.removeprefix(SHORTAGE)
    if stage.run and stage.status == "running":
        tenths = int((stage.run.progress or 0) * 10)
        return f"running, {tenths}0% done" if tenths else "running"
    return None


def _result(experiment_id: str, jobs: dict[str, str]) -> ExperimentResult:
    stages = {own.name: own for own in results.experiment(experiment_id).stages}
    failed, cancelled = [], []
    for name, own in stages.items():
        could_run = all(stages[need].status == "completed" for need in own.needs)
        if name in jobs:
            continue
        if own.status == "failed":
            failed.append(f"Stage '{name}': {own.error}")
        elif own.status in ("pending", "interrupted") and could_run:
            cancelled.append(f"Stage '{name}': Its Slurm job was cancelled.")
    error = "\n".join([*failed, *cancelled]) or None
    is_cancelled = bool(cancelled and not failed)
    return replace(ExperimentResult.read(experiment_id, error, is_cancelled), jobs=jobs)
