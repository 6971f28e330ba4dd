"""`cavvy delete`."""

from dataclasses import asdict
from typing import Annotated

from cyclopts import Parameter

import cavvy
from cavvy_flows.cli.output import Json, Output

Runs = Annotated[list[str], Parameter(name="RUN", help="Names or ids.", json_list=False)]


def delete(runs: Runs, /, *, json: Json = False) -> None:
    output = Output(json)
    deleted = cavvy.delete(*runs)
    lines = [f"Deleted the run '{name}'." for name in deleted.runs]
    lines += [f"Deleted the dataset '{name}'." for name in deleted.datasets]
    lines += [
        f"Kept the dataset '{name}', which has feedback or episodes of other runs."
        for name in deleted.kept_datasets
    ]
    output.print(asdict(deleted), *lines)
