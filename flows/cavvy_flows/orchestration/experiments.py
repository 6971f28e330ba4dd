"""An experiment as a Prefect flow, with a task for each stage."""

import sys
from collections.abc import Collection

from prefect import flow, task
from prefect.cache_policies import NO_CACHE

from cavvy import CavvyError, RunError
from cavvy.jobs import Experiment, load_experiment, run_stage, save_experiment
from cavvy_flows.experiment_result import ExperimentResult
from cavvy_flows.orchestration.server import prefect_server


@task(name="stage", task_run_name="{stage}", cache_policy=NO_CACHE, persist_result=False)
def stage_task(experiment_id: str, stage: str, quiet: bool = False) -> str:
    """Bring one stage up to date, and return the name of its run."""
    return run_stage(experiment_id, stage, quiet=quiet).name


@flow(name="experiment", persist_result=False)
def experiment_flow(experiment_id: str, quiet: bool = False) -> None:
    """Run a saved experiment. A stage that fails holds back only those that need it.

    Tasks are called, not submitted: only on the main thread can a job checkpoint at a signal.
    """
    finished: dict[str, str] = {}
    failures = []
    for stage in load_experiment(experiment_id).stages:
        if not finished.keys() >= stage.needs.keys():
            continue
        upstream = [finished[need] for need in stage.needs]
        try:
            finished[stage.name] = stage_task(experiment_id, stage.name, quiet, wait_for=upstream)
        except CavvyError as error:
            failures.append(f"Stage '{stage.name}': {error}")
    if failures:
        raise RunError("\n".join(failures))


def run_experiment(
    experiment: Experiment, *, redo: Collection[str] = (), quiet: bool = False
) -> ExperimentResult:
    """Run what is new, changed or unfinished, and the stages in `redo`.

    A stage that fails does not raise: the result's `status` and `error` say so.
    """
    experiment_id = save_experiment(experiment, redo=redo)
    if not quiet:
        print(f"Starting {experiment.name} as a Prefect flow.", file=sys.stderr)
    named = experiment_flow.with_options(name=experiment.name)
    with prefect_server():
        try:
            named(experiment_id, quiet)
        except RunError as error:
            return ExperimentResult.read(experiment_id, str(error))
    return ExperimentResult.read(experiment_id)
