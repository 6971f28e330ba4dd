"""`cavvy tournament`, which takes any number of policies."""

from typing import Annotated, Any

from cyclopts import Parameter

import cavvy
from cavvy.specs.games import TournamentSpec
from cavvy_flows.cli.commands.jobs import report
from cavvy_flows.cli.flags import with_flags
from cavvy_flows.cli.output import Json, Output, Quiet

_FIELDS = TournamentSpec.model_fields
Policy = Annotated[str, Parameter(help=_FIELDS["policies"].description)]


@with_flags(TournamentSpec, only=sorted(_FIELDS.keys() - {"policies"}, key=[*_FIELDS][::-1].index))
def tournament(
    given: dict[str, Any], *policies: Policy, quiet: Quiet = False, json: Json = False
) -> None:
    report(Output(json), lambda: cavvy.tournament(*policies, quiet=quiet, **given))
