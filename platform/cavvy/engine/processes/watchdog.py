"""Guards each call to an environment against exceptions and hangs.

A call leaves its mark in this process's status. A thread looks at that, and interrupts a call that
is overdue. One that is stuck in C cannot be interrupted, and is left to the process's parent.
"""

import contextlib
import os
import signal
import sysconfig
import threading
import time
import traceback
from collections.abc import Iterable, Iterator, Sized
from types import FrameType
from typing import Any

from cavvy.engine.processes.status import CALL, CALLS, ROW, SERIAL, ProcessStatus, Watch
from cavvy.errors import CavvyError, describe, place_of
from cavvy.outages import Hung, Raised

_SIGNAL = signal.SIGURG  # Ignored by default, and neither schedulers nor timers send it.
_UNSEEN = ProcessStatus().words
_NUMBERS = {call: number for number, call in enumerate(CALLS)}


class _Overdue(BaseException):
    """Not an `Exception`, which an environment that retries for ever would swallow."""


class _Watchdog:
    def __init__(self) -> None:
        self.status, self.thread = ProcessStatus(), threading.main_thread().ident
        self.watch: Watch | None = None
        self.done: Sized = ()

    def start(self) -> None:
        self.watch = Watch(self.status)
        signal.signal(_SIGNAL, self._interrupt)
        threading.Thread(target=self._keep_watch, daemon=True).start()

    def _keep_watch(self) -> None:
        assert self.thread
        while self.watch:
            time.sleep(self.watch.interval)
            self.status.words[ROW] = len(self.done)
            if self.watch.look():
                signal.pthread_kill(self.thread, _SIGNAL)

    def _interrupt(self, number: int, frame: FrameType | None) -> None:
        if self.watch and self.watch.is_overdue:
            library, frames = sysconfig.get_path("stdlib"), traceback.extract_stack(frame)
            own = [each for each in frames if not each.filename.startswith(library)]
            raise _Overdue(self.watch.complaint(place_of(own)))


def own_status() -> ProcessStatus:
    return _watchdog.status


def adopt(status: ProcessStatus) -> None:
    """Use a status that the parent watches. This comes before any call to an environment."""
    _watchdog.status = status


def renew_limit() -> None:
    """Read the limit again, and refuse a wrong one. Each job does, since a process outlasts it."""
    watch = Watch(_watchdog.status)
    if _watchdog.watch:
        _watchdog.watch = watch


@contextlib.contextmanager
def patience(seconds: float | None) -> Iterator[None]:
    """A block with a limit of its own, if `seconds` are given."""
    if seconds is None or threading.get_ident() != _watchdog.thread:
        yield
        return
    if _watchdog.watch is None:
        _watchdog.start()
    _watchdog.watch = Watch(_watchdog.status, limit=seconds)
    try:
        yield
    finally:
        renew_limit()


@contextlib.contextmanager
def guarded(call: str, done: Sized = ()) -> Iterator[None]:
    """A block in which environments get one of `CALLS`. A fault leaves it as a `RunError`.

    In a loop over environments, `done` is the list of their answers, and each gets the whole limit.
    Hangs are found only on the main thread, since no other can be interrupted.
    """
    words = begin(call, done)
    try:
        yield
    except BaseException as error:
        explain(call, error)
        raise
    finally:
        words[CALL] = 0


def begin(call: str, done: Sized) -> memoryview:
    """With `explain`, the parts of `guarded`, for where its microsecond would show."""
    words = _UNSEEN
    if threading.get_ident() == _watchdog.thread:
        if _watchdog.watch is None:
            _watchdog.start()
        words, _watchdog.done = _watchdog.status.words, done
    words[SERIAL] += 1
    words[CALL] = _NUMBERS[call]
    return words


def explain(call: str, error: BaseException) -> None:
    if isinstance(error, _Overdue):
        raise Hung(str(error)) from None
    if isinstance(error, Exception | SystemExit) and not isinstance(error, CavvyError):
        raise Raised(f"The environment's {call} failed: {describe(error)}") from error


def close_all(envs: Iterable[Any]) -> None:
    """A fault here costs no work, and would hide the one that brought it about."""
    with contextlib.suppress(Hung):
        for env in envs:
            with contextlib.suppress(Raised), guarded("close"):
                env.close()


def _begin_afresh() -> None:
    global _watchdog
    _watchdog = _Watchdog()


_watchdog = _Watchdog()
os.register_at_fork(after_in_child=_begin_afresh)
