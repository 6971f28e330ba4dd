"""An experiment as a Prefect flow, with a task for each stage."""

import contextlib
import os
import sys
import time
from collections.abc import Collection
from pathlib import Path
from typing import Any
from urllib.parse import urljoin

import httpx
from prefect import flow
from prefect.client.schemas.objects import State
from prefect.runtime import flow_run
from prefect.settings import get_current_settings
from prefect.states import Cancelled, Completed
from prefect.task_runners import ThreadPoolTaskRunner

from cavvy import InputError, Interrupted, RunError
from cavvy.experiments.demands import Demand
from cavvy.experiments.dispatch import Cluster, Submission
from cavvy.experiments.planning import Experiment
from cavvy.experiments.saved import save_experiment
from cavvy.runs.shielding import shielded
from cavvy.slurm.collecting import require_no_jobs
from cavvy_flows.experiment_file import read_experiment
from cavvy_flows.experiment_result import ExperimentResult
from cavvy_flows.flow_processes import heeded_signals
from cavvy_flows.orchestration import on_ray, reports
from cavvy_flows.orchestration.on_workers import WAITING, OnWorkers, is_cancelled, step_aside
from cavvy_flows.orchestration.places import Here, Place, require_room
from cavvy_flows.orchestration.pools import (
    configured_server,
    flow_name,
    prepare_pool,
    without_passwords,
)
from cavvy_flows.orchestration.progress import Progress
from cavvy_flows.orchestration.server import prefect_server

_THREADS: Any = ThreadPoolTaskRunner(max_workers=10_000)


@flow(name="experiment", task_runner=_THREADS, persist_result=False)
def experiment_flow(
    experiment_id: str, quiet: bool = False, pool: str | None = None, ray: str | None = None
) -> State[Any]:
    """Run a saved experiment on this machine, on a pool's workers, or on a Ray cluster."""
    submission = Submission(experiment_id)
    submission.note(flow_run=flow_run.id)
    if pool:
        return _conduct(OnWorkers(submission, quiet, pool))
    return _conduct(on_ray.OnRay(submission, quiet, ray) if ray else Here(submission, quiet))


@flow(name="experiment", task_runner=_THREADS, persist_result=False)
def deployed_flow(experiment_id: str, pool: str) -> State[Any]:
    """One firing of a deployment. It makes new runs, and a retry of it resumes them."""
    Cluster().expect_database()
    submission = Submission(experiment_id).fire(flow_run.id)
    return _conduct(OnWorkers(submission, False, pool), is_deployed=True)


def _conduct(place: Place, is_deployed: bool = False) -> State[Any]:
    progress, cluster = Progress(place), Cluster()
    cancelled, asked = False, time.monotonic()
    with heeded_signals() as signals:
        try:
            while not (progress.is_over or signals or cancelled):
                progress.start()
                time.sleep(0.05)
                progress.gather()
                if time.monotonic() - asked > cluster.poll_seconds:
                    cancelled, asked = is_cancelled(), time.monotonic()
            if was_stopped := not progress.is_over:
                cancelled = cancelled or is_cancelled()
                place.stop(for_good=cancelled or not is_deployed)
            while progress.running:
                time.sleep(0.05)
                progress.gather()
        finally:
            place.close()
    reports.report_experiment(place.submission.id)
    if was_stopped and is_deployed:
        step_aside(progress.messages("interrupted"))
    if was_stopped and cancelled:
        return Cancelled(message=progress.messages("interrupted") or None)
    if was_stopped:
        raise Interrupted(progress.messages("interrupted") or "Interrupted.", signals[0])
    statuses = {ending.status for ending in progress.endings.values()}
    if statuses - {"completed", "waiting"}:
        raise RunError(progress.messages("failed", "interrupted") or "A stage was stopped.")
    return Completed(name=WAITING) if "waiting" in statuses else Completed()


@shielded()
def run_experiment(
    experiment: Experiment | str | Path,
    *,
    redo: Collection[str] = (),
    quiet: bool = False,
    pool: str | None = None,
    ray: str | None = None,
) -> ExperimentResult:
    """Run what is new, changed or unfinished, and the stages in `redo`.

    Give a file, or what `read_experiment` made of one. Stages run here, or on the workers of a
    `pool`, or on the cluster at the address `ray`. One that fails does not raise: the result's
    `status` and `error` say so.
    """
    if not isinstance(experiment, Experiment):
        experiment = read_experiment(experiment)
    if pool and ray:
        raise InputError("Stages go to a pool or to Ray, not both.")
    require_no_jobs(experiment.name)
    ray = None if pool else ray or os.environ.get("CAVVY_RAY_ADDRESS")
    runner = on_ray.task_runner(ray) if ray else _THREADS
    if pool:
        with configured_server() as client:
            prepare_pool(client, pool)
    elif not ray:
        require_room({stage.name: Demand.of(stage) for stage in experiment.stages})
    experiment_id = save_experiment(experiment, redo=redo, travels=bool(pool or ray))
    Submission(experiment_id).note(prefect_ui=prefect_ui())
    if not quiet:
        print(f"Starting {experiment.name} as a Prefect flow.", file=sys.stderr)
    named = experiment_flow.with_options(name=flow_name(experiment), task_runner=runner)
    with prefect_server():
        state = named(experiment_id, quiet, pool, ray, return_state=True)
    if state.is_cancelled():
        message = "\n".join(filter(None, ["It was cancelled in Prefect.", state.message]))
        return ExperimentResult.read(experiment_id, message, is_cancelled=True)
    try:
        # In a notebook, or under any other event loop, it would return a coroutine and not raise.
        state.result(_sync=True)  # type: ignore[call-overload]
    except RunError as error:
        return ExperimentResult.read(experiment_id, str(error))
    return ExperimentResult.read(experiment_id)


def prefect_ui() -> str | None:
    """Of a server's two interfaces the newer, since only that one leads through its login."""
    settings = get_current_settings()
    if not (settings.api.url and settings.ui_url):
        return None
    folder = None
    with contextlib.suppress(httpx.HTTPError, httpx.InvalidURL, ValueError):  # Cloud has none.
        server = settings.api.url.rstrip("/").removesuffix("/api")
        folder = httpx.get(f"{server}/ui-settings").raise_for_status().json().get("v2_base_url")
    return without_passwords(urljoin(settings.ui_url, folder))
