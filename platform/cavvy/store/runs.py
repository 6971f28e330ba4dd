"""Finding, making and writing runs."""

import functools
import importlib
import re
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Session

from cavvy.contracts.records.point import Point
from cavvy.errors import InputError
from cavvy.references.parsing import Reference, bare_name
from cavvy.store import datasets, leases, names
from cavvy.store.artifacts import Artifact
from cavvy.store.backends.connections import persistent
from cavvy.store.models import Generation, LeaseRecord, Metric, Run, RunMember, Snapshot, now
from cavvy.store.workspace import Workspace

ASKED: ContextVar[dict[str, str] | None] = ContextVar("asked", default=None)
"""A digest of each option of the job that is starting, before presets and parents add theirs."""


@persistent
def lookup(workspace: Workspace, name: str) -> Run | None:
    """The run with this name or id, with or without `run:` before it."""
    name = bare_name(name, "run")
    if not workspace.exists:
        return None
    with workspace.reading() as session:
        return session.scalar(sa.select(Run).where((Run.name == name) | (Run.id == name)))


def find(workspace: Workspace, name: str) -> Run:
    if run := lookup(workspace, name):
        return run
    raise names.unknown(workspace, "run", name, Run.name)


def find_dataset(workspace: Workspace, reference: str) -> datasets.DatasetRecord:
    """`dataset:NAME`, a bare name, or `run:NAME` for what that run recorded."""
    if Reference.parse(reference).prefix != "run":
        return datasets.find(workspace, reference)
    run = find(workspace, reference)
    if "dataset" not in run.layout:
        raise InputError(f"'{run.name}' is a run of {run.job}, which records no dataset.")
    if found := datasets.lookup(workspace, run.layout["dataset"]):
        return found
    raise InputError(f"The dataset that '{run.name}' recorded is not there any more.")


def require_free(workspace: Workspace, name: str | None) -> None:
    """Refuse, before any work is done, what `RunWriter.create` would."""
    workspace.require_writable()
    if name is not None and workspace.exists:
        with workspace.reading() as session:
            if session.scalar(sa.select(Run.number).where(Run.name == names.normal(name))):
                raise _taken(name)


def status(workspace: Workspace, run: Run) -> str:
    """The stored status, except that a run whose process has died is `interrupted`."""
    has_died = run.status == "running" and not leases.is_alive(workspace, run.holder)
    return "interrupted" if has_died else run.status


@persistent
def last_checkpoint(workspace: Workspace, run: Run) -> int:
    """The number of the newest checkpoint that counts."""
    with workspace.reading() as session:
        return session.get_one(LeaseRecord, run.id).checkpoint


def folder(workspace: Workspace, run: Run) -> Artifact:
    return workspace.artifacts / "runs" / run.id


class RunWriter:
    """The one process that may write a run. Its `workspace` writes under the run's lease."""

    def __init__(self, workspace: Workspace, run: Run) -> None:
        self.workspace, self.run = workspace, run
        self.folder = folder(workspace, run)
        assert workspace.lease
        self.sitting = workspace.lease.sitting

    @classmethod
    @contextmanager
    def create(cls, workspace: Workspace, run: Run, stem: str) -> Iterator["RunWriter"]:
        """Store a new run. Without a name, it gets `stem` and the first free number."""
        run.id, run.layout = uuid.uuid4().hex, run.layout | {"asked": ASKED.get()}
        workspace = replace(workspace, lease=None)
        workspace.require_writable()
        with leases.hold(workspace, run.id) as own:
            try:
                with workspace.writing() as session:
                    if run.name is None:
                        stem = re.sub(r"[^\w.-]+", "-", stem).strip("-")
                        run.name = names.first_free(session, stem, Run.name, numbered=True)
                    session.add(run)
            except sa.exc.IntegrityError:
                raise _taken(run.name) from None
            yield cls(own, run)

    @classmethod
    @contextmanager
    def reopen(cls, workspace: Workspace, name: str) -> Iterator["RunWriter"]:
        run = find(workspace, name)
        try:
            with leases.hold(workspace, run.id) as own:
                yield cls(own, find(workspace, run.id))
        except leases.Held:
            raise InputError(f"The run '{run.name}' is still running elsewhere.") from None

    @persistent
    def write(
        self,
        members: Sequence[dict[str, Any]] = (),
        points: Sequence[Point] = (),
        **fields: Any,
    ) -> None:
        """Change the run's fields and its members' fields, and add metrics, all at once."""
        number = self.run.number
        with self.transaction(**fields) as session:
            if members:
                session.execute(sa.update(RunMember), [own | {"run": number} for own in members])
            if points:
                common = {"run": number, "seconds": fields.get("seconds", self.run.seconds)}
                rows = [point._asdict() | common for point in points]
                session.connection().execute(self._upsert_metrics, rows)

    @persistent
    def add_history(self, member: int, points: Sequence[tuple[str, int, float, float]]) -> None:
        """Add metrics that come with their own times: name, step, value and seconds."""
        common = {"run": self.run.number, "member": member}
        keys = ("name", "step", "value", "seconds")
        rows = [common | dict(zip(keys, point, strict=True)) for point in points]
        if rows:
            with self.transaction() as session:
                session.connection().execute(self._upsert_metrics, rows)

    def go_on(self, **fields: Any) -> None:
        """Mark the run as running again. The times tell a merge which copy came from which."""
        times = [self.run.updated_at.isoformat(), now().isoformat()]
        layout = self.run.layout | {"resumed": [*self.run.layout.get("resumed", ()), times]}
        self.write(status="running", error=None, layout=layout, **fields)

    def last_checkpoint(self) -> int:
        return last_checkpoint(self.workspace, self.run)

    @persistent
    def count_checkpoint(self, number: int, **fields: Any) -> None:
        with self.transaction(**fields) as session:
            session.get_one(LeaseRecord, self.run.id).checkpoint = number

    def copy_history(self, source: Run, steps: dict[int, int]) -> None:
        """Take over another run's metrics and generations, up to each member's step."""
        conditions: list[tuple[Any, Any]] = [
            (Metric, (Metric.member == member) & (Metric.step <= step))
            for member, step in steps.items()
        ]
        with self.transaction() as session:
            for table, where in [*conditions, (Generation, Generation.step <= max(steps.values()))]:
                columns = [own for own in table.__table__.columns if own.name != "run"]
                rows = sa.select(sa.literal(self.run.number), *columns)
                rows = rows.where(table.run == source.number, where)
                names = ["run", *(own.name for own in columns)]
                session.execute(sa.insert(table).from_select(names, rows))

    def discard(self) -> None:
        """Remove the run with all its rows and files."""
        with self.transaction() as session:
            session.connection().execute(sa.delete(Run).where(Run.number == self.run.number))
            session.execute(sa.delete(LeaseRecord).where(LeaseRecord.name == self.run.id))
        self.folder.remove()

    @contextmanager
    def transaction(self, **fields: Any) -> Iterator[Session]:
        """Change the run's fields together with whatever else the block writes."""
        with self.workspace.writing() as session:
            if fields:
                session.execute(sa.update(Run).where(Run.number == self.run.number).values(fields))
            yield session
        for name, value in fields.items():
            setattr(self.run, name, value)

    @functools.cached_property
    def _upsert_metrics(self) -> Any:
        """A cohort that is ahead of the others can be measured again at one step."""
        dialect = importlib.import_module(
            f"sqlalchemy.dialects.{self.workspace.url.get_backend_name()}"
        )
        insert = dialect.insert(Metric)
        key = list(Metric.__table__.primary_key)
        return insert.on_conflict_do_update(
            index_elements=key, set_={"value": insert.excluded.value}
        )

    @persistent
    def latest(self, name: str, member: int) -> float | None:
        """A member's last value of a metric."""
        own = (Metric.run == self.run.number, Metric.name == name, Metric.member == member)
        with self.workspace.reading() as session:
            return session.scalar(
                sa.select(Metric.value).where(*own).order_by(Metric.step.desc()).limit(1)
            )

    def add_members(self, members: Sequence[dict[str, Any]]) -> None:
        with self.workspace.writing() as session:
            session.add_all(RunMember(run=self.run.number, **member) for member in members)

    @persistent
    def drop_members_from(self, index: int) -> None:
        """Forget the members with this index or a higher one, and all that they logged."""
        with self.workspace.writing() as session:
            for column in (RunMember.index, Metric.member, Snapshot.member):
                table = column.class_
                session.execute(
                    sa.delete(table).where(table.run == self.run.number, column >= index)
                )

    @persistent
    def drop_metrics_after(self, steps: dict[int, int]) -> None:
        """Forget what each of these members logged past the given step."""
        later = (Metric.member == sa.bindparam("index")) & (Metric.step > sa.bindparam("last"))
        with self.workspace.writing() as session:
            session.connection().execute(
                sa.delete(Metric).where(Metric.run == self.run.number, later),
                [{"index": index, "last": last} for index, last in steps.items()],
            )

    @persistent
    def means_after(self, step: int, members: Sequence[int]) -> dict[int, dict[str, float]]:
        """Each member's mean of each metric, over the points past `step`."""
        means: dict[int, dict[str, float]] = {member: {} for member in members}
        with self.workspace.reading() as session:
            # Name by name, so that the primary key finds the points without a scan of the run.
            own = Metric.run == self.run.number
            name: str | None = ""
            while name := session.scalar(
                sa.select(sa.func.min(Metric.name)).where(own, Metric.name > name)
            ):
                query = sa.select(Metric.member, sa.func.avg(Metric.value)).group_by(Metric.member)
                chosen = (Metric.name == name, Metric.member.in_(members), Metric.step > step)
                for member, mean in session.execute(query.where(own, *chosen)):
                    means[member][name] = mean
        return means


def _taken(name: str) -> InputError:
    return InputError(
        f"A run named '{name}' already exists. Choose another name, or resume that run.", "name"
    )
