"""Connections to SQLite or PostgreSQL, with the tables made or brought up to date."""

import atexit
import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import sqlalchemy as sa

from cavvy.errors import InputError, newer_version
from cavvy.outages import Outage, Unwritable, disk_full, read_only
from cavvy.store.artifacts import explained
from cavvy.store.backends import postgres, sqlite
from cavvy.store.backends.addresses import scrubbed, shown

VERSION_TABLE = "cavvy_version"  # Not Alembic's default, which Optuna uses.
_MIGRATIONS = Path(__file__).parents[1] / "migrations"
_RETRIES = 4
_ready: dict[sa.URL, None] = {}
"""The databases that are migrated, with the one used last at the end."""
_opening = threading.RLock()

Arguments = ParamSpec("Arguments")
Answer = TypeVar("Answer")


def is_sqlite(url: sa.URL) -> bool:
    return url.get_backend_name() == "sqlite"


def exists(url: sa.URL) -> bool:
    return not is_sqlite(url) or Path(url.database or "").exists()


def open_engine(home: Path, url: sa.URL, reading: bool = False) -> sa.Engine:
    """For `reading`, a SQLite file is opened even if its disk is full or read-only."""
    try:
        with _opening:
            engine = _engine(url)
            if url not in _ready or not exists(url):
                engine.dispose()
                _migrate(home, url)
            _ready[url] = _ready.pop(url, None)
    except Unwritable:
        if reading and _peek(url) == _revisions()[-1]:
            return _engine(url, untouched=True)
        raise
    except ImportError:
        raise InputError("PostgreSQL needs an extra: pip install 'cavvy[postgres]'") from None
    except Outage as error:
        raise InputError(str(error)) from error
    except (OSError, sa.exc.SQLAlchemyError) as error:
        cause = scrubbed(getattr(error, "orig", None) or error, url)
        raise InputError(f"Could not open the workspace database {shown(url)}: {cause}") from error
    return engine


def is_up_to_date(url: sa.URL) -> bool:
    """Whether opening a database that exists would leave it as it is."""
    return _is_current(_peek(url), url)


def close(url: sa.URL) -> None:
    """Close this process's connections to one database."""
    with _opening:
        _ready.pop(url, None)
        _engine(url).dispose()


def engine_options(url: sa.URL, untouched: bool = False) -> tuple[str, dict[str, Any]]:
    """An address without a password, and what else `create_engine` needs."""
    if not is_sqlite(url):
        return postgres.public(url), postgres.engine_options(url)
    connect = sqlite.connect_untouched if untouched else sqlite.connect
    # A connection that takes no lock would not see later writes, so it is not kept.
    pool: dict[str, Any] = {"poolclass": sa.NullPool} if untouched else {"max_overflow": -1}
    return url.render_as_string(), pool | {"creator": lambda: connect(url.database or "")}


def explain(error: BaseException, url: sa.URL) -> None:
    """Raise `Unwritable` if that is what a driver's error means."""
    state = getattr(error, "sqlstate", None)
    if sqlite.is_full(error) or state == postgres.DISK_FULL:
        raise disk_full(shown(url)) from error
    if sqlite.is_read_only(error, url.database or "") or state == postgres.READ_ONLY:
        _ready.pop(url, None)  # Connections stay read-only even after their file no longer is.
        raise read_only(shown(url)) from error


@contextmanager
def changing_tables(home: Path, url: sa.URL) -> Iterator[None]:
    """Keep out every other process that would make tables, on whichever machine."""
    with ExitStack() as stack:
        if is_sqlite(url):
            from filelock import FileLock  # It would add 20 ms to every command.

            with explained(home):
                Path(url.database or "").parent.mkdir(parents=True, exist_ok=True)
                stack.enter_context(FileLock(home / "locks" / "migration", sqlite.BUSY_SECONDS))
        else:
            postgres.lock_tables(stack.enter_context(_engine(url).begin()))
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
def _engine(url: sa.URL, untouched: bool = False) -> sa.Engine:
    address, options = engine_options(url, untouched)
    engine = sa.create_engine(address, **options)
    sa.event.listen(engine, "handle_error", lambda seen: explain(seen.original_exception, url))
    if not is_sqlite(url):
        return engine

    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, _: Any) -> None:
        connection.isolation_level = None  # The driver's own guess at transactions leaves out DDL.

    @sa.event.listens_for(engine, "begin")
    def begin(connection: sa.Connection) -> None:
        # A transaction that reads first and then asks to write would fail rather than wait.
        writing = connection.get_execution_options().get("writing")
        connection.exec_driver_sql("BEGIN IMMEDIATE" if writing else "BEGIN")

    return engine


def _migrate(home: Path, url: sa.URL) -> None:
    if is_up_to_date(url):
        _version(_engine(url))  # This fails if the log cannot be made.
        return
    with changing_tables(home, url):
        if _is_current(_version(_engine(url)), url):
            return
        from alembic import command, config

        settings = config.Config()
        settings.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
        with _engine(url).execution_options(writing=True).begin() as connection:
            settings.attributes["connection"] = connection
            command.upgrade(settings, "head")


def _is_current(version: str | None, url: sa.URL) -> bool:
    if version is not None and version not in _revisions():
        raise newer_version(shown(url))
    return version == _revisions()[-1]


def _peek(url: sa.URL) -> str | None:
    """The version, if it can be learnt without changing a byte or waiting for a lock."""
    if not is_sqlite(url):
        return _version(_engine(url))
    with suppress(sa.exc.SQLAlchemyError, Unwritable):  # Somebody may be making the file.
        return _version(_engine(url, untouched=True)) if exists(url) else None
    return None


def _version(engine: sa.Engine) -> str | None:
    with engine.connect() as connection:
        if sa.inspect(connection).has_table(VERSION_TABLE):
            return str(connection.scalar(sa.text(f"SELECT version_num FROM {VERSION_TABLE}")))
    return None


@functools.cache
def _revisions() -> list[str]:
    return sorted(file.name[:4] for file in (_MIGRATIONS / "versions").glob("[0-9]*.py"))


@atexit.register
def close_connections() -> None:
    """The last to close a SQLite file moves the log into it, so that the file alone is whole."""
    while _ready:  # The latest first, or making engines for the old would evict theirs unclosed.
        close(next(reversed(_ready)))
