"""The processes of a worker's flow runs. Prefect starts them, so their pipes are named ones.

Signals to stop are held back in such a process until it is ready for them, so that one at any
moment ends it in good order.
"""

import contextlib
import gc
import os
import runpy
import signal
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from cavvy.children import signal_when_closed
from cavvy.runs.signals import deferred_signals
from cavvy.stops import STOPS

_HELD = {signal.SIGINT, *STOPS}
_PIPES = (signal.SIGKILL, signal.SIGTERM)
"""Each has a pipe of its name. The processes get the signal when that is closed."""


@contextlib.contextmanager
def flow_command() -> Iterator[tuple[list[str], IO[bytes]]]:
    """The command for a flow run, and a pipe to close when all of them should stop.

    They are killed when the block ends, or this process does.
    """
    with tempfile.TemporaryDirectory(prefix="cavvy-worker-") as folder:
        alive, working = (Path(folder, number.name) for number in _PIPES)
        os.mkfifo(alive)
        os.mkfifo(working)
        with alive.open("r+b", buffering=0), working.open("r+b", buffering=0) as pipe:
            yield [sys.executable, "-P", "-m", __name__, folder], pipe


@contextlib.contextmanager
def heeded_signals() -> Iterator[list[int]]:
    """`deferred_signals`, with any that were held back. Start processes only within it."""
    with deferred_signals() as signals:
        mask = signal.pthread_sigmask(signal.SIG_UNBLOCK, _HELD)
        try:
            yield signals
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def follow_worker(folder: str) -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, _HELD)
    for number in _PIPES:
        pipe = os.open(Path(folder, number.name), os.O_RDONLY | os.O_NONBLOCK)  # It may be closed.
        os.set_blocking(pipe, True)
        signal_when_closed(pipe, os.getpid(), number)


if __name__ == "__main__":
    follow_worker(sys.argv.pop())
    gc.set_threshold(100_000)  # Python's 700 would sweep the heap all through the imports.
    runpy.run_module("prefect.engine", run_name="__main__", alter_sys=True)
