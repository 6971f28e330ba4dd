"""What the orchestration of stages keeps in the store: its notes, and which workers are alive."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from uuid import UUID

import sqlalchemy as sa

from cavvy.engine.processes import actors
from cavvy.errors import CavvyError
from cavvy.experiments.demands import Demand, Machine
from cavvy.experiments.saved import skip_stage, stage_result
from cavvy.experiments.stage_processes import StageProcesses
from cavvy.results import Result
from cavvy.store import experiments, leases
from cavvy.store.backends import postgres
from cavvy.store.datasets import EpisodeRecord
from cavvy.store.models import Run, RunMember
from cavvy.store.workspace import Workspace


@dataclass(frozen=True)
class Submission:
    """A saved experiment, as those who run its stages see it."""

    id: str

    @classmethod
    def of_firing(cls, flow_run: str) -> "Submission":
        """What `fire` makes for a flow run, if it has come so far."""
        return cls(UUID(flow_run).hex)

    def progress(self, stage: str | None = None) -> int:
        """A number that grows with the work of one stage, or of all. 0 if it cannot be read."""
        record, workspace = experiments.StageRecord, Workspace.current()
        names = sa.select(record.run_name).where(record.experiment == self.id)
        is_own = Run.name.in_(names.where(record.name == stage) if stage else names)
        queries = [
            sa.select(sa.func.count()).where(is_own, Run.status == "completed"),
            sa.select(sa.func.sum(RunMember.steps)).where(is_own, RunMember.run == Run.number),
            sa.select(sa.func.count()).where(is_own, EpisodeRecord.run == Run.id),
        ]
        with (
            contextlib.suppress(CavvyError, sa.exc.SQLAlchemyError),
            workspace.reading() as session,
        ):
            return sum(int(session.scalar(query) or 0) for query in queries)
        return 0

    def demands(self) -> dict[str, Demand]:
        stages = experiments.find(Workspace.current(), self.id).stages
        return {own.name: Demand(**own.demand or {}) for own in stages}

    def child(self, stage: str) -> str | None:
        """The stage's latest flow run on a worker."""
        return self._stage(stage).flow_run

    def result(self, stage: str) -> Result | None:
        """None if the stage has not got as far as making its run."""
        return stage_result(self._stage(stage))

    def note(self, stage: str | None = None, **fields: Any) -> None:
        experiments.note(Workspace.current(), self.id, stage, **fields)

    def note_shortage(self, stage: str, message: str | None) -> None:
        """Say why a stage cannot start yet, or that it now can."""
        self.note(stage, error=message and experiments.SHORTAGE + message)

    def fire(self, flow_run: str) -> "Submission":
        """A copy that shares no runs with any other. The same flow run gets the same copy."""
        return Submission(experiments.copy(Workspace.current(), self.id, flow_run))

    def skip(self, stage: str, quiet: bool) -> bool:
        return skip_stage(self.id, stage, quiet)

    def processes(self, quiet: bool) -> StageProcesses:
        return StageProcesses(self.id, quiet)

    def _stage(self, name: str) -> experiments.StageRecord:
        stages = experiments.find(Workspace.current(), self.id).stages
        return next(own for own in stages if own.name == name)


@dataclass(frozen=True)
class Enlisted:
    """A worker, now or in the past."""

    name: str
    cores: int
    gpus: int
    is_alive: bool


class Cluster:
    """The machines that share the current workspace."""

    ray_nodes = staticmethod(actors.nodes)

    def __init__(self) -> None:
        self._workspace = Workspace.current()
        self.lease_seconds = leases.lease_seconds()
        self.poll_seconds = min(5.0, self.lease_seconds / 12)

    def expect_database(self) -> None:
        """Wait for it if it does not answer. For a process that another has started."""
        postgres.expect(self._workspace.url)

    def variables(self) -> dict[str, str]:
        """What leads a process in another folder to this workspace. They hold passwords."""
        own = self._workspace
        return actors.storage_variables() | {
            "CAVVY_HOME": str(own.home),
            "CAVVY_DATABASE_URL": own.url.render_as_string(hide_password=False),
            "CAVVY_ARTIFACTS": own.artifacts.root,
            "CAVVY_LEASE_SECONDS": str(self.lease_seconds),
        }

    @contextlib.contextmanager
    def enlist(self, pool: str, name: str, machine: Machine) -> Iterator[None]:
        """Count as a living worker until the block ends."""
        self._workspace.artifacts.require_reachable()
        with leases.hold(
            self._workspace, f"worker/{pool}/{machine.cores}/{len(machine.gpus)}/{name}"
        ):
            yield

    def workers(self, pool: str) -> list[Enlisted]:
        found = leases.survey(self._workspace, f"worker/{pool}/")
        parts: list[Any] = [(*name.split("/")[2:], is_alive) for name, is_alive in found.items()]
        return [Enlisted(name, int(cores), int(gpus), alive) for cores, gpus, name, alive in parts]

    def in_turn(self, task: str) -> contextlib.AbstractContextManager[None]:
        """Let one process at a time do something."""
        return leases.in_turn(self._workspace, f"task:{task}", lambda: None)
