"""Starting, watching and ending the processes in which the Zoo trains."""

import json
import os
import re
import shutil
import subprocess
import threading
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

from cavvy.children import Child
from cavvy_plugins.connectors.zoo.training import child

_THREADS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
_VARIABLES = dict.fromkeys((*_THREADS, "HF_HUB_OFFLINE", "DO_NOT_TRACK", "PYTHONUNBUFFERED"), "1")
_SECONDS_BETWEEN_REPORTS = 30


def is_done(place: Path, request: dict[str, Any]) -> bool:
    done = (place / child.DONE).exists()
    return done and (place / child.REQUEST).read_text() == json.dumps(request)


def train_all(
    requests: dict[Path, dict[str, Any]], workers: int, say: Callable[[str], None]
) -> dict[Path, str]:
    """Why each seed that failed did so."""
    failures: dict[Path, str] = {}
    running: dict[Path, Child] = {}
    stopping, pool = threading.Event(), ThreadPoolExecutor(workers)

    def train(place: Path) -> int | None:
        with _start(place, requests[place]) as running[place]:
            return None if stopping.is_set() else running[place].wait()

    try:
        pending = {pool.submit(train, place): place for place in requests}
        while pending:
            ended, _ = wait(pending, _SECONDS_BETWEEN_REPORTS, FIRST_COMPLETED)
            for future in ended:
                place, status = pending.pop(future), future.result() or 0
                seed = requests[place]["seed"]
                del running[place]
                if not (place / child.DONE).exists():
                    cause = f"signal {-status}" if status < 0 else _last(place, r"^[\w.]*Error\b.*")
                    cause = cause.rstrip(".") or str(status)
                    failures[place] = f"The Zoo failed on seed {seed}: {cause}."
                say(failures.get(place, f"Seed {seed} has finished."))
            for place in [] if ended else list(running):
                if steps := _last(place, r"timesteps(?: *\| |=)(\d+)"):
                    say(f"Seed {requests[place]['seed']}: {int(steps):,} steps.")
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        stopping.set()
        for process in list(running.values()):
            process.kill()
        pool.shutdown()
    return failures


def _start(place: Path, request: dict[str, Any]) -> Child:
    shutil.rmtree(place, ignore_errors=True)
    place.mkdir()
    (place / child.REQUEST).write_text(json.dumps(request))
    with (place / child.LOG).open("wb") as log:
        folder, variables = str(place.absolute()), os.environ | _VARIABLES
        return Child(child.__name__, folder, stdout=log, stderr=subprocess.STDOUT, env=variables)


def _last(place: Path, pattern: str) -> str:
    """The last match near the end of a seed's output."""
    with (place / child.LOG).open("rb") as log:
        log.seek(max(0, log.seek(0, os.SEEK_END) - 20_000))
        found: list[str] = re.findall(pattern, log.read().decode(errors="replace"), re.MULTILINE)
    return found[-1] if found else ""
