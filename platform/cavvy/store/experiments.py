"""Experiments as they were submitted, and which run belongs to each stage."""

import uuid
from collections.abc import Callable
from datetime import datetime
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Mapped, Session, mapped_column, relationship

from cavvy.errors import InputError
from cavvy.store import names
from cavvy.store.backends.connections import persistent
from cavvy.store.models import Base, Run, now
from cavvy.store.workspace import Workspace

SHORTAGE = "Not started yet. "
"""How a stage's `error` begins while it only waits for a worker, a node or its turn in a queue."""


class ExperimentRecord(Base):
    """One submission. Those of one `series` take over each other's runs."""

    __tablename__ = "experiments"

    id: Mapped[str] = mapped_column(primary_key=True, default=lambda: uuid.uuid4().hex)
    name: Mapped[str]
    series: Mapped[str]
    folder: Mapped[str]
    created_at: Mapped[datetime] = mapped_column(default=now)
    command: Mapped[str | None]
    """What runs it again, if a command line can."""
    flow_run: Mapped[str | None]
    prefect_ui: Mapped[str | None]
    """The address of Prefect's pages, unless the server was a temporary one."""
    deployment: Mapped[str | None]
    """With one and no `flow_run`, this is the pattern that each firing copies."""
    schedule: Mapped[str | None]
    files: Mapped[dict[str, Any] | None] = mapped_column(sa.JSON(none_as_null=True))
    """For each stage, the digests of the local files that travel with it."""
    stages: Mapped[list["StageRecord"]] = relationship(
        order_by="StageRecord.number", lazy="selectin"
    )

    @property
    def tag(self) -> str:
        """What its runs are tagged with."""
        return f"experiment:{self.name}"


class StageRecord(Base):
    __tablename__ = "stages"
    __table_args__ = (sa.UniqueConstraint("experiment", "name"),)

    number: Mapped[int] = mapped_column(primary_key=True)
    experiment: Mapped[str] = mapped_column(sa.ForeignKey("experiments.id", ondelete="CASCADE"))
    name: Mapped[str]
    job: Mapped[str]
    spec: Mapped[dict[str, Any]]
    redo: Mapped[bool]
    fingerprint: Mapped[str | None] = mapped_column(index=True)
    run_name: Mapped[str | None]
    """Stored before the run is made, so that a kill between the two loses no run."""
    finished: Mapped[bool] = mapped_column(server_default=sa.false())
    """Whether it has had a completed run, which may since have been deleted."""
    error: Mapped[str | None]
    """Why it failed or cannot start, which may be before it has a run."""
    resources: Mapped[str | None]
    """What it asked for, in words."""
    demand: Mapped[dict[str, Any] | None] = mapped_column(sa.JSON(none_as_null=True))
    flow_run: Mapped[str | None]
    """Its latest child flow run, if it went to a worker."""


@persistent
def find(workspace: Workspace, experiment_id: str) -> ExperimentRecord:
    if workspace.exists:
        with workspace.reading() as session:
            if record := session.get(ExperimentRecord, experiment_id):
                return record
    raise InputError(f"There is no experiment '{experiment_id}' in {workspace}.")


@persistent
def note(workspace: Workspace, experiment_id: str, stage: str | None, **fields: Any) -> None:
    """Change fields of a stage, or of the experiment itself."""
    change = sa.update(ExperimentRecord).where(ExperimentRecord.id == experiment_id)
    if stage is not None:
        own = (StageRecord.experiment == experiment_id) & (StageRecord.name == stage)
        change = sa.update(StageRecord).where(own)
    with workspace.writing() as session:
        session.execute(change.values(fields))


@persistent
def copy(workspace: Workspace, pattern_id: str, flow_run: str) -> str:
    """The id of a flow run's own copy of an experiment, which is made if there is none."""
    pattern, own_id = find(workspace, pattern_id), uuid.UUID(flow_run).hex
    shared = ("name", "folder", "files", "prefect_ui", "deployment", "schedule")
    written = ("name", "job", "spec", "redo", "resources", "demand")
    with workspace.writing() as session:
        if session.get(ExperimentRecord, own_id) is None:
            own = ExperimentRecord(**{key: getattr(pattern, key) for key in shared})
            own.id, own.series, own.flow_run = own_id, f"prefect:{flow_run}", flow_run
            own.stages = [
                StageRecord(**{key: getattr(stage, key) for key in written})
                for stage in pattern.stages
            ]
            session.add(own)
    return own_id


@persistent
def claim(
    workspace: Workspace,
    experiment: ExperimentRecord,
    stage: int,
    fingerprint: str,
    stem: str,
    is_current: Callable[[Run], bool],
) -> tuple[str, bool]:
    """Give a stage the name of its run, and say whether that run exists already.

    It is the latest run that this stage had with this fingerprint, unless that one is a dead end
    or not `is_current`. Otherwise it is the name that was reserved for it, or a new one.
    """
    with workspace.writing() as session:
        record = session.get_one(StageRecord, stage)
        earlier = (
            sa.select(StageRecord.run_name)
            .join(ExperimentRecord)
            .where(ExperimentRecord.series == experiment.series)
            .where(StageRecord.name == record.name, StageRecord.fingerprint == fingerprint)
            .order_by(StageRecord.number.desc())
        )
        name = session.scalar(
            earlier.where(StageRecord.number == stage) if record.redo else earlier
        )
        run = session.scalar(sa.select(Run).where(Run.name == name))
        if name is None or (run and not (_can_serve(run, experiment) and is_current(run))):
            reserved = None if record.fingerprint else record.run_name
            name, run = reserved or _free_name(session, stem), None
        record.fingerprint, record.run_name = fingerprint, name
        return name, run is not None


@persistent
def reserve(workspace: Workspace, stage: int, stem: str) -> str:
    """Name the new run of a stage that has no fingerprint yet, since what it reads is not made."""
    with workspace.writing() as session:
        record = session.get_one(StageRecord, stage)
        record.run_name = record.run_name or _free_name(session, stem)
        return record.run_name


def _free_name(session: Session, stem: str) -> str:
    return names.first_free(session, stem, Run.name, StageRecord.run_name)


def _can_serve(run: Run, experiment: ExperimentRecord) -> bool:
    """Somebody else may have taken the name first, and a run with no member left cannot go on."""
    alive = not run.members or any(member.status != "failed" for member in run.members)
    return alive and experiment.tag in run.spec["tags"]
