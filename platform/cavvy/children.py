"""Child processes that die with their parent.

A child waits on a pipe that only its parent holds open for writing, and never writes to. The system
closes that end however the parent dies, so even its SIGKILL is noticed.
"""

import atexit
import contextlib
import fcntl
import gc
import os
import runpy
import signal
import subprocess
import sys
import threading
from typing import Any

_GRACE_SECONDS = 5


class Child(subprocess.Popen[bytes]):
    """`python -m module`, with the `options` of `Popen`. Leaving its `with` block ends it.

    It has a session of its own, so Ctrl-C reaches only the parent, which decides when it stops.
    """

    def __init__(self, module: str, *arguments: str, **options: Any) -> None:
        command = [sys.executable, "-P", "-m", __name__, module, *arguments]
        super().__init__(command, stdin=subprocess.PIPE, start_new_session=True, **options)

    def __exit__(self, *_: object) -> None:
        self.terminate()
        self.close(_GRACE_SECONDS)

    def kill(self) -> None:
        """With whatever it has started."""
        with contextlib.suppress(OSError):
            os.killpg(self.pid, signal.SIGKILL)

    def close(self, seconds: float) -> None:
        """Kill what is left after it has had so long to exit."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.wait(seconds)
        self.kill()
        super().__exit__(None, None, None)


def die_with_parent(pipe: int) -> None:
    """Kill this process once the pipe is closed, with its process group if it leads one."""
    victim = -os.getpid() if os.getpgrp() == os.getpid() else os.getpid()
    if sys.platform == "linux":  # No thread runs while an environment hangs with the GIL held.
        fcntl.fcntl(pipe, fcntl.F_SETOWN, victim)
        fcntl.fcntl(pipe, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(pipe, fcntl.F_SETFL, fcntl.fcntl(pipe, fcntl.F_GETFL) | os.O_ASYNC)
    signal_when_closed(pipe, victim, signal.SIGKILL)


def signal_when_closed(pipe: int, pid: int, number: int) -> None:
    """Have a thread send a signal once the pipe has no writer, which may be so already."""

    def wait() -> None:
        os.read(pipe, 1)
        os.kill(pid, number)

    threading.Thread(target=wait, daemon=True).start()


if __name__ == "__main__":
    die_with_parent(0)
    gc.set_threshold(100_000)  # Python's 700 would sweep the heap all through the imports.
    atexit.register(gc.freeze)  # And the last one would hold up the exit.
    del sys.argv[0]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
