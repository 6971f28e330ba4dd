"""`cavvy completion`."""

from typing import Annotated, Literal

from cyclopts import Parameter
from rich.segment import Segment, Segments

from cavvy import InputError
from cavvy_flows import cli
from cavvy_flows.cli.output import Output

Shell = Annotated[Literal["bash", "zsh", "fish"], Parameter(help="The shell that will load it.")]


def completion(shell: Shell, /) -> None:
    output, app = Output(as_json=False), cli._app()
    for name in list(app):
        try:
            app[name]
        except InputError:  # A plugin's job whose extra is missing has no flags to offer.
            del app[name]
    output.print(None, Segments([Segment(app.generate_completion(shell=shell))]))
