"""Stages as child flow runs, each on the queue of the workers that can run it."""

import contextlib
import functools
import os
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, NoReturn
from uuid import UUID

import httpx
from prefect import flow
from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas.objects import FlowRun, State
from prefect.deployments import run_deployment
from prefect.exceptions import Abort, ObjectNotFound
from prefect.runtime import flow_run
from prefect.states import Cancelled, Cancelling, Completed, Crashed, Failed

from cavvy.experiments.demands import Demand, Grant, Machine
from cavvy.experiments.dispatch import Cluster, Enlisted, Submission
from cavvy.experiments.stage_processes import StageOutcome
from cavvy_flows.flow_processes import heeded_signals
from cavvy_flows.orchestration.places import Future, Shortage, Threaded
from cavvy_flows.orchestration.pools import (
    CPU,
    GPU,
    REVIVED_AS,
    is_orphan,
    prepare_pool,
    requeue,
    unreachable,
)

GRANTED_CORES = "_CAVVY_GRANTED_CORES"
WAITING = "Waiting"
"""The name of the completed state of a flow run that needs a person."""


class OnWorkers(Threaded):
    def __init__(self, submission: Submission, quiet: bool, pool: str) -> None:
        super().__init__(submission, quiet)
        self._pool, self._cluster = pool, Cluster()
        self._stopping, self._leaving = threading.Event(), threading.Event()
        with get_client(sync_client=True) as client:
            self._deployment = prepare_pool(client, pool)
            own = client.read_flow_run(UUID(flow_run.id))
        self._revived = own.labels.get(REVIVED_AS) == own.run_count
        """If so, a stage that had failed stays failed. A person's retry tries it again."""

    def start(self, stage: str, among: int | None, upstream: list[Future]) -> Future:
        return self.submit(stage, functools.partial(self._attempt, stage), upstream)

    def stop(self, for_good: bool) -> None:
        """If only this flow run's worker is stopping, the stages go on until it is back."""
        if not for_good:
            self._leaving.set()
        self._stopping.set()

    def close(self) -> None:
        self._leaving.set()
        self._stopping.set()

    def _attempt(self, stage: str, pause: float) -> StageOutcome:
        if self._stopping.wait(pause):
            return StageOutcome("interrupted")
        with get_client(sync_client=True) as client:
            try:
                child = self._child(client, stage)
            except httpx.HTTPError as error:
                return StageOutcome("outage", f"Prefect's server failed: {type(error).__name__}.")
            shortage = Shortage(self.submission, stage)
            while not self._leaving.wait(self._cluster.poll_seconds):
                with unreachable():
                    if ending := self._look(client, child, stage, shortage):
                        return ending
        return StageOutcome("interrupted", "Its own flow run goes on.")

    def _child(self, client: SyncPrefectClient, stage: str) -> UUID:
        """The flow run that the stage has from before this one was restarted, or a new one."""
        before = self.submission.child(stage)
        with contextlib.suppress(ObjectNotFound):
            state = _state(client.read_flow_run(UUID(before))) if before else None
            if before and state and (not state.is_final() or (state.is_failed() and self._revived)):
                return UUID(before)
        child: Any = run_deployment(
            self._deployment,
            parameters={"experiment_id": self.submission.id, "stage": stage},
            flow_run_name=stage,
            work_queue_name=GPU if self.demands[stage].gpus else CPU,
            idempotency_key=f"{self.submission.id}/{stage}/{before}",
            timeout=0,
        )
        self.submission.note(stage, flow_run=str(child.id))
        return UUID(str(child.id))

    def _look(
        self, client: SyncPrefectClient, child: UUID, stage: str, shortage: Shortage
    ) -> StageOutcome | None:
        try:
            run = client.read_flow_run(child)
        except ObjectNotFound:
            return StageOutcome("failed", "Its flow run was deleted.")
        state, workers = _state(run), self._cluster.workers(self._pool)
        if state.is_final():
            return self._ending(state)
        demand = self.demands[stage]
        message = unmet(demand, self._pool, workers) if state.is_scheduled() else None
        if shortage.lasts(message, may_return=any(_serves(own, demand) for own in workers)):
            client.set_flow_run_state(child, Failed(message=message), force=True)
        elif is_orphan(run, workers):
            ended = Cancelled if state.is_cancelling() else Crashed
            client.set_flow_run_state(child, ended(message="Its worker died."), force=True)
        elif self._stopping.is_set() and not (self._leaving.is_set() or state.is_cancelling()):
            client.set_flow_run_state(child, Cancelling())
        return None

    def _ending(self, state: State[Any]) -> StageOutcome:
        if state.is_completed():
            return StageOutcome("waiting" if state.name == WAITING else "completed")
        if self._stopping.is_set():
            return StageOutcome("interrupted", state.message or "")
        if state.is_cancelled():
            return StageOutcome("failed", "Its flow run was cancelled.")
        return StageOutcome("outage" if state.is_crashed() else "failed", state.message or "")


@flow(name="cavvy-stage", persist_result=False)
def stage_flow(experiment_id: str, stage: str) -> State[Any]:
    """One attempt, on the cores and GPUs that `cavvy worker` has set aside for it."""
    Cluster().expect_database()
    submission = Submission(experiment_id)
    demand, machine = submission.demands()[stage], Machine()
    grant = Grant(int(os.environ.get(GRANTED_CORES, machine.cores)), machine.gpus)
    address = None if demand.gpus else os.environ.get("CAVVY_RAY_ADDRESS")
    processes = submission.processes(quiet=False)
    with heeded_signals() as signals, ThreadPoolExecutor(1) as thread:
        if signals:
            step_aside()
        try:
            attempt = thread.submit(processes.run, stage, demand, grant, ray=address)
            while not wait([attempt], timeout=0.1).done:
                if signals:
                    processes.stopping.set()
        finally:
            processes.close()
    ending = attempt.result()
    if ending.status in ("completed", "waiting"):
        return Completed(name=WAITING) if ending.status == "waiting" else Completed()
    if ending.status == "failed":
        return Failed(message=ending.message)
    if ending.status == "interrupted" or is_cancelled():
        step_aside(ending.message)
    return Crashed(message=ending.message)


def step_aside(message: str = "") -> NoReturn:
    """End the process of a flow run that was told to stop.

    Unless it was cancelled, the flow run goes back to its queue, which costs it no retry.
    """
    with unreachable(), get_client(sync_client=True) as client:
        run = client.read_flow_run(UUID(flow_run.id))
        if _state(run).is_cancelling():
            client.set_flow_run_state(run.id, Cancelled(message=message or None), force=True)
        elif _state(run).is_running():
            requeue(client, run, "Its worker was stopped.")
    raise Abort  # For any other ending Prefect would set a state, or log a traceback.


def is_cancelled() -> bool:
    """Whether somebody has cancelled the current flow run in Prefect."""
    with unreachable(), get_client(sync_client=True) as client:
        state = _state(client.read_flow_run(UUID(flow_run.id)))
        return state.is_cancelling() or state.is_cancelled()
    return False


def unmet(demand: Demand, pool: str, workers: Sequence[Enlisted]) -> str | None:
    """What is wrong, if no living worker could ever take this stage."""
    if any(worker.is_alive and _serves(worker, demand) for worker in workers):
        return None
    gpus = " --gpus " + ",".join(map(str, range(demand.gpus))) if demand.gpus else ""
    return (
        f"It asks for {demand}, and no {'GPU' if demand.gpus else 'CPU'} worker in the pool "
        f"'{pool}' has that. Start one, as with: cavvy worker --pool {pool}{gpus}"
    )


def _serves(worker: Enlisted, demand: Demand) -> bool:
    return demand.fits(worker.cores, worker.gpus) and bool(worker.gpus) == bool(demand.gpus)


def _state(run: FlowRun) -> State[Any]:
    assert run.state is not None
    return run.state
