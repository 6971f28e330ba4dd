"""Stages as prefect-ray tasks."""

import functools
import os
import signal
import time
from dataclasses import dataclass, field, replace
from typing import Any

from cavvy import InputError, RunError
from cavvy.experiments.deaths import RETRIES
from cavvy.experiments.demands import Demand, Grant, Machine
from cavvy.experiments.dispatch import Cluster, Submission
from cavvy.experiments.stage_processes import StageOutcome
from cavvy_flows.orchestration.attempts import stage_task
from cavvy_flows.orchestration.places import Future, Place, Shortage


def task_runner(address: str) -> Any:
    try:
        from prefect_ray import RayTaskRunner
    except ImportError:
        raise InputError("Ray needs an extra: pip install 'cavvy[ray]'") from None
    Cluster.ray_nodes(address)  # This joins the cluster, so the runner never starts one.
    return RayTaskRunner(address)


def spreads(demand: Demand) -> bool:
    """Whether its cohorts are actors. If not, its task holds all that it needs on one node."""
    return demand.cohorts > 1 and demand.gpus != 1


class OnRay(Place):
    """The cluster counts as one large machine, so that no more stages start than it can hold."""

    def __init__(self, submission: Submission, quiet: bool, address: str) -> None:
        super().__init__(submission, quiet)
        self._address, self._cluster, self._machine = address, Cluster(), Machine(0, ())
        self._shortages = {stage: Shortage(submission, stage) for stage in self.demands}
        self._started: dict[str, tuple[Grant, Any]] = {}
        self._nodes: list[tuple[int, int]] = []
        self._surveyed = -float("inf")

    def start(self, stage: str, among: int | None, upstream: list[Future]) -> Future | None:
        from prefect_ray.context import remote_options

        demand = self.demands[stage]
        if not self._can_meet(stage, has_started=False):
            return None
        if (grant := self._machine.take(demand, among or 1)) is None:
            return None
        # It must fit every node that could take it, or a retry might wait for one that has died.
        cores = min([grant.cores, *(own[0] for own in self._nodes if own[0] and demand.fits(*own))])
        held = (0, 0) if spreads(demand) else (cores, demand.gpus)
        work = (self.submission, stage, demand, held[0] or grant.cores, self.quiet)
        attempt = functools.partial(_attempt, *work, _Secrets(self._cluster.variables()))
        # Ray runs a task again if its node dies, and Prefect if only the stage's process does.
        with remote_options(num_cpus=held[0], num_gpus=held[1], max_retries=RETRIES, max_calls=1):
            future = stage_task(attempt).submit(self.submission.id, stage)
        self._started[stage] = (grant, future)
        return future

    def has_ended(self, stage: str, future: Any) -> bool:
        import ray

        if not ray.wait([future.wrapped_future], timeout=0)[0]:
            try:
                self._can_meet(stage, has_started=True)
            except RunError:
                ray.cancel(future.wrapped_future, force=True)
                self._machine.give_back(self._started.pop(stage)[0])
                raise
            return False
        self._machine.give_back(self._started.pop(stage)[0])
        return True

    def stop(self, for_good: bool) -> None:
        import ray

        for _, future in self._started.values():
            ray.cancel(future.wrapped_future, recursive=False)

    def close(self) -> None:
        import ray

        for _, future in self._started.values():
            ray.cancel(future.wrapped_future, force=True)

    def _can_meet(self, stage: str, has_started: bool) -> bool:
        """Ray itself would wait for ever. Raises once there has been time for a node to join."""
        if time.monotonic() - self._surveyed > self._cluster.poll_seconds:
            self._nodes, self._surveyed = Cluster.ray_nodes(self._address), time.monotonic()
            cores, gpus = (sum(own) for own in zip((0, 0), *self._nodes, strict=True))
            self._machine.cores, self._machine.gpus = cores, tuple(map(str, range(gpus)))
        demand, whole = self.demands[stage], (self._machine.cores, len(self._machine.gpus))
        if has_started and spreads(demand):  # It goes on with fewer actors.
            demand = replace(demand, cpus=None, gpus=min(demand.gpus, 1))
        fits = any(demand.fits(*own) for own in ([whole] if spreads(demand) else self._nodes))
        where = "in all" if spreads(demand) else "on one node"
        message = f"It asks for {demand} {where}, and the Ray cluster has no room for that."
        if self._shortages[stage].lasts(None if fits else message, has_started):
            raise RunError(message)
        return fits


@dataclass(frozen=True)
class _Secrets:
    variables: dict[str, str] = field(repr=False)


def _attempt(
    submission: Submission,
    stage: str,
    demand: Demand,
    cores: int,
    quiet: bool,
    secrets: _Secrets,
    pause: float,
) -> StageOutcome:
    """In a Ray worker, on any node."""
    import ray

    own_home = {"CAVVY_HOME": home} if (home := os.environ.get("CAVVY_HOME")) else {}
    os.environ.update(secrets.variables | own_home)
    Cluster().expect_database()
    processes = submission.processes(quiet)
    signal.signal(signal.SIGINT, lambda *_: processes.stopping.set())  # That is how Ray cancels.
    if processes.stopping.wait(pause):
        return StageOutcome("interrupted")
    gpus = tuple(os.environ["CUDA_VISIBLE_DEVICES"].split(",")) if ray.get_gpu_ids() else ()
    address = ray.get_runtime_context().gcs_address if spreads(demand) else None
    try:
        return processes.run(stage, demand, Grant(cores, gpus), ray=address)
    finally:
        processes.close()
