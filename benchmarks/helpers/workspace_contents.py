"""For faults.py: what a workspace holds, read without Cavvy and without changing it."""

import contextlib
import fcntl
import hashlib
import json
import shutil
import sqlite3
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

_WRITE_LOCK = 120  # The byte of the -shm file that SQLite locks for a write transaction.
_KINDS = {
    "checkpoints": "checkpoint",
    "pieces": "piece",
    "policies": "snapshot",
    "datasets": "part",
}
_RESULTS = {
    "status": "SELECT status, error FROM runs",
    "members": "SELECT * FROM members",
    "metrics": "SELECT name, member, step, value FROM metrics WHERE name NOT LIKE 'time/%'",
    "policies": "SELECT member, step, score, weights_sha256 FROM snapshots",
    "generations": "SELECT * FROM generations",
    "episodes": 'SELECT "index", part, "row", length, total_reward, member FROM episodes',
    "trials": "SELECT number, state, value FROM trials LEFT JOIN trial_values USING (trial_id)",
    "parameters": "SELECT trial_id, param_name, param_value FROM trial_params",
}


def being_written(home: Path, older: set[Path]) -> str | None:
    """What a frozen command is writing, by its unfinished files and its locks."""
    for file in sorted(set(home.rglob("*.partial")) - older):
        return next((kind for name, kind in _KINDS.items() if name in file.parts), "file")
    with contextlib.suppress(FileNotFoundError), (home / "cavvy.db-shm").open() as index:
        try:
            fcntl.lockf(index, fcntl.LOCK_SH | fcntl.LOCK_NB, 1, _WRITE_LOCK)
        except OSError:
            return "transaction"
    return None


def statuses(home: Path) -> list[str]:
    with _copy(home) as query:
        return [status for (status,) in query("SELECT status FROM runs")]


def has_metrics(home: Path) -> bool:
    with contextlib.suppress(OSError, sqlite3.DatabaseError), _copy(home) as query:
        return bool(query("SELECT 1 FROM metrics LIMIT 1"))
    return False


def results(home: Path) -> dict[str, list]:
    """All that does not depend on time or chance. A part's name is the digest of its episodes."""
    with _copy(home) as query:
        found = {name: sorted(query(text), key=repr) for name, text in _RESULTS.items()}
        outcome = json.loads(query("SELECT outcome FROM runs")[0][0])
    for part in {row[1] for row in found["episodes"]}:
        [file] = home.glob(f"artifacts/datasets/*/{part}")
        assert hashlib.sha256(file.read_bytes()).hexdigest() == file.stem, f"{file} is damaged"
    pieces = sorted(file.name.partition("-")[2] for file in home.glob("artifacts/runs/*/pieces/*"))
    return found | {"outcome": [outcome], "pieces": sorted(set(pieces))}


def committed(home: Path) -> set[tuple]:
    """Episodes, finished trials, and metrics before the last checkpoint.

    Metrics and trials come with their times, so one that was lost and made again would differ.
    """
    with _copy(home) as query:
        assert query("PRAGMA integrity_check") in ([], [("ok",)]), "the database is damaged"
        rows = query(_RESULTS["episodes"])
        rows += query("SELECT number, datetime_complete FROM trials WHERE state != 'RUNNING'"
                      " AND datetime_complete IS NOT NULL")  # fmt: skip
        if steps := _checkpointed(home, query):
            rows += [
                (name, member, step, value, seconds)
                for _, name, member, step, value, seconds in query("SELECT * FROM metrics")
                if member < min(steps) or step <= steps.get(member, -1)
            ]
    return set(rows)


def steps_since_checkpoint(home: Path) -> int:
    """The most that a member has taken and would have to take again."""
    with _copy(home) as query:
        saved, taken = _checkpointed(home, query), query('SELECT "index", steps FROM members')
    return max([0, *(steps - saved[index] for index, steps in taken if index in saved)])


def _checkpointed(home: Path, query: Callable[[str], list[tuple]]) -> dict[int, int]:
    """Each member's steps in the last checkpoint."""
    for (number,) in query("SELECT checkpoint FROM leases WHERE checkpoint"):
        [manifest] = home.glob(f"artifacts/runs/*/checkpoints/{number}/manifest.json")
        members = json.loads(manifest.read_text())["checkpoint"]["members"]
        return {member["index"]: member["steps"] for member in members}
    return {}


@contextlib.contextmanager
def _copy(home: Path) -> Iterator[Callable[[str], list[tuple]]]:
    """Opening the original would repair it, which is Cavvy's work."""
    with tempfile.TemporaryDirectory() as folder:
        for file in home.glob("cavvy.db*"):
            shutil.copy(file, folder)
        with contextlib.closing(sqlite3.connect(f"{folder}/cavvy.db")) as connection:

            def query(text: str) -> list[tuple]:
                try:
                    return connection.execute(text).fetchall()
                except sqlite3.OperationalError as error:
                    if "no such table" not in str(error):
                        raise
                    return []

            yield query
