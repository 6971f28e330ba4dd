"""An environment and a plugin that print in every way. Every episode returns 3."""

import ctypes
import os
import subprocess
import sys
import time
from pathlib import Path

from corridor import Corridor

from cavvy import hookimpl


def chatter():
    print("from Python \udcff", flush=True)
    print("from Python", file=sys.stderr)
    os.write(1, b"from a descriptor\n")
    ctypes.CDLL(None).printf(b"from C\n")


class Chatty(Corridor):
    """At its 200th step, which no probe reaches, it waits for as long as there is a file `hold`."""

    steps = 0

    def __init__(self, folder):
        super().__init__()
        self.folder = Path(folder)
        sys.stdout.reconfigure(errors="backslashreplace")

    def step(self, action):
        self.steps += 1
        if self.steps == 200:
            while (self.folder / "hold").exists():
                time.sleep(0.05)
            subprocess.run(["echo", "from a program"], check=True)
        chatter()
        return super().step(action)


@hookimpl
def cavvy_run_ended(run, status):
    chatter()
    (run.workspace / f"{run.name}.{status}").touch()
