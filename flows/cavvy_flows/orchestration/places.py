"""Where an experiment's stages run. This file has what all places share, and this machine."""

import time
from typing import Any

from prefect.futures import PrefectFuture

from cavvy import InputError
from cavvy.experiments.demands import Demand, Grant, Machine
from cavvy.experiments.dispatch import Cluster, Submission
from cavvy.experiments.stage_processes import StageOutcome
from cavvy_flows.orchestration.attempts import stage_task, warn

Future = PrefectFuture[StageOutcome]
_LEASES_FOR_A_RETURN = 10


class Place:
    def __init__(self, submission: Submission, quiet: bool) -> None:
        self.submission, self.quiet = submission, quiet
        self.demands = submission.demands()

    def start(self, stage: str, among: int | None, upstream: list[Future]) -> Future | None:
        """Submit a stage, unless it has to wait. It is one `among` so many, or the only one."""
        raise NotImplementedError

    def has_ended(self, stage: str, future: Future) -> bool:
        raise NotImplementedError

    def stop(self, for_good: bool) -> None:
        """Have every stage write a checkpoint and stop."""
        raise NotImplementedError

    def close(self) -> None:
        """End at once whatever is left."""


class Threaded(Place):
    """Each stage's task is a thread here, which watches work that is done in another process."""

    def submit(self, stage: str, attempt: Any, upstream: list[Future]) -> Future:
        watching: Any = stage_task(attempt)
        future: Future = watching.submit(self.submission.id, stage, wait_for=upstream)
        return future

    def has_ended(self, stage: str, future: Any) -> bool:
        return bool(future.wrapped_future.done())


class Here(Threaded):
    def __init__(self, submission: Submission, quiet: bool) -> None:
        super().__init__(submission, quiet)
        self._machine, self._processes = Machine(), submission.processes(quiet)
        self._grants: dict[str, Grant] = {}

    def start(self, stage: str, among: int | None, upstream: list[Future]) -> Future | None:
        demand = self.demands[stage]
        if (grant := self._machine.take(demand, among)) is None:
            return None

        def attempt(pause: float) -> StageOutcome:
            if self._processes.stopping.wait(pause):
                return StageOutcome("interrupted")
            return self._processes.run(stage, demand, grant, alone=among is None)

        future = self.submit(stage, attempt, upstream)
        self._grants[stage] = grant
        return future

    def has_ended(self, stage: str, future: Future) -> bool:
        if has_ended := super().has_ended(stage, future):
            self._machine.give_back(self._grants.pop(stage))
        return has_ended

    def stop(self, for_good: bool) -> None:
        self._processes.stopping.set()

    def close(self) -> None:
        self._processes.close()


def require_room(demands: dict[str, Demand]) -> None:
    machine = Machine()
    for stage, demand in demands.items():
        if not demand.fits(machine.cores, len(machine.gpus)):
            raise InputError(
                f"The stage '{stage}' asks for {demand}, but this machine has {machine}. "
                "Lower its resources, or run it elsewhere with --slurm, --pool or --ray."
            )


class Shortage:
    """A stage's request that nothing can meet for now. It is said at once, and fails in time."""

    def __init__(self, submission: Submission, stage: str) -> None:
        self._submission, self._stage = submission, stage
        self._since: float | None = None

    def lasts(self, message: str | None, may_return: bool = False) -> bool:
        """Whether it is time to give up. Without a `message` there is no shortage."""
        if (message is None) != (self._since is None):
            self._since = time.monotonic() if message else None
            self._submission.note_shortage(self._stage, message)
            if message:
                warn(f"Stage '{self._stage}' cannot start yet. {message}")
        patience = Cluster().lease_seconds * (_LEASES_FOR_A_RETURN if may_return else 1)
        return self._since is not None and time.monotonic() - self._since > patience
