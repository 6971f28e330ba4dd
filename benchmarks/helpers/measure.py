"""Running Cavvy and its peers as processes of their own, and measuring them."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from helpers.works import Work

CORES = len(psutil.Process().cpu_affinity())
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")


@dataclass(frozen=True)
class Measured:
    seconds: float
    megabytes: float
    """The peak of resident memory, summed over the process and its children."""
    output: Any


def measure(command: Sequence[Any], environment: dict[str, str] | None = None) -> Measured:
    """Time a command that prints JSON, from its start to its exit."""
    with tempfile.TemporaryFile() as output:
        started, peak = time.perf_counter(), 0
        process = psutil.Popen(
            [str(word) for word in command], stdout=output, env=os.environ | (environment or {})
        )
        while True:
            with contextlib.suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
            with contextlib.suppress(psutil.TimeoutExpired):
                code = process.wait(timeout=0.5)
                break
        seconds = time.perf_counter() - started
        if code:
            raise subprocess.CalledProcessError(code, command)
        output.seek(0)
        return Measured(seconds, peak / 1e6, json.load(output))


def cavvy(job: str, work: Work, *flags: Any, **variables: str) -> Measured:
    """The command line on a work, in a new workspace."""
    settings = [f"--set={key}={json.dumps(value)}" for key, value in work.settings.items()]
    command = [sys.executable, "-m", "cavvy_flows", job, work.agent, work.env, "--json", "--quiet"]
    command += ["--steps", work.steps, *settings, *flags]
    command += ["--preset", f"zoo:{work.preset}"] if work.preset else []
    with tempfile.TemporaryDirectory() as home:
        return measure(command, variables | {"CAVVY_HOME": home})


def peer(name: str, steps: int, seeds: int, episodes: int, device: str = "cpu") -> list[Measured]:
    """Stable-Baselines3 on each seed, with one single-threaded process on each core."""
    return seeds_of(sys.executable, "peer", name, steps, seeds, episodes, device)


def seeds_of(
    python: str, module: str, name: str, steps: int, seeds: int, *more: Any
) -> list[Measured]:
    """A module of `peers` on each seed."""
    commands = [
        [python, "-m", f"peers.{module}", name, seed, steps, *more] for seed in range(seeds)
    ]
    path = [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")]
    variables = ONE_THREAD | {"PYTHONPATH": os.pathsep.join(filter(None, path))}
    variables["PATH"] = os.pathsep.join([str(Path(python).parent), os.environ["PATH"]])
    with ThreadPoolExecutor(CORES) as pool:
        return list(pool.map(lambda command: measure(command, variables), commands))


def row(*cells: Any) -> None:
    """Print a row of a Markdown table."""
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*names: str) -> None:
    row(*names)
    row(*["---"] * len(names))
