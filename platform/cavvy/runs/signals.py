"""Ctrl-C and the other signals to stop, held back until the run can stop cleanly."""

import contextlib
import math
import os
import signal
import threading
import time
from collections.abc import Iterator
from typing import Any

from cavvy.errors import Interrupted
from cavvy.stops import handle_stops

ECHO_SECONDS = 0.3
"""A signal to a process group comes twice in this time, if a parent passes its own on."""


@contextlib.contextmanager
def deferred_signals(notice: str = "") -> Iterator[list[int]]:
    """Yield a list that the first signal is added to. A second Ctrl-C interrupts at once.

    The first Ctrl-C puts `notice` on standard error.
    """
    received: list[int] = []
    first = math.inf

    def defer(number: int, frame: Any) -> None:
        nonlocal first
        if number == signal.SIGINT and time.monotonic() > first + ECHO_SECONDS:
            raise KeyboardInterrupt
        if number == signal.SIGINT and notice and not received:
            with contextlib.suppress(OSError):  # Not `print`, which the signal may have cut into.
                os.write(2, f"\n{notice}\n".encode())
        first = min(first, time.monotonic())
        received.append(number)

    previous = {}
    if threading.current_thread() is threading.main_thread():
        previous = handle_stops(defer) | {signal.SIGINT: signal.signal(signal.SIGINT, defer)}
    try:
        yield received
    finally:
        _restore(previous)


@contextlib.contextmanager
def interruptible() -> Iterator[None]:
    """A block in which a signal to stop raises `Interrupted`, as Ctrl-C would."""
    latest = -math.inf

    def interrupt(number: int, frame: Any) -> None:
        nonlocal latest
        if time.monotonic() > latest + ECHO_SECONDS:
            latest = time.monotonic()
            raise Interrupted("Interrupted.", number)

    previous = handle_stops(interrupt)
    try:
        yield
    finally:
        _restore(previous)


def _restore(handlers: dict[int, Any]) -> None:
    for number, handler in handlers.items():
        signal.signal(number, handler or signal.SIG_DFL)
