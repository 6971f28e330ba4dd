"""`cavvy run` and `cavvy cancel`."""

import logging
import os
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from cavvy import InputError, RunError
from cavvy.inputs import user_path
from cavvy.slurm.collecting import cancel_jobs
from cavvy_flows.assignments import read_assignments
from cavvy_flows.cli.output import Json, Output, Quiet
from cavvy_flows.experiment_file import read_experiment, run_command
from cavvy_flows.on_slurm import run_on_slurm
from cavvy_flows.tables import table

File = Annotated[Path, Parameter(help="A YAML file of stages.")]
Overrides = Annotated[
    list[str] | None,
    Parameter(
        name="--set",
        metavar="STAGE.KEY=VALUE",
        help="Change an option or a setting of a stage, a matrix or a cell. Repeatable.",
        json_list=False,
    ),
]
Redo = Annotated[
    list[str] | None,
    Parameter(metavar="STAGE", help="Run a stage or a matrix afresh, changed or not. Repeatable."),
]
Check = Annotated[bool, Parameter(help="Only check the file, and list its stages in order.")]
Pool = Annotated[str | None, Parameter(help="Send each stage to this work pool's workers.")]
Ray = Annotated[
    str | None,
    Parameter(metavar="ADDRESS", help="Run the stages on a Ray cluster. Or set CAVVY_RAY_ADDRESS."),
]
Slurm = Annotated[bool, Parameter(help="Run each stage as a Slurm job, or pick its jobs up again.")]
Detach = Annotated[bool, Parameter(help="With --slurm: end once the jobs are submitted.")]


def run(
    file: File,
    /,
    *,
    overrides: Overrides = None,
    redo: Redo = None,
    check: Check = False,
    pool: Pool = None,
    ray: Ray = None,
    slurm: Slurm = False,
    detach: Detach = False,
    quiet: Quiet = False,
    json: Json = False,
) -> None:
    output = Output(json)
    if slurm and (pool or ray):
        raise InputError("Stages go to Slurm, to a pool or to Ray, and to only one of them.")
    if detach and not slurm:
        raise InputError("--detach needs --slurm.")
    experiment = read_experiment(file, read_assignments("--set", overrides or ()))
    if check:
        stages = {
            stage.name: {"job": stage.job} | stage.spec | stage.placement
            for stage in experiment.stages
        }
        rows = [[stage.name, stage.job, "\n".join(stage.needs)] for stage in experiment.stages]
        document = {"name": experiment.name, "status": "checked", "stages": stages}
        output.print(
            document, f"{experiment.name}: checked", table(["stage", "job", "needs"], rows)
        )
        return

    flags = [*(("--set", own) for own in overrides or ()), ("--pool", pool), ("--ray", ray)]
    words = [f"{flag}={value}" for flag, value in flags if value] + ["--slurm"] * slurm
    experiment = replace(experiment, command=run_command(user_path(file), *words))
    if slurm:
        result = run_on_slurm(experiment, redo=redo or (), quiet=quiet, detach=detach)
    else:
        from cavvy_flows.orchestration.experiments import run_experiment

        if "PREFECT_LOGGING_LEVEL" not in os.environ:
            _keep_prefect_off_the_terminal()
        result = run_experiment(experiment, redo=redo or (), quiet=quiet, pool=pool, ray=ray)
    output.print(result.to_json(), result)
    if result.error:
        raise RunError(result.error)


def cancel(
    experiment: Annotated[str, Parameter(help="The experiment's name: by default its file's.")],
    /,
    *,
    json: Json = False,
) -> None:
    output = Output(json)
    jobs = cancel_jobs(experiment)
    rows = [[ticket.stage, ticket.id] for ticket in jobs]
    listed = [{"stage": stage, "job": job} for stage, job in rows]
    output.print({"cancelled": listed}, "Cancelled:", table(["stage", "Slurm job"], rows))


def _keep_prefect_off_the_terminal() -> None:
    """Its server still gets the logs of the flow and its tasks."""
    logger = logging.getLogger("prefect")
    logger.propagate = False
    logger.addHandler(logging.NullHandler())
