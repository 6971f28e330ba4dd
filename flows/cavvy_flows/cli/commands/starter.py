"""`cavvy init` and `cavvy schema`."""

import json as json_format
import os
import shlex
from importlib import resources
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter
from rich.text import Text

from cavvy import jobs
from cavvy.experiments.schema import experiment_schema
from cavvy.files import new_path
from cavvy_flows.cli.flags import with_flags
from cavvy_flows.cli.output import Json, Output

EXPERIMENT, SCHEMA = "experiment.yaml", "cavvy.schema.json"
Folder = Annotated[Path, Parameter(help="Where to write it: this folder by default.")]


def init(folder: Folder = Path(), /, *, json: Json = False) -> None:
    output, folder = Output(json), folder.expanduser()
    experiment, beside = folder / EXPERIMENT, folder / SCHEMA
    is_new = not os.path.lexists(beside)
    with new_path(experiment) as partial:
        partial.write_bytes(resources.files(__package__).joinpath("starter.yaml").read_bytes())
        if is_new:
            with new_path(beside) as partial_schema:
                partial_schema.write_text(json_format.dumps(experiment_schema(), indent=2))
    steps = [] if folder.resolve() == Path.cwd() else [f"cd {shlex.quote(str(folder))}"]
    steps += [f"cavvy run {EXPERIMENT}", "cavvy dashboard"]
    lines = [
        f"Wrote {experiment}, and {beside} for your editor."
        if is_new
        else f"Wrote {experiment}, and left {beside} as it was.",
        f"After installing a plugin, renew that with: cavvy schema > {SCHEMA}",
        "Next:",
        *(f"  {step}" for step in steps),
    ]
    data = {"experiment": str(experiment), "schema": str(beside)}
    output.print(data, *(Text(line, no_wrap=True, overflow="ignore") for line in lines))


@with_flags(jobs.Spec, only=["plugins"])
def schema(given: dict[str, Any]) -> None:
    output = Output(as_json=True)
    output.print(experiment_schema(**given))
