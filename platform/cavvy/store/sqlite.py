"""Connections to a SQLite file: to share it, or to read it without leaving a trace."""

import contextlib
import os
import sqlite3
from pathlib import Path

BUSY_SECONDS = 60


def connect(file: str) -> sqlite3.Connection:
    connection = sqlite3.connect(file, timeout=BUSY_SECONDS, check_same_thread=False)
    with contextlib.ExitStack() as stack:
        stack.callback(connection.close)
        for pragma in ("journal_mode=WAL", "synchronous=NORMAL", "foreign_keys=ON"):
            connection.execute(f"PRAGMA {pragma}")
        stack.pop_all()
    return connection


def connect_untouched(file: str) -> sqlite3.Connection:
    """For reading only. Any plainer way would make, repair or remove the files of the log.

    Where there is no log or no index of it, nobody has the database open, and no lock is taken.
    """
    has_log, has_index = (Path(f"{file}-{suffix}").exists() for suffix in ("wal", "shm"))
    how = "immutable=1" if not has_log else "readonly_shm=1" if has_index else "vfs=unix-none"
    address = f"{Path(file).as_uri()}?mode=ro&{how}"
    connection = sqlite3.connect(address, timeout=BUSY_SECONDS, check_same_thread=False, uri=True)
    if has_log and not has_index:
        connection.execute("PRAGMA locking_mode=EXCLUSIVE")  # The index is then kept in memory.
    return connection


def is_full(error: BaseException) -> bool:
    full = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE)
    return getattr(error, "sqlite_errorcode", None) in full


def is_read_only(error: BaseException, file: str) -> bool:
    kind = getattr(error, "sqlite_errorcode", 0) & 0xFF
    is_shut = kind == sqlite3.SQLITE_CANTOPEN and not os.access(Path(file).parent, os.W_OK)
    return is_shut or kind == sqlite3.SQLITE_READONLY
