"""Standard output holds a command's result and nothing else."""

import contextlib
import errno
import json
import os
import stat
import sys
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar

from cyclopts import Parameter
from rich.console import Console, RenderableType

from cavvy import CavvyError, RunError
from cavvy.runs.shielding import Shield

Json = Annotated[bool, Parameter(help="Print the result as one JSON document.")]
Quiet = Annotated[bool, Parameter(help="Show no progress.")]
RunName = Annotated[str, Parameter(help="The name or id of a run.")]
_NOBODY_READS = (errno.EPIPE, errno.ECONNRESET, errno.EIO)
"""A pipe, a socket or a terminal has been closed."""


class Output:
    """Takes standard output for the result, for the rest of the process.

    Whatever else writes there, be it an environment, a C library or a worker, reaches standard
    error. That holds until the process ends, because C libraries flush their buffers only then.
    """

    shield: ClassVar[Shield | None] = None
    """The result goes around it, since a script must learn if that cannot be written."""

    def __init__(self, as_json: bool) -> None:
        self.as_json = as_json
        own = os.dup(self.shield.originals.get(1, 1) if self.shield else 1)
        self._stream = os.fdopen(own, "w", encoding=sys.stdout.encoding, errors="replace")
        os.dup2(2, 1)

    def print(self, data: Any, *views: RenderableType) -> None:
        """Print `data` for a script, or `views` for a person."""
        text = json.dumps(data, indent=2, default=str) + "\n" if self.as_json else self._text(views)
        if self.shield:
            self.shield.drain()
        is_file = stat.S_ISREG(os.fstat(self._stream.fileno()).st_mode)
        try:
            with self._stream as stream:
                stream.write(text)
        except OSError as error:
            if is_file or error.errno not in _NOBODY_READS:
                cause = f"its result could not be printed: {error.strerror}"
                raise CavvyError(f"The work is done, but {cause}.") from error

    def print_failed(self, error: RunError) -> None:
        """A script gets the result of a run that failed too, if that can still be read."""
        if error.run and self.as_json:
            from cavvy.results import show

            with contextlib.suppress(CavvyError):
                self.print(show(error.run).to_json())

    def _text(self, views: Sequence[RenderableType]) -> str:
        width = None if self._stream.isatty() else 200
        console = Console(
            file=self._stream, width=width, markup=False, emoji=False, highlight=False
        )
        with console.capture() as captured:
            for view in views:
                console.print(view, crop=False)
        return captured.get()
