"""`cavvy worker`: Prefect's process worker, taking only the stages that it has room for."""

import contextlib
import functools
import os
import secrets
import shlex
import socket
import sys
from typing import Any
from uuid import UUID

import anyio
from prefect.client.schemas.objects import FlowRun
from prefect.settings import temporary_settings
from prefect.workers.process import ProcessWorker

from cavvy import InputError
from cavvy.jobs import Cluster, Demand, Grant, Machine, Submission
from cavvy_flows.lifeline import Lifeline
from cavvy_flows.orchestration.on_workers import GRANTED_CORES
from cavvy_flows.orchestration.pools import CPU, EXPERIMENTS, GPU, configured_server, prepare_pool
from cavvy_flows.orchestration.revival import revive


class StageWorker(ProcessWorker):
    """Prefect counts flow runs. This counts their cores, and gives each its own GPUs."""

    def __init__(self, pool: str, name: str, machine: Machine, lifeline: Lifeline) -> None:
        queues = [EXPERIMENTS, GPU if machine.gpus else CPU]
        super().__init__(pool, queues, name, prefetch_seconds=0)
        self._machine, self._lifeline = machine, lifeline
        self.taken: dict[UUID, Grant | None] = {}

    @classmethod
    def __dispatch_key__(cls) -> str:
        """It serves process pools, and does not replace Prefect's class for them."""
        return "cavvy"

    async def _get_scheduled_flow_runs(self) -> list[Any]:
        chosen, is_full = [], False
        for entry in await super()._get_scheduled_flow_runs():
            run, grant = entry.flow_run, None
            demand = await anyio.to_thread.run_sync(_demand, run)
            if run.id in self.taken or self._lifeline.is_cut:
                continue
            if demand is not None:
                if is_full or not demand.fits(self._machine.cores, len(self._machine.gpus)):
                    continue
                # Small stages may not pass a large one, or it would never get its turn.
                if is_full := (grant := self._machine.take(demand)) is None:
                    continue
            variables = {"CUDA_VISIBLE_DEVICES": ",".join(grant.gpus if grant else ())}
            variables[GRANTED_CORES] = str(grant.cores if grant else 1)
            command = shlex.join(self._lifeline.command("prefect.engine"))
            run.job_variables = {"command": command, "env": variables}
            self.taken[run.id] = grant
            chosen.append(entry)
        return chosen

    def _release_limit_slot(self, flow_run_id: UUID) -> None:
        if grant := self.taken.pop(flow_run_id, None):
            self._machine.give_back(grant)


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
        Lifeline() as lifeline,
        cluster.deferred_signals() as signals,
        temporary_settings(set_defaults=polling),
    ):
        print(f"Worker {name} serves the pool '{pool}' with {machine}.", file=sys.stderr)
        worker = StageWorker(pool, name, machine, lifeline)

        async def watch() -> None:
            while True:
                await anyio.to_thread.run_sync(
                    revive, pool, name, worker.taken, abandon_on_cancel=True
                )
                await anyio.sleep(2 * cluster.poll_seconds)

        async def work() -> None:
            async with anyio.create_task_group() as group:
                group.start_soon(lambda: worker.start(with_healthcheck=health, printer=_ignore))
                group.start_soon(watch)
                while not signals:
                    await anyio.sleep(0.1)
                lifeline.cut()
                while worker.taken:
                    await anyio.sleep(0.1)
                group.cancel_scope.cancel()

        anyio.run(work)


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
