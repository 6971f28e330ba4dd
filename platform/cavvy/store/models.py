"""The tables. A change here needs a migration in `migrations/versions`."""

from datetime import UTC, datetime
from typing import Any, ClassVar

from sqlalchemy import (
    JSON,
    BigInteger,
    ColumnElement,
    DateTime,
    Double,
    ForeignKey,
    MetaData,
    Text,
    TypeDecorator,
    select,
)
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.orm import DeclarativeBase, Mapped, column_property, mapped_column, relationship
from sqlalchemy.sql.functions import FunctionElement


def now() -> datetime:
    """The time in UTC, without a zone because SQLite would drop it."""
    return datetime.now(UTC).replace(tzinfo=None)


class Clock(FunctionElement[float]):
    """The database's time in seconds, on which all machines agree."""

    type = Double()
    inherit_cache = True


class Uptime(FunctionElement[float]):
    """Seconds since the database's server started."""

    type = Double()
    inherit_cache = True


_EPOCH = "CAST(extract(epoch FROM {}) AS double precision)"
compiles(Clock)(lambda *_, **__: "((julianday('now') - 2440587.5) * 86400)")
compiles(Clock, "postgresql")(lambda *_, **__: _EPOCH.format("clock_timestamp()"))
compiles(Uptime)(lambda *_, **__: "9e99")
compiles(Uptime, "postgresql")(
    lambda *_, **__: _EPOCH.format("clock_timestamp() - pg_postmaster_start_time()")
)


class AnyText(TypeDecorator[str]):
    """PostgreSQL refuses a NUL, which an environment's error message may well hold."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Any) -> str | None:
        return value.replace("\0", "\ufffd") if isinstance(value, str) else value


class Base(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "pk": "pk_%(table_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "uq": "uq_%(table_name)s_%(column_0_name)s",
            "ix": "ix_%(table_name)s_%(column_0_name)s",
        }
    )
    type_annotation_map: ClassVar[dict[Any, Any]] = {
        str: AnyText,
        float: Double,
        datetime: DateTime,
        dict[str, Any]: JSON,
        list[Any]: JSON,
    }


def _of_run() -> Any:
    return mapped_column(ForeignKey("runs.number", ondelete="CASCADE"), primary_key=True)


class LeaseRecord(Base):
    """Named by a run's id, or for a worker. It has no `holder` once it has been given back."""

    __tablename__ = "leases"

    name: Mapped[str] = mapped_column(primary_key=True)
    sitting: Mapped[int]
    holder: Mapped[str | None]
    renewed: Mapped[float]
    seconds: Mapped[float]
    checkpoint: Mapped[int] = mapped_column(BigInteger)
    """The run's last checkpoint that was finished under the lease."""


def is_live() -> ColumnElement[bool]:
    """Nobody could renew while the server was down, so after a restart all get their time again."""
    seconds = LeaseRecord.seconds
    in_time = (Clock() - LeaseRecord.renewed < seconds) | (Uptime() < seconds)
    return LeaseRecord.holder.is_not(None) & in_time


class Run(Base):
    """`id` names a run for ever. `number` is a short key for the rows that belong to it."""

    __tablename__ = "runs"

    number: Mapped[int] = mapped_column(primary_key=True)
    id: Mapped[str] = mapped_column(unique=True)
    name: Mapped[str] = mapped_column(unique=True)
    job: Mapped[str]
    status: Mapped[str]
    error: Mapped[str | None]
    agent: Mapped[str]
    env: Mapped[str]
    spec: Mapped[dict[str, Any]]
    spaces: Mapped[dict[str, Any]]
    layout: Mapped[dict[str, Any]]
    """The cohorts and their thread count. Rounding depends on them, so they never change."""
    provenance: Mapped[dict[str, Any]]
    outcome: Mapped[dict[str, Any]] = mapped_column(default=dict)
    """What a search found. `reported` lists the members whose scores are the run's, if not all."""
    seconds: Mapped[float] = mapped_column(default=0.0)
    created_at: Mapped[datetime] = mapped_column(default=now)
    updated_at: Mapped[datetime] = mapped_column(default=now, onupdate=now)
    members: Mapped[list["RunMember"]] = relationship(order_by="RunMember.index", lazy="selectin")
    holder: Mapped[str | None] = column_property(
        select(LeaseRecord.holder).where(LeaseRecord.name == id, is_live()).scalar_subquery(),
        expire_on_flush=False,
    )
    """Who held the run's lease when it was read."""


class RunMember(Base):
    __tablename__ = "members"

    run: Mapped[int] = _of_run()
    index: Mapped[int] = mapped_column(primary_key=True)
    seed: Mapped[int] = mapped_column(BigInteger)
    group: Mapped[int | None]
    status: Mapped[str]
    reason: Mapped[str | None]
    steps: Mapped[int] = mapped_column(BigInteger)
    episodes: Mapped[int] = mapped_column(BigInteger)
    settings: Mapped[dict[str, Any]]
    score: Mapped[dict[str, Any] | None] = mapped_column(JSON(none_as_null=True))
    """The held-out evaluation of the final policy."""
    weights_sha256: Mapped[str | None]


class Metric(Base):
    __tablename__ = "metrics"
    __table_args__ = ({"sqlite_with_rowid": False},)

    run: Mapped[int] = _of_run()
    name: Mapped[str] = mapped_column(primary_key=True)
    member: Mapped[int] = mapped_column(primary_key=True)
    step: Mapped[int] = mapped_column(BigInteger, primary_key=True)
    value: Mapped[float]
    seconds: Mapped[float]


class Snapshot(Base):
    """A member's policy at one step. `score` is on the episodes for choosing, if it was played.

    Higher is better, so an objective whose minimum is sought is stored with the other sign.
    """

    __tablename__ = "snapshots"

    run: Mapped[int] = _of_run()
    member: Mapped[int] = mapped_column(primary_key=True)
    step: Mapped[int] = mapped_column(BigInteger, primary_key=True)
    score: Mapped[float | None]
    weights_sha256: Mapped[str]
    sitting: Mapped[int] = mapped_column(server_default="0")
    """That of its writer's lease. It is in the file's name, so no two writers share a file."""


class Generation(Base):
    """What one generation of PBT found, and whom it then replaced."""

    __tablename__ = "generations"

    run: Mapped[int] = _of_run()
    number: Mapped[int] = mapped_column(primary_key=True)
    step: Mapped[int] = mapped_column(BigInteger)
    members: Mapped[list[Any]]
    lineage: Mapped[list[Any]]
