"""The loop that feeds a tracker, in the tracker's process."""

import re
import textwrap
import time
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Literal

from filelock import FileLock, Timeout

from cavvy.contracts.tracker import TrackedPoint, Tracker
from cavvy.errors import CavvyError, InputError, RunError
from cavvy.references.objects import ImportContext, display_name, load_object
from cavvy.registry.hooks import folder_name
from cavvy.store import runs
from cavvy.store.workspace import Workspace
from cavvy.tracking.curves import new_points
from cavvy.tracking.descriptions import tracked_result, tracked_run
from cavvy.tracking.redaction import redacted

_BATCH = 1_000
_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 2.0, 30.0
_REST = 20
"""It rests this many times as long as it computed, and so leaves the cores to training."""
_LAST_TRIES, _LAST_PAUSE_SECONDS = 3, 0.5
_LONGEST_MESSAGE = 500


@dataclass(frozen=True)
class Task:
    """Copy a run, until the parent sends the path of its best policy, or None."""

    name: str
    tracker: str
    """The reference of its class."""
    imports: ImportContext
    run: str
    with_members: bool


@dataclass(frozen=True)
class Report:
    """The last of a task is `done`, with the copy's address, or `failed` or `refused`."""

    state: Literal["working", "retrying", "done", "failed", "refused"]
    text: str = ""
    points: int = 0
    """How many were written so far."""


def serve(parent: Connection) -> None:
    while True:
        _Copy(parent.recv(), parent).run()


class _Copy:
    def __init__(self, task: Task, parent: Connection) -> None:
        self._task, self._parent, self._workspace = task, parent, Workspace.current()
        self._tracker: Tracker | None = None
        self._lock: FileLock | None = None
        self._cursor: dict[str, int] | None = None
        self._written = 0

    def run(self) -> None:
        try:
            self._follow()
            self._parent.send(Report("done", self._finish(self._parent.recv()), self._written))
        except Exception as error:
            state: Literal["failed", "refused"]
            state = "refused" if isinstance(error, InputError) else "failed"
            self._parent.send(Report(state, _explained(error), self._written))
        finally:
            if self._lock:
                self._lock.release()

    def _follow(self) -> None:
        pause, after_error = 0.0, _PAUSE_SECONDS
        while not self._parent.poll(pause):
            try:
                tracker, began = self._opened(), time.process_time()
                self._catch_up(tracker)
                pause = max(_PAUSE_SECONDS, _REST * (time.process_time() - began))
                after_error = _PAUSE_SECONDS
            except InputError:
                raise
            except Exception as error:
                self._cursor = None
                if after_error == _PAUSE_SECONDS:
                    self._parent.send(Report("retrying", _explained(error)))
                pause, after_error = after_error, min(2 * after_error, _LONGEST_PAUSE_SECONDS)

    def _finish(self, policy: Path | None) -> str:
        """It gives up after a few tries in a row that got nothing through."""
        tries = 0
        while True:
            before = self._written
            try:
                tracker = self._opened()
                run = runs.find(self._workspace, self._task.run)
                result = tracked_result(self._workspace, run, policy)  # Before it can move on.
                self._catch_up(tracker)
                tracker.close(result)
                return redacted(tracker.address)
            except Exception as error:
                self._cursor, tries = None, tries + 1 if self._written == before else 0
                if tries == _LAST_TRIES or isinstance(error, InputError):
                    raise
            time.sleep(_LAST_PAUSE_SECONDS)

    def _opened(self) -> Tracker:
        """After an error only the tracker knows what arrived, so it is asked for its cursor."""
        task, workspace = self._task, self._workspace
        if self._tracker is None:
            task.imports.unpack()
            self._tracker = load_object(task.tracker)()
        if self._cursor is None:
            run = runs.find(workspace, task.run)
            own = re.sub(r"[^\w-]+", "-", display_name(task.name))
            folder = workspace.home / own / folder_name(run.id, run.name)
            folder.mkdir(parents=True, exist_ok=True)
            self._lock = self._lock or FileLock(folder / "lock", blocking=False)
            try:
                if not self._lock.is_locked:
                    self._lock.acquire()
            except Timeout:
                raise RunError("Another process is copying this run there.") from None
            self._cursor = dict(self._tracker.open(tracked_run(workspace, run, folder)))
        return self._tracker

    def _catch_up(self, tracker: Tracker) -> None:
        assert self._cursor is not None
        run = runs.find(self._workspace, self._task.run)
        with_members = self._task.with_members or tracker.wants_members
        points: list[TrackedPoint] = []
        for some in new_points(self._workspace, run, self._cursor, with_members, tracker.spelling):
            points += some
            if some:
                self._parent.send(Report("working", points=self._written))
        points.sort(key=lambda point: point.step)
        for start in range(0, len(points), _BATCH):
            tracker.write(batch := points[start : start + _BATCH])
            self._cursor |= {point.key: point.step for point in batch}
            self._written += len(batch)
            self._parent.send(Report("working", points=self._written))


def _explained(error: Exception) -> str:
    text = str(error) if isinstance(error, CavvyError) else f"{type(error).__name__}: {error}"
    return textwrap.shorten(redacted(text), _LONGEST_MESSAGE, placeholder=" ...").rstrip(".") + "."
