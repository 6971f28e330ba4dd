"""A Python module run as a child process that cannot outlive its parent.

The child watches a pipe that only the parent holds open, so it notices even a SIGKILL.
"""

import os
import runpy
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_GRACE_SECONDS = 5


@contextmanager
def tethered(module: str, *arguments: str, **options: Any) -> Iterator["subprocess.Popen[bytes]"]:
    """Run `python -m module` until the block ends. `options` are `subprocess.Popen`'s.

    The child has its own session, so that Ctrl-C leaves it running while the parent winds down.
    """
    command = [sys.executable, "-P", "-m", __name__, module, *arguments]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, start_new_session=True, **options
    ) as child:
        try:
            yield child
        finally:
            child.terminate()


def _end_with_parent() -> None:
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(_GRACE_SECONDS)
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_end_with_parent, daemon=True).start()
    del sys.argv[0]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
