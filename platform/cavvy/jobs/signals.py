"""Ctrl-C and SIGTERM, held back until the run can stop cleanly."""

import contextlib
import math
import os
import signal
import threading
import time
from collections.abc import Iterator
from typing import Any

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

    on_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if on_main_thread else ()
    previous = {number: signal.signal(number, defer) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler or signal.SIG_DFL)
