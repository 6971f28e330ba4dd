"""A workspace: a database and an artifact folder."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import sqlalchemy as sa
from sqlalchemy.orm import Session

from cavvy.outages import Superseded
from cavvy.store.artifacts import Artifact, require_writable
from cavvy.store.backends import addresses, connections, postgres
from cavvy.store.home import current_home
from cavvy.store.models import Clock, LeaseRecord


@dataclass(frozen=True)
class Lease:
    name: str
    sitting: int
    """How many holders came before this one."""

    @property
    def is_own(self) -> sa.ColumnElement[bool]:
        return (LeaseRecord.name == self.name) & (LeaseRecord.sitting == self.sitting)

    def renew(self, connection: sa.Connection) -> None:
        """This locks the row, so no takeover can come between it and the transaction's end."""
        renewal = sa.update(LeaseRecord).where(self.is_own).values(renewed=Clock())
        if not connection.execute(renewal).rowcount:
            raise Superseded(
                "This process was silent for too long, and another has taken its run over. "
                "It stops here, and has changed nothing since."
            )


@dataclass(frozen=True)
class Workspace:
    """Nothing is created until something is written."""

    home: Path
    url: sa.URL = field(repr=False)
    artifacts: Artifact
    lease: Lease | None = None
    """With one, every transaction fails once the lease has passed to somebody else."""

    @classmethod
    def current(cls) -> "Workspace":
        """The workspace that the environment names, or `.cavvy` in the working folder."""
        plain = cls.at(current_home())
        url, artifacts = plain.url, plain.artifacts
        if given := os.environ.get("CAVVY_DATABASE_URL"):
            url = addresses.read_database(given, "CAVVY_DATABASE_URL")
        if given := os.environ.get("CAVVY_ARTIFACTS"):
            artifacts = addresses.read_artifacts(given, "CAVVY_ARTIFACTS")
        return cls(plain.home, url, artifacts)

    @classmethod
    def at(cls, home: Path) -> "Workspace":
        """The workspace that is all in one folder."""
        url = sa.URL.create("sqlite", database=str(home / "cavvy.db"))
        return cls(home, url, Artifact(str((home / "artifacts").resolve())))

    def __str__(self) -> str:
        is_at_home = self.url.database == str(self.home / "cavvy.db")
        return str(self.home) if is_at_home else addresses.shown(self.url)

    @property
    def exists(self) -> bool:
        return connections.exists(self.url)

    @property
    def engine(self) -> sa.Engine:
        return connections.open_engine(self.home, self.url)

    def open(self) -> None:
        """Make the database or bring it up to date, or fail with the cause."""
        connections.open_engine(self.home, self.url)

    def close(self) -> None:
        """End this process's connections. Any later use opens it again."""
        connections.close(self.url)

    def require_writable(self) -> None:
        """Refuse a workspace that is newer or read-only, without making or changing anything."""
        if self.exists:
            self.open()
        if connections.is_sqlite(self.url):
            require_writable(Path(self.url.database or ""))
        self.artifacts.require_reachable()

    @contextmanager
    def reading(self) -> Iterator[Session]:
        """A session that sees one state of the database and never blocks a writer."""
        engine = connections.open_engine(self.home, self.url, reading=True)
        if not connections.is_sqlite(self.url):
            engine = engine.execution_options(isolation_level="REPEATABLE READ")
        with Session(engine, expire_on_commit=False) as session:
            yield session

    @contextmanager
    def writing(self, alone: bool = True) -> Iterator[Session]:
        """A transaction, committed if the block succeeds.

        On either database it has its turn `alone`, so what it reads is still true when it writes.
        Under a lease it waits for no others, since nobody else writes that run.
        """
        engine = self.engine.execution_options(writing=True)
        with Session(engine, expire_on_commit=False) as session, session.begin():
            if not connections.is_sqlite(self.url):
                postgres.begin_writing(session.connection(), alone and not self.lease)
            if self.lease:
                self.lease.renew(session.connection())
            yield session
