"""A workspace: a database and an artifact folder."""

import functools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Session

from cavvy.errors import InputError
from cavvy.store import locks
from cavvy.store.artifacts import Artifact

VERSION_TABLE = "cavvy_version"  # Not Alembic's default, which Optuna uses.
_MIGRATIONS = Path(__file__).parent / "migrations"
BUSY_SECONDS = 60


@dataclass(frozen=True)
class Workspace:
    """Nothing is created until something is written."""

    home: Path
    url: sa.URL
    artifacts: Artifact

    @classmethod
    def current(cls) -> "Workspace":
        """The workspace that the environment names, or `.cavvy` in the working folder."""
        home = Path(os.environ.get("CAVVY_HOME") or ".cavvy").expanduser().resolve()
        url = sa.URL.create("sqlite", database=str(home / "cavvy.db"))
        if given := os.environ.get("CAVVY_DATABASE_URL"):
            try:
                url = sa.make_url(given)
            except (sa.exc.ArgumentError, ValueError):
                raise InputError("CAVVY_DATABASE_URL is not a database URL.") from None
        root = os.environ.get("CAVVY_ARTIFACTS") or str(home / "artifacts")
        if "://" not in root:
            root = str(Path(root).expanduser().resolve())
        return cls(home, url, Artifact(root))

    @property
    def exists(self) -> bool:
        return self.url.get_backend_name() != "sqlite" or Path(self.url.database or "").exists()

    @contextmanager
    def reading(self) -> Iterator[Session]:
        """A session that sees one state of the database and never blocks a writer."""
        with Session(_open(self.home, self.url), expire_on_commit=False) as session:
            yield session

    @contextmanager
    def writing(self) -> Iterator[Session]:
        """A transaction, committed if the block succeeds."""
        engine = _open(self.home, self.url).execution_options(writing=True)
        with Session(engine, expire_on_commit=False) as session, session.begin():
            yield session


@functools.lru_cache(maxsize=16)
def _engine(url: sa.URL) -> sa.Engine:
    if url.get_backend_name() != "sqlite":
        return sa.create_engine(url, pool_pre_ping=True)
    engine = sa.create_engine(url, connect_args={"timeout": BUSY_SECONDS})

    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, _: Any) -> None:
        connection.isolation_level = None  # The driver's own guess at transactions leaves out DDL.
        connection.execute("PRAGMA journal_mode=WAL")
        connection.execute("PRAGMA synchronous=NORMAL")
        connection.execute("PRAGMA foreign_keys=ON")

    @sa.event.listens_for(engine, "begin")
    def begin(connection: sa.Connection) -> None:
        # A transaction that reads first and then asks to write would fail rather than wait.
        writing = connection.get_execution_options().get("writing")
        connection.exec_driver_sql("BEGIN IMMEDIATE" if writing else "BEGIN")

    return engine


_ready: set[sa.URL] = set()


def _open(home: Path, url: sa.URL) -> sa.Engine:
    """The engine, with the database made or brought up to date."""
    try:
        engine = _engine(url)
        missing = engine.dialect.name == "sqlite" and not Path(url.database or "").exists()
        if missing or url not in _ready:
            engine.dispose()
            with locks.hold(home / "locks" / "migration", patience=BUSY_SECONDS):
                _migrate(engine)
            _ready.add(url)
    except (OSError, ImportError, sa.exc.SQLAlchemyError) as error:
        cause = getattr(error, "orig", None) or error
        raise InputError(f"Could not open the workspace database {url!r}: {cause}") from error
    return engine


def _migrate(engine: sa.Engine) -> None:
    revisions = sorted(file.name[:4] for file in (_MIGRATIONS / "versions").glob("[0-9]*.py"))
    with engine.connect() as connection:
        version = None
        if sa.inspect(connection).has_table(VERSION_TABLE):
            version = connection.scalar(sa.text(f"SELECT version_num FROM {VERSION_TABLE}"))
    if version == revisions[-1]:
        return
    if version is not None and version not in revisions:
        raise InputError("A newer version of Cavvy made this workspace. Upgrade Cavvy to open it.")
    from alembic import command, config

    settings = config.Config()
    settings.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
    with engine.execution_options(writing=True).begin() as connection:
        settings.attributes["connection"] = connection
        command.upgrade(settings, "head")
