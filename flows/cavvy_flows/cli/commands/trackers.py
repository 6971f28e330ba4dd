"""`cavvy sync`."""

from dataclasses import asdict
from typing import Annotated, Any

from cyclopts import Parameter

import cavvy
from cavvy.specs.base import Spec
from cavvy_flows.cli.flags import with_flags
from cavvy_flows.cli.output import Json, Output

Runs = Annotated[list[str], Parameter(name="RUN", help="Names or ids.", json_list=False)]


@with_flags(Spec, only=["plugins"])
def sync(
    given: dict[str, Any],
    runs: Runs,
    /,
    *,
    to: Annotated[str, Parameter(help="The tracker: mlflow, wandb, tensorboard or a plugin's.")],
    members: Annotated[bool, Parameter(help="Send each member's curves too.")] = False,
    json: Json = False,
) -> None:
    output = Output(json)
    synced = cavvy.sync(*runs, to=to, members=members, **given)
    lines = [
        f"Sent {own.points:,} new point{'s' * (own.points != 1)} of '{own.run}'. {own.address}"
        for own in synced
    ]
    output.print([asdict(own) for own in synced], *lines)
