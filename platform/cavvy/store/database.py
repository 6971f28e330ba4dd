"""Connections to SQLite or PostgreSQL, with the tables made or brought up to date."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import sqlalchemy as sa

from cavvy.errors import InputError
from cavvy.outages import Outage
from cavvy.store import locks, postgres
from cavvy.store.addresses import scrubbed, shown

VERSION_TABLE = "cavvy_version"  # Not Alembic's default, which Optuna uses.
BUSY_SECONDS = 60
_MIGRATIONS = Path(__file__).parent / "migrations"
_RETRIES = 4
_ready: set[sa.URL] = set()

Arguments = ParamSpec("Arguments")
Answer = TypeVar("Answer")


def is_sqlite(url: sa.URL) -> bool:
    return url.get_backend_name() == "sqlite"


def exists(url: sa.URL) -> bool:
    return not is_sqlite(url) or Path(url.database or "").exists()


def open_engine(home: Path, url: sa.URL) -> sa.Engine:
    try:
        engine = _engine(url)
        if url not in _ready or not exists(url):
            engine.dispose()
            _migrate(home, url)
            _ready.add(url)
    except ImportError:
        raise InputError("PostgreSQL needs an extra: pip install 'cavvy[postgres]'") from None
    except Outage as error:
        raise InputError(str(error)) from error
    except (OSError, sa.exc.SQLAlchemyError) as error:
        cause = scrubbed(getattr(error, "orig", None) or error, url)
        raise InputError(f"Could not open the workspace database {shown(url)}: {cause}") from error
    return engine


@contextmanager
def changing_tables(home: Path, url: sa.URL) -> Iterator[None]:
    """Keep out every other process that would make tables, on whichever machine."""
    if is_sqlite(url):
        Path(url.database or "").parent.mkdir(parents=True, exist_ok=True)
        with locks.hold(home / "locks" / "migration", patience=BUSY_SECONDS):
            yield
    else:
        with _engine(url).begin() as connection:
            postgres.lock_tables(connection)
            yield


def persistent(function: Callable[Arguments, Answer]) -> Callable[Arguments, Answer]:
    """Call a function again if its connection breaks. Doing it twice must be harmless."""

    @functools.wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Answer:
        for _ in range(_RETRIES):
            try:
                return function(*args, **kwargs)
            except sa.exc.DBAPIError as error:
                if not error.connection_invalidated:
                    raise
        return function(*args, **kwargs)

    return call


@functools.lru_cache(maxsize=16)
def _engine(url: sa.URL) -> sa.Engine:
    if not is_sqlite(url):
        return sa.create_engine(postgres.public(url), **postgres.engine_options(url))
    engine = sa.create_engine(url, connect_args={"timeout": BUSY_SECONDS}, max_overflow=-1)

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


def _migrate(home: Path, url: sa.URL) -> None:
    revisions = sorted(file.name[:4] for file in (_MIGRATIONS / "versions").glob("[0-9]*.py"))
    with changing_tables(home, url):
        version = None
        with _engine(url).connect() as connection:
            if sa.inspect(connection).has_table(VERSION_TABLE):
                version = connection.scalar(sa.text(f"SELECT version_num FROM {VERSION_TABLE}"))
        if version == revisions[-1]:
            return
        if version is not None and version not in revisions:
            message = "A newer version of Cavvy made this workspace. Upgrade Cavvy to open it."
            raise InputError(message)
        from alembic import command, config

        settings = config.Config()
        settings.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
        with _engine(url).execution_options(writing=True).begin() as connection:
            settings.attributes["connection"] = connection
            command.upgrade(settings, "head")
