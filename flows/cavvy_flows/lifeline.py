"""A tether for children that somebody else starts, so that no pipe can be handed to them.

The parent holds a lock on a file, and each child waits for that lock. Signals to stop are held
back in a child until it is ready for them, so that one at any moment ends it in good order.
"""

import contextlib
import fcntl
import os
import runpy
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Self

from cavvy.runs.signals import deferred_signals
from cavvy.stops import STOPS

_HELD = {signal.SIGINT, *STOPS}


class Lifeline:
    """If it is `cut`, the children get SIGTERM. If the parent dies, they get SIGKILL."""

    def __enter__(self) -> Self:
        self._file = tempfile.NamedTemporaryFile(prefix="cavvy-worker-")
        fcntl.flock(self._file, fcntl.LOCK_EX)
        self.is_cut = False
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def command(self, module: str) -> list[str]:
        return [sys.executable, "-P", "-m", __name__, self._file.name, module]

    def cut(self) -> None:
        self.is_cut = True
        self._file.write(b"cut")
        self._file.flush()
        fcntl.flock(self._file, fcntl.LOCK_UN)


@contextlib.contextmanager
def heeded_signals() -> Iterator[list[int]]:
    """`deferred_signals`, with any that were held back. Start processes only within it."""
    with deferred_signals() as signals:
        mask = signal.pthread_sigmask(signal.SIG_UNBLOCK, _HELD)
        try:
            yield signals
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _follow(path: Path) -> None:
    try:
        with path.open() as file:
            fcntl.flock(file, fcntl.LOCK_SH)
            was_cut = bool(file.read())
    except FileNotFoundError:
        was_cut = False
    os.kill(os.getpid(), signal.SIGTERM if was_cut else signal.SIGKILL)


if __name__ == "__main__":
    signal.pthread_sigmask(signal.SIG_BLOCK, _HELD)
    threading.Thread(target=_follow, args=(Path(sys.argv[1]),), daemon=True).start()
    del sys.argv[:2]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
