"""Connections to a SQLite file: to share it, or to read it without leaving a trace."""

import contextlib
import os
import shutil
import sqlite3
from pathlib import Path

from cavvy.store.backends import machines

BUSY_SECONDS = 60


class _Connection(sqlite3.Connection):
    """It keeps other machines away from its file until it is closed."""

    claim: machines.Claim | None = None

    def close(self) -> None:
        super().close()
        if self.claim:
            self.claim.release()

    def __del__(self) -> None:
        if self.claim:
            self.close()


def connect(file: str) -> sqlite3.Connection:
    with contextlib.ExitStack() as stack:
        claim = machines.Claim(Path(file))
        stack.callback(claim.release)
        connection = sqlite3.connect(
            file, timeout=BUSY_SECONDS, check_same_thread=False, factory=_Connection
        )
        connection.claim = claim
        stack.callback(connection.close)
        # On a network disk, a machine's death must not undo a commit after which it removed files.
        syncing = "NORMAL" if claim.is_local else "FULL"
        for pragma in ("journal_mode=WAL", f"synchronous={syncing}", "foreign_keys=ON"):
            connection.execute(f"PRAGMA {pragma}")
        stack.pop_all()
    return connection


def connect_untouched(file: str) -> sqlite3.Connection:
    """For reading only. Any plainer way would make, repair or remove the files of the log."""
    machines.require_alone(Path(file))
    has_log, has_index = (Path(f"{file}-{suffix}").exists() for suffix in ("wal", "shm"))
    how = "readonly_shm=1" if has_index else ""
    if not has_log:
        how = "immutable=1"
    # Only where nothing can be removed: without locks, closing would delete a log that is in use.
    in_memory = has_log and not has_index and not os.access(Path(file).parent, os.W_OK)
    address = f"{Path(file).as_uri()}?mode=ro&{'vfs=unix-none' if in_memory else how}"
    connection = sqlite3.connect(address, timeout=BUSY_SECONDS, check_same_thread=False, uri=True)
    if in_memory:
        connection.execute("PRAGMA locking_mode=EXCLUSIVE")  # The log then needs no file as index.
    return connection


def back_up(file: str, copy: Path) -> None:
    """Make a new file that holds one state of a database, which may be in use."""
    with (
        contextlib.closing(connect_untouched(file)) as source,
        contextlib.closing(sqlite3.connect(copy)) as target,
    ):
        source.backup(target)


def copy_abandoned(file: Path, copy: Path) -> bool:
    """Copy a database that nobody writes any more, without opening it. Is the copy sound?"""
    for suffix in ("-wal", ""):
        Path(f"{copy}{suffix}").unlink(missing_ok=True)
        with contextlib.suppress(FileNotFoundError):
            shutil.copyfile(f"{file}{suffix}", f"{copy}{suffix}")
    if copy.exists():
        with (
            contextlib.suppress(sqlite3.DatabaseError),
            contextlib.closing(connect(str(copy))) as own,
        ):
            return bool(own.execute("PRAGMA quick_check").fetchone() == ("ok",))
    return False


def is_full(error: BaseException) -> bool:
    full = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE)
    return getattr(error, "sqlite_errorcode", None) in full


def is_read_only(error: BaseException, file: str) -> bool:
    kind = getattr(error, "sqlite_errorcode", 0) & 0xFF
    is_shut = kind == sqlite3.SQLITE_CANTOPEN and not os.access(Path(file).parent, os.W_OK)
    return is_shut or kind == sqlite3.SQLITE_READONLY
