"""Which firings of a deployment may start, which one waits, and which are skipped.

Prefect's limit on a deployment keeps more from running. By itself it would let any number wait,
and would give the place of a firing whose worker has stopped to a new one.
"""

import contextlib
from datetime import UTC, datetime
from typing import Any
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas import filters
from prefect.client.schemas.objects import FlowRun, StateType
from prefect.exceptions import ObjectNotFound
from prefect.states import Cancelled

from cavvy_flows.orchestration.pools import UNDER_WAY, flow_runs

_WAITING = 1


def admit(deployment_id: UUID) -> set[UUID]:
    """The new firings that may start now. Of the others the newest waits, and the rest go."""
    with get_client(sync_client=True) as client:
        try:
            limit = client.read_deployment(deployment_id).global_concurrency_limit
        except ObjectNotFound:
            return set()
        firings = _unfinished(client, deployment_id)
        new = [run for run in firings if is_new(run)]
        free = max(0, (limit.limit if limit else 1) - (len(firings) - len(new)))
        kept = free + _WAITING
        _skip(client, new[:-kept], "A newer firing waits instead. To run more, see --concurrency.")
        return {run.id for run in new[-kept:][:free]}


def skip_waiting(client: SyncPrefectClient, deployment_id: UUID, current: str) -> int:
    """Prefect keeps late firings through a new deployment, and they would run the old file."""
    late = [run for run in _unfinished(client, deployment_id) if is_new(run)]
    late = [run for run in late if run.parameters.get("experiment_id") != current]
    _skip(client, late, "The experiment was deployed again before this firing started.")
    return len(late)


def is_new(run: FlowRun) -> bool:
    return run.state_type == StateType.SCHEDULED and not run.run_count


def _unfinished(client: SyncPrefectClient, deployment_id: UUID) -> list[FlowRun]:
    """Oldest first, without those whose time has not come."""
    now: Any = datetime.now(UTC)
    runs = flow_runs(
        client,
        [StateType.SCHEDULED, *UNDER_WAY],
        deployment_id=filters.FlowRunFilterDeploymentId(any_=[deployment_id]),
        expected_start_time=filters.FlowRunFilterExpectedStartTime(before_=now),
    )
    return sorted(runs, key=lambda run: (run.expected_start_time, run.id))


def _skip(client: SyncPrefectClient, runs: list[FlowRun], reason: str) -> None:
    for run in runs:
        with contextlib.suppress(ObjectNotFound):
            client.set_flow_run_state(run.id, Cancelled(name="Skipped", message=reason))
