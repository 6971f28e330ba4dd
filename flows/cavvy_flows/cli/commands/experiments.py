"""`cavvy run`."""

import logging
import os
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from cavvy import RunError
from cavvy.inputs import user_path
from cavvy_flows.assignments import read_assignments
from cavvy_flows.cli.output import Json, Output, Quiet
from cavvy_flows.experiment_file import read_experiment, run_command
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


def run(
    file: File,
    /,
    *,
    overrides: Overrides = None,
    redo: Redo = None,
    check: Check = False,
    pool: Pool = None,
    ray: Ray = None,
    quiet: Quiet = False,
    json: Json = False,
) -> None:
    output = Output(json)
    experiment = read_experiment(file, read_assignments("--set", overrides or ()))
    if check:
        stages = {
            stage.name: {"job": stage.job}
            | stage.spec
            | ({"resources": stage.resources} if stage.resources else {})
            for stage in experiment.stages
        }
        rows = [[stage.name, stage.job, "\n".join(stage.needs)] for stage in experiment.stages]
        document = {"name": experiment.name, "status": "checked", "stages": stages}
        output.print(
            document, f"{experiment.name}: checked", table(["stage", "job", "needs"], rows)
        )
        return

    from cavvy_flows.orchestration.experiments import run_experiment

    if "PREFECT_LOGGING_LEVEL" not in os.environ:
        _keep_prefect_off_the_terminal()
    flags = [*(("--set", own) for own in overrides or ()), ("--pool", pool), ("--ray", ray)]
    words = [f"{flag}={value}" for flag, value in flags if value]
    experiment = replace(experiment, command=run_command(user_path(file), *words))
    result = run_experiment(experiment, redo=redo or (), quiet=quiet, pool=pool, ray=ray)
    output.print(result.to_json(), result)
    if result.error:
        raise RunError(result.error)


def _keep_prefect_off_the_terminal() -> None:
    """Its server still gets the logs of the flow and its tasks."""
    logger = logging.getLogger("prefect")
    logger.propagate = False
    logger.addHandler(logging.NullHandler())
