"""Starting, watching and ending the processes in which the Zoo trains."""

import contextlib
import fcntl
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from cavvy import InputError
from cavvy_plugins.connectors.zoo.training import child

_THREADS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
_VARIABLES = dict.fromkeys((*_THREADS, "HF_HUB_OFFLINE", "DO_NOT_TRACK", "PYTHONUNBUFFERED"), "1")
_SECONDS_BETWEEN_REPORTS = 30


def is_done(place: Path, request: dict[str, Any]) -> bool:
    done = (place / child.DONE).exists()
    return done and (place / child.REQUEST).read_text() == json.dumps(request)


@contextlib.contextmanager
def alone_in(folder: Path) -> Iterator[None]:
    handle = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError("The same job is already running in this workspace.") from None
        yield
    finally:
        os.close(handle)


def train_all(
    requests: dict[Path, dict[str, Any]], workers: int, say: Callable[[str], None]
) -> dict[Path, str]:
    """Why each seed that failed did so."""
    waiting, failures, reported = list(requests), {}, time.monotonic()
    running: dict[Path, subprocess.Popen[bytes]] = {}
    try:
        while waiting or running:
            while waiting and len(running) < workers:
                place = waiting.pop(0)
                running[place] = _start(place, requests[place])
            time.sleep(0.1)
            for place in [place for place, own in running.items() if own.poll() is not None]:
                status, seed = _stop(running.pop(place)), requests[place]["seed"]
                if not (place / child.DONE).exists():
                    cause = f"signal {-status}" if status < 0 else _last(place, r"^[\w.]*Error\b.*")
                    failures[place] = (
                        f"The Zoo failed on seed {seed}: {cause.rstrip('.') or status}."
                    )
                say(failures.get(place, f"Seed {seed} has finished."))
            if time.monotonic() - reported > _SECONDS_BETWEEN_REPORTS:
                reported = time.monotonic()
                for place in running:
                    if steps := _last(place, r"timesteps(?: *\| |=)(\d+)"):
                        say(f"Seed {requests[place]['seed']}: {int(steps):,} steps.")
    finally:
        for process in running.values():
            _stop(process)
    return failures


def _start(place: Path, request: dict[str, Any]) -> "subprocess.Popen[bytes]":
    shutil.rmtree(place, ignore_errors=True)
    place.mkdir()
    (place / child.REQUEST).write_text(json.dumps(request))
    with (place / child.LOG).open("wb") as log:
        return subprocess.Popen(
            [sys.executable, "-P", "-m", child.__name__, str(place.absolute())],
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=subprocess.STDOUT,
            env=os.environ | _VARIABLES,
            start_new_session=True,
        )


def _stop(process: "subprocess.Popen[bytes]") -> int:
    """End a seed's process and any that it started."""
    with process, contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    return process.returncode


def _last(place: Path, pattern: str) -> str:
    """The last match near the end of a seed's output."""
    with (place / child.LOG).open("rb") as log:
        log.seek(max(0, log.seek(0, os.SEEK_END) - 20_000))
        found: list[str] = re.findall(pattern, log.read().decode(errors="replace"), re.MULTILINE)
    return found[-1] if found else ""
