"""Guards each call to an environment against exceptions and hangs.

A call leaves its mark in this process's pulse. A thread looks at that, and interrupts a call that
is overdue. One that is stuck in C cannot be interrupted, and is left to the process's parent.
"""

import contextlib
import os
import signal
import sysconfig
import threading
import time
import traceback
from collections.abc import Iterable
from types import FrameType
from typing import Any

from cavvy.engine.pulse import CALL, CALLS, SERIAL, Pulse, Watch
from cavvy.errors import CavvyError, describe, place_of
from cavvy.outages import Hung, Raised

_SIGNAL = signal.SIGURG  # Ignored by default, and neither schedulers nor timers send it.
_UNSEEN = Pulse().words


class _Overdue(BaseException):
    """Not an `Exception`, which an environment that retries for ever would swallow."""


class _Watchdog:
    def __init__(self) -> None:
        self.pulse, self.thread = Pulse(), threading.main_thread().ident
        self.watch: Watch | None = None

    def start(self) -> None:
        self.watch = Watch(self.pulse)
        signal.signal(_SIGNAL, self._interrupt)
        threading.Thread(target=self._keep_watch, daemon=True).start()

    def _keep_watch(self) -> None:
        assert self.thread
        while self.watch:
            time.sleep(self.watch.interval)
            if self.watch.look():
                signal.pthread_kill(self.thread, _SIGNAL)

    def _interrupt(self, number: int, frame: FrameType | None) -> None:
        if self.watch and self.watch.is_overdue:
            library, frames = sysconfig.get_path("stdlib"), traceback.extract_stack(frame)
            own = [each for each in frames if not each.filename.startswith(library)]
            raise _Overdue(self.watch.complaint(place_of(own)))


def own_pulse() -> Pulse:
    return _watchdog.pulse


def adopt(pulse: Pulse) -> None:
    """Use a pulse that the parent watches. This comes before any call to an environment."""
    _watchdog.pulse = pulse


def renew_limit() -> None:
    """Read the limit again, and refuse a wrong one. Each job does, since a process outlasts it."""
    watch = Watch(_watchdog.pulse)
    if _watchdog.watch:
        _watchdog.watch = watch


class Guard:
    """A block in which environments get one of `CALLS`. A fault leaves it as a `RunError`.

    It yields the pulse's words, in which a loop over environments notes its `ROW`. Hangs are found
    only on the main thread, since no other can be interrupted.
    """

    __slots__ = ("_call", "_words")

    def __init__(self, call: str) -> None:
        self._call = CALLS.index(call)

    def __enter__(self) -> memoryview:
        self._words = words = _UNSEEN
        if threading.get_ident() == _watchdog.thread:
            if _watchdog.watch is None:
                _watchdog.start()
            self._words = words = _watchdog.pulse.words
        words[SERIAL] += 1
        words[CALL] = self._call
        return words

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self._words[CALL] = 0
        if error is None or isinstance(error, CavvyError):
            return
        if isinstance(error, _Overdue):
            raise Hung(str(error)) from None
        if isinstance(error, Exception | SystemExit):
            message = f"The environment's {CALLS[self._call]} failed: {describe(error)}"
            raise Raised(message) from error


def close_all(envs: Iterable[Any]) -> None:
    """A fault here costs no work, and would hide the one that brought it about."""
    with contextlib.suppress(Hung):
        for env in envs:
            with contextlib.suppress(Raised), Guard("close"):
                env.close()


def _begin_afresh() -> None:
    global _watchdog
    _watchdog = _Watchdog()


_watchdog = _Watchdog()
os.register_at_fork(after_in_child=_begin_afresh)
