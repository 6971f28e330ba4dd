"""A tracker's process, as its parent sees it. Nothing that the tracker does can hold that up."""

import contextlib
import math
import os
import subprocess
import threading
import time
from multiprocessing import Pipe
from pathlib import Path

from cavvy.children import Child
from cavvy.contracts.tracker import Tracker
from cavvy.errors import InputError
from cavvy.references.objects import ImportContext, display_name, name_object
from cavvy.runs.reporter import Reporter
from cavvy.store.workspace import Workspace
from cavvy.tracking.copying import Report, Task

_DEFAULT_SECONDS = 60
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


def patience() -> float:
    """How many seconds to wait for a tracker."""
    given = os.environ.get("CAVVY_TRACKER_SECONDS") or _DEFAULT_SECONDS
    with contextlib.suppress(ValueError):
        if 0 <= float(given) < math.inf:
            return float(given)
    raise InputError(f"CAVVY_TRACKER_SECONDS should be a number of at least 0, not '{given}'.")


class Copier:
    """Copies one run after another: `begin`, `end` and `wait`."""

    def __init__(self, name: str, tracker: type[Tracker]) -> None:
        self.name, self.tracker = name, tracker
        self._connection, theirs = Pipe()
        with theirs:
            self._process = Child(
                __package__,
                str(theirs.fileno()),
                pass_fds=[theirs.fileno()],
                env=os.environ | _ONE_THREAD | {"CAVVY_HOME": str(Workspace.current().home)},
                stdout=subprocess.DEVNULL,  # A library may print a key.
                stderr=subprocess.DEVNULL,
            )
        self._listener: threading.Thread | None = None

    def begin(self, run: str, with_members: bool) -> None:
        reference = name_object(self.tracker)
        self._send(Task(self.name, reference, ImportContext.pack(reference), run, with_members))
        self._last: Report | None = None
        self._is_ending = False
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def end(self, policy: Path | None) -> None:
        """Have it copy what is left, and close the tracker's run."""
        self._is_ending = True
        self._ended = self._heard = time.monotonic()
        self._send(policy if self.tracker.wants_policy else None)

    def wait(self, seconds: float, of_silence: bool = False) -> Report:
        """How it ended, within so many seconds since `end`, or since its last progress."""
        assert self._listener
        while not self._last:
            left = (self._heard if of_silence else self._ended) + seconds - time.monotonic()
            if left <= 0:
                late = "made no progress for" if of_silence else "did not finish within"
                return Report("failed", f"It {late} {seconds:g} s.")
            self._listener.join(min(left, threading.TIMEOUT_MAX))
        return self._last

    def close(self) -> None:
        self._is_ending = True
        self._process.close(0)
        if self._listener:
            self._listener.join(1)
        self._connection.close()

    def _send(self, message: object) -> None:
        with contextlib.suppress(OSError):  # It has died, which the listener reports.
            self._connection.send(message)

    def _listen(self) -> None:
        while not self._last:
            try:
                report: Report = self._connection.recv()
            except (EOFError, OSError):
                report = Report("failed", f"Its process ended with status {self._process.wait()}.")
            self._heard = time.monotonic()
            if report.state not in ("working", "retrying"):
                self._last = report
            if report.text and not self._is_ending:
                _warn(display_name(self.name), report)


def _warn(name: str, report: Report) -> None:
    then = "Cavvy keeps trying" if report.state == "retrying" else "is not copied any further"
    Reporter(quiet=True).warn(f"{name}: {report.text} Training goes on, and {then}.")
