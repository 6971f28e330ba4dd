"""A work pool as Cavvy lays it out, and the flow runs in it."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any
from uuid import UUID

import httpx
from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas import filters
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.client.schemas.objects import FlowRun, StateType
from prefect.client.schemas.sorting import FlowRunSort
from prefect.exceptions import ObjectAlreadyExists
from prefect.settings import get_current_settings
from prefect.states import Scheduled
from prefect.workers.process import ProcessWorker

from cavvy import InputError
from cavvy.experiments.dispatch import Enlisted
from cavvy.experiments.planning import Experiment

EXPERIMENTS, CPU, GPU = "experiments", "cpu", "gpu"
"""The queues. An experiment's own flow run only waits, so it takes no core."""
REVIVED_AS = "cavvy.revived-as"
"""A label with the count of the attempt that a worker, and no person, asked for."""
WORKER = "prefect.worker.name"
"""The label with the worker that took a flow run last."""
UNDER_WAY = [StateType.PENDING, StateType.RUNNING, StateType.CANCELLING, StateType.CRASHED]
"""The states of a firing that has begun and not ended. One that has crashed is started again."""
_LABELLING_SECONDS = 120


@contextlib.contextmanager
def configured_server() -> Iterator[SyncPrefectClient]:
    """Workers and schedules need a server that outlasts the command."""
    url = get_current_settings().api.url
    if not url:
        raise InputError(
            "This needs a Prefect server. Start one with `DO_NOT_TRACK=1 "
            "PREFECT_SERVER_ANALYTICS_ENABLED=false prefect server start`, and set "
            "PREFECT_API_URL to its address, such as http://127.0.0.1:4200/api."
        )
    with get_client(sync_client=True) as client:
        if error := client.api_healthcheck():
            cause = without_passwords(f"{url}: {error}")
            raise InputError(f"Could not reach the Prefect server at {cause}")
        yield client


def without_passwords(text: str) -> str:
    return re.sub(r"://[^/\s]*@", "://", text)


def flow_name(experiment: Experiment) -> str:
    """Prefect refuses these characters."""
    return re.sub(r"[/%&<>]", "_", experiment.name)


def prepare_pool(client: SyncPrefectClient, pool: str) -> UUID:
    """Make what is missing of the pool, and return the id of the deployment that runs stages."""
    if not re.fullmatch(r"\w[\w.-]*", pool):
        raise InputError(f"A pool's name takes letters, digits, ., - and _, not '{pool}'.")
    template = ProcessWorker.get_default_base_job_template()
    with contextlib.suppress(ObjectAlreadyExists):
        client.create_work_pool(
            WorkPoolCreate(name=pool, type="process", base_job_template=template)
        )
    if (kind := client.read_work_pool(pool).type) != "process":
        raise InputError(f"The work pool '{pool}' is of the type {kind}. Name another with --pool.")
    for queue in (EXPERIMENTS, GPU, CPU):
        with contextlib.suppress(ObjectAlreadyExists):
            client.create_work_queue(queue, work_pool_name=pool)
    return client.create_deployment(
        client.create_flow_from_name("cavvy-stage"),
        name=pool,
        description="One stage of an experiment. The experiment's flow run starts it.",
        entrypoint=f"{__package__}.on_workers.stage_flow",
        work_pool_name=pool,
        work_queue_name=CPU,
    )


def flow_runs(
    client: SyncPrefectClient,
    states: list[StateType],
    pool: str | None = None,
    queue: str | None = None,
    **conditions: Any,
) -> list[FlowRun]:
    """All that match, page by page. `conditions` are the fields of a `FlowRunFilter`."""
    state = filters.FlowRunFilterState(type=filters.FlowRunFilterStateType(any_=states))
    query: dict[str, Any] = {"flow_run_filter": filters.FlowRunFilter(state=state, **conditions)}
    if pool:
        pools = filters.WorkPoolFilterName(any_=[pool])
        query["work_pool_filter"] = filters.WorkPoolFilter(name=pools)
    if queue:
        queues = filters.WorkQueueFilterName(any_=[queue])
        query["work_queue_filter"] = filters.WorkQueueFilter(name=queues)
    found: list[FlowRun] = []
    while page := client.read_flow_runs(**query, sort=FlowRunSort.ID_DESC, offset=len(found)):
        found += page
    return list({run.id: run for run in found}.values())  # A new one may have shifted the pages.


def requeue(client: SyncPrefectClient, run: FlowRun, reason: str) -> None:
    """Put a flow run back where it was in its queue."""
    client.update_flow_run_labels(run.id, {REVIVED_AS: run.run_count + 1})
    due = run.expected_start_time
    client.set_flow_run_state(
        run.id, Scheduled(name="Requeued", scheduled_time=due, message=reason), force=True
    )


def is_orphan(run: FlowRun, workers: Sequence[Enlisted]) -> bool:
    """Prefect would show it as running for ever. Read `workers` after the flow run."""
    state, label = run.state, run.labels.get(WORKER)
    if state is None or state.is_final() or state.is_scheduled() or state.is_paused():
        return False
    has_died = any(worker.name == label and not worker.is_alive for worker in workers)
    if not state.is_pending():
        return has_died
    # A worker puts its label on a flow run only after it has taken it, and a busy one is slow.
    age = (datetime.now(UTC) - state.timestamp).total_seconds()
    return (has_died or not label) and age > _LABELLING_SECONDS


def unreachable() -> contextlib.AbstractContextManager[None]:
    """For a poll, which can wait for the next if Prefect's server is restarting."""
    return contextlib.suppress(httpx.HTTPError)
