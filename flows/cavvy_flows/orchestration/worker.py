"""`cavvy worker`: Prefect's process worker, taking only the flow runs that it has room for."""

import contextlib
import functools
import os
import secrets
import shlex
import socket
import sys
import time
from datetime import UTC, datetime
from typing import Any
from uuid import UUID

import anyio
from anyio.abc import TaskGroup
from prefect.client.schemas.objects import FlowRun, State
from prefect.client.schemas.responses import SetStateStatus
from prefect.exceptions import ObjectNotFound
from prefect.settings import temporary_settings
from prefect.states import Cancelled, Crashed, Pending
from prefect.workers.process import ProcessJobConfiguration, ProcessWorker

from cavvy import InputError
from cavvy.experiments.demands import Demand, Grant, Machine
from cavvy.experiments.dispatch import Cluster, Submission
from cavvy.runs.signals import deferred_signals
from cavvy_flows.flow_processes import flow_command
from cavvy_flows.orchestration import firings
from cavvy_flows.orchestration.on_workers import GRANTED_CORES
from cavvy_flows.orchestration.pools import (
    CPU,
    EXPERIMENTS,
    GPU,
    WORKER,
    configured_server,
    prepare_pool,
    unreachable,
    without_passwords,
)
from cavvy_flows.orchestration.revival import revive

_MISSED_POLLS = 30


class StageWorker(ProcessWorker):
    """Prefect counts flow runs. This counts their cores, and gives each its own GPUs."""

    def __init__(
        self, pool: str, name: str, machine: Machine, command: list[str], tasks: TaskGroup
    ) -> None:
        self._pool, self._queues = pool, [EXPERIMENTS, GPU if machine.gpus else CPU]
        super().__init__(pool, self._queues, name)
        self._machine, self._command, self._tasks = machine, shlex.join(command), tasks
        self._polled = time.monotonic()
        self.taken: set[UUID] = set()
        self.is_stopping = False

    @classmethod
    def __dispatch_key__(cls) -> str:
        """It serves process pools, and does not replace Prefect's class for them."""
        return "cavvy"

    def is_worker_still_polling(self, query_interval_seconds: float) -> bool:
        return time.monotonic() - self._polled < _MISSED_POLLS * query_interval_seconds

    async def get_and_submit_flow_runs(self) -> list[FlowRun]:
        chosen, is_full = [], False
        for run in await self._due():
            demand, grant = await anyio.to_thread.run_sync(_demand, run), None
            if run.id in self.taken or self.is_stopping:
                continue
            if demand is not None:
                if is_full or not demand.fits(self._machine.cores, len(self._machine.gpus)):
                    continue
                # Small stages may not pass a large one, or it would never get its turn.
                if is_full := (grant := self._machine.take(demand)) is None:
                    continue
            self.taken.add(run.id)
            self._tasks.start_soon(self._see_through, run, grant)
            chosen.append(run)
        self._polled = time.monotonic()
        return chosen

    async def _due(self) -> list[FlowRun]:
        """Without the firings that have to wait."""
        try:
            entries = await self.client.get_scheduled_flow_runs_for_work_pool(
                self._pool, self._queues, scheduled_before=datetime.now(UTC)
            )
        except ObjectNotFound:  # The next heartbeat makes the pool again.
            return []
        due = [entry.flow_run for entry in entries]
        new = {run.id: run.deployment_id for run in due if _is_new_firing(run)}
        held = set(new)
        for deployment_id in set(filter(None, new.values())):
            held -= await anyio.to_thread.run_sync(
                firings.admit, deployment_id, abandon_on_cancel=True
            )
        return [run for run in due if run.id not in held]

    async def _see_through(self, run: FlowRun, grant: Grant | None) -> None:
        try:
            await self._execute(run, grant)
        except Exception as error:  # It stays in its queue, or `revive` finds that it has ended.
            cause = without_passwords(f"{type(error).__name__}: {error}")
            self.get_flow_run_logger(run).warning("Could not run '%s': %s", run.name, cause)
        finally:
            self.taken.remove(run.id)
            if grant:
                self._machine.give_back(grant)

    async def _execute(self, run: FlowRun, grant: Grant | None) -> None:
        variables = {"CUDA_VISIBLE_DEVICES": ",".join(grant.gpus if grant else ())}
        variables[GRANTED_CORES] = str(grant.cores if grant else 1)
        run.job_variables = {"command": self._command, "env": variables}
        try:
            configuration = await ProcessJobConfiguration.resolve_for_flow_run(
                run, client=self.client, work_pool=self.work_pool, worker_name=self.name
            )
        except ObjectNotFound:
            gone: State[Any] = Cancelled(message="Its deployment was deleted.")
            await self.client.set_flow_run_state(run.id, gone)
            return
        pending: State[Any] = Pending()
        answer = await self.client.set_flow_run_state(run.id, pending)
        if answer.status != SetStateStatus.ACCEPT:  # Another worker has it, or it has to wait.
            return
        try:
            await self.client.update_flow_run_labels(run.id, {WORKER: self.name})
            async with anyio.create_task_group() as group:
                pid = await group.start(functools.partial(self.run, run, configuration))
                with unreachable():  # Without it, Prefect would cancel the run but not its process.
                    await self.client.update_flow_run(run.id, infrastructure_pid=str(pid))
        except Exception:
            crashed: State[Any] = Crashed(
                message="Its worker could not start or follow its process."
            )
            await self.client.set_flow_run_state(run.id, crashed)
            raise


def serve(pool: str, machine: Machine, health: bool = False) -> None:
    """Work until a signal. Then each stage writes a checkpoint, and goes back to its queue."""
    cluster, name = Cluster(), f"{socket.gethostname()}-{secrets.token_hex(3)}"
    with configured_server() as client:
        prepare_pool(client, pool)
    os.environ.update(cluster.variables())  # A flow run starts in a folder of its own.
    os.environ.setdefault("PREFECT_CLIENT_RETRY_EXTRA_CODES", "500")  # Its database may restart.
    polling: Any = {"worker.query_seconds": cluster.poll_seconds}
    with (
        cluster.enlist(pool, name, machine),
        flow_command() as (command, working),
        deferred_signals() as signals,
        temporary_settings(set_defaults=polling),
    ):
        print(f"Worker {name} serves the pool '{pool}' with {machine}.", file=sys.stderr)

        async def watch(worker: StageWorker) -> None:
            while True:
                await anyio.to_thread.run_sync(
                    revive, pool, name, worker.taken, abandon_on_cancel=True
                )
                await anyio.sleep(2 * cluster.poll_seconds)

        async def work() -> None:
            async with anyio.create_task_group() as group:
                worker = StageWorker(pool, name, machine, command, group)
                group.start_soon(lambda: worker.start(with_healthcheck=health, printer=_ignore))
                group.start_soon(watch, worker)
                while not signals:
                    await anyio.sleep(0.1)
                worker.is_stopping = True
                working.close()
                while worker.taken:
                    await anyio.sleep(0.1)
                group.cancel_scope.cancel()

        anyio.run(work)


def _is_new_firing(run: FlowRun) -> bool:
    return run.work_queue_name == EXPERIMENTS and bool(run.deployment_id) and firings.is_new(run)


def _demand(run: FlowRun) -> Demand | None:
    """None for an experiment's own flow run, and for one that will fail and say why."""
    if run.work_queue_name != EXPERIMENTS:
        with contextlib.suppress(InputError, KeyError):
            return _demands(run.parameters["experiment_id"])[run.parameters["stage"]]
    return None


@functools.lru_cache(maxsize=256)
def _demands(experiment_id: str) -> dict[str, Demand]:
    return Submission(experiment_id).demands()


def _ignore(*_: Any) -> None:
    pass
