"""Standard output holds a command's result and nothing else."""

import contextlib
import json
import os
import sys
from typing import Annotated, Any

from cyclopts import Parameter
from rich.console import Console, RenderableType

from cavvy import CavvyError, RunError

Json = Annotated[bool, Parameter(help="Print the result as one JSON document.")]
Quiet = Annotated[bool, Parameter(help="Show no progress.")]
RunName = Annotated[str, Parameter(help="The name or id of a run.")]


class Output:
    """Takes standard output for the result, for the rest of the process.

    Whatever else writes there, be it an environment, a C library or a worker, reaches standard
    error. That holds until the process ends, because C libraries flush their buffers only then.
    """

    def __init__(self, as_json: bool) -> None:
        self.as_json = as_json
        sys.stdout.flush()
        self._stream = os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding, errors="replace")
        os.dup2(2, 1)

    def print(self, data: Any, *views: RenderableType) -> None:
        """Print `data` for a script, or `views` for a person."""
        with self._stream as stream:
            if self.as_json:
                print(json.dumps(data, indent=2, default=str), file=stream)
                return
            width = None if stream.isatty() else 200
            console = Console(file=stream, width=width, markup=False, emoji=False, highlight=False)
            for view in views:
                console.print(view, crop=False)

    def print_failed(self, error: RunError) -> None:
        """A script gets the result of a run that failed too, if that can still be read."""
        if error.run and self.as_json:
            from cavvy.results import show

            with contextlib.suppress(CavvyError):
                self.print(show(error.run).to_json())
