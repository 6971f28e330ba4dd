"""Starting an experiment's flow run again when its process or its worker has died."""

import logging
from collections.abc import Collection
from uuid import UUID

from prefect import State
from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas import filters
from prefect.client.schemas.objects import FlowRun, StateType
from prefect.states import Cancelled, Crashed, Failed, Scheduled

from cavvy.jobs import Cluster
from cavvy_flows.orchestration.attempts import RETRIES
from cavvy_flows.orchestration.pools import EXPERIMENTS, REVIVED_AS, is_orphan, without_passwords

_REVIVALS = "cavvy.revivals"
_STATES = [StateType.PENDING, StateType.RUNNING, StateType.CANCELLING, StateType.CRASHED]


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
    running = filters.FlowRunFilterStateType(any_=[StateType.RUNNING])
    for run in client.read_flow_runs(
        work_pool_filter=filters.WorkPoolFilter(name=filters.WorkPoolFilterName(any_=[pool])),
        flow_run_filter=filters.FlowRunFilter(state=filters.FlowRunFilterState(type=running)),
    ):
        if run.labels.get("prefect.worker.name") == worker and run.id not in {*before, *taken}:
            client.set_flow_run_state(run.id, Crashed(message="Its process ended."), force=True)


def _dead(client: SyncPrefectClient, pool: str) -> list[FlowRun]:
    runs = client.read_flow_runs(
        work_pool_filter=filters.WorkPoolFilter(name=filters.WorkPoolFilterName(any_=[pool])),
        work_queue_filter=filters.WorkQueueFilter(
            name=filters.WorkQueueFilterName(any_=[EXPERIMENTS])
        ),
        flow_run_filter=filters.FlowRunFilter(
            state=filters.FlowRunFilterState(type=filters.FlowRunFilterStateType(any_=_STATES))
        ),
    )
    workers = Cluster().workers(pool) if runs else []
    return [run for run in runs if run.state_type == StateType.CRASHED or is_orphan(run, workers)]


def _restart(client: SyncPrefectClient, run: FlowRun) -> None:
    count = int(run.labels.get(_REVIVALS, 0)) + 1
    state: State[None] = Scheduled(message="Its process or its worker died.")
    if run.state_type == StateType.CANCELLING:
        state = Cancelled(message="Its worker died.")
    elif count > RETRIES:
        state, count = Failed(message=f"Its process or its worker died {count} times."), 0
    client.update_flow_run_labels(run.id, {_REVIVALS: count, REVIVED_AS: run.run_count + 1})
    client.set_flow_run_state(run.id, state, force=True)
