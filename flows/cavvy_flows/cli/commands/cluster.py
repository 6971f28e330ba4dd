"""`cavvy deploy` and `cavvy worker`."""

import os
import re
import shlex
import sys
from dataclasses import asdict
from typing import Annotated

from cyclopts import Parameter

from cavvy import InputError
from cavvy.engine.processes.workers import cores
from cavvy.experiments.demands import Machine
from cavvy_flows.assignments import read_assignments
from cavvy_flows.cli.commands.experiments import File, Overrides
from cavvy_flows.cli.output import Json, Output
from cavvy_flows.experiment_file import read_experiment

Pool = Annotated[str, Parameter(help="The Prefect work pool, which is made if need be: cavvy.")]


def deploy(
    file: File,
    /,
    *,
    cron: Annotated[str | None, Parameter(help="When to fire, as in '0 3 * * *'.")] = None,
    timezone: Annotated[str | None, Parameter(help="The time zone of --cron: UTC.")] = None,
    interval: Annotated[str | None, Parameter(help="How often to fire: 90s, 30m, 6h, 7d.")] = None,
    concurrency: Annotated[
        int, Parameter(help="How many firings may run at once: 1. One more waits.")
    ] = 1,
    pool: Pool = "cavvy",
    overrides: Overrides = None,
    json: Json = False,
) -> None:
    output = Output(json)
    experiment = read_experiment(file, read_assignments("--set", overrides or ()))
    from cavvy_flows.orchestration import deployments

    made = deployments.deploy(
        experiment, pool, cron=cron, interval=interval, timezone=timezone, concurrency=concurrency
    )
    for stage, reason in made.unmet.items():
        print(f"Warning: Stage '{stage}' could not start now. {reason}", file=sys.stderr)
    lines = [
        f"Deployed {made.name}: {made.schedule or 'no schedule'}.",
        f"Fire it now with: prefect deployment run {shlex.quote(made.name)}",
    ]
    if made.skipped:
        lines.insert(1, f"Firings of the earlier deployment that were skipped: {made.skipped:,}.")
    output.print(asdict(made), *lines)


def worker(
    *,
    gpus: Annotated[
        str | None,
        Parameter(help="Serve the GPU queue with these devices, as in 0,1. Else the CPU queue."),
    ] = None,
    cpus: Annotated[int | None, Parameter(help="The cores to offer: all by default.")] = None,
    pool: Pool = "cavvy",
    health: Annotated[bool, Parameter(help="Serve Prefect's health check, on port 8080.")] = False,
) -> None:
    if cpus is not None and cpus < 1:
        raise InputError(f"--cpus must be at least 1, but is {cpus}.")
    machine = Machine(cpus or cores(), () if gpus is None else _devices(gpus))
    from cavvy_flows.orchestration.worker import serve

    serve(pool, machine, health)


def _devices(text: str) -> tuple[str, ...]:
    """Numbers count within CUDA_VISIBLE_DEVICES, as they do for torch."""
    names = text.replace(" ", "").split(",")
    if len(set(names)) < len(names) or not re.fullmatch(
        r"((\d+|(GPU|MIG)-[\w/-]+),)+", ",".join(names) + ","
    ):
        raise InputError(f"--gpus should list each device once, as in 0,1, not '{text}'.")
    if "CUDA_VISIBLE_DEVICES" not in os.environ:
        return tuple(names)
    visible = {str(number): name for number, name in enumerate(Machine().gpus)}
    for name in names:
        if name.isdigit() and name not in visible:
            raise InputError(f"There is no GPU {name}: CUDA_VISIBLE_DEVICES leaves {len(visible)}.")
    return tuple(visible.get(name, name) for name in names)
