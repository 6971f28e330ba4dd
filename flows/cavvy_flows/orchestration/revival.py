"""Starting an experiment's flow run again when its process or its worker has died."""

import logging
from collections.abc import Collection
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas.objects import FlowRun, StateType
from prefect.states import Cancelled, Crashed, Failed

from cavvy.experiments.deaths import Deaths
from cavvy.experiments.dispatch import Cluster, Submission
from cavvy_flows.orchestration.pools import (
    EXPERIMENTS,
    UNDER_WAY,
    WORKER,
    flow_runs,
    is_orphan,
    requeue,
    without_passwords,
)

_DEATHS, _PROGRESS = "cavvy.revivals", "cavvy.progress"


def revive(pool: str, worker: str, taken: Collection[UUID]) -> None:
    """Every worker does this. The flow run keeps its id, and so its runs and its children."""
    try:
        with get_client(sync_client=True) as client:
            _report_ended(client, pool, worker, taken)
            if _dead(client, pool):
                with Cluster().in_turn(f"revive {pool}"):
                    for run in _dead(client, pool):
                        _restart(client, run)
    except Exception as error:  # A server may be restarting, and the next look comes soon.
        cause = without_passwords(str(error))
        logging.getLogger("prefect.workers").warning("Could not look for dead flow runs: %s", cause)


def _report_ended(
    client: SyncPrefectClient, pool: str, worker: str, taken: Collection[UUID]
) -> None:
    """A process that ended while Prefect's server was away could not say so."""
    before = set(taken)
    for run in flow_runs(client, [StateType.RUNNING], pool):
        if run.labels.get(WORKER) == worker and run.id not in {*before, *taken}:
            client.set_flow_run_state(run.id, Crashed(message="Its process ended."), force=True)


def _dead(client: SyncPrefectClient, pool: str) -> list[FlowRun]:
    runs = flow_runs(client, UNDER_WAY, pool, EXPERIMENTS)
    workers = Cluster().workers(pool) if runs else []
    return [run for run in runs if run.state_type == StateType.CRASHED or is_orphan(run, workers)]


def _restart(client: SyncPrefectClient, run: FlowRun) -> None:
    if run.state_type == StateType.CANCELLING:
        client.set_flow_run_state(run.id, Cancelled(message="Its worker died."), force=True)
        return
    deaths = Deaths(int(run.labels.get(_DEATHS, 0)), int(run.labels.get(_PROGRESS, 0)))
    deaths.add(Submission.of_firing(str(run.id)).progress())
    count = 0 if deaths.are_too_many else deaths.count  # A person's retry starts afresh.
    client.update_flow_run_labels(run.id, {_DEATHS: count, _PROGRESS: deaths.progress})
    if deaths.are_too_many:
        message = f"Its process or its worker died {deaths.count} times with no progress between."
        client.set_flow_run_state(run.id, Failed(message=message), force=True)
    else:
        requeue(client, run, "Its process or its worker died.")
