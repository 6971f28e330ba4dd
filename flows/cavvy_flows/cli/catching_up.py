"""Slurm jobs never write to the workspace, so commands bring their results in before they begin."""

import contextlib
import functools
import sys

from cavvy import CavvyError
from cavvy.slurm.folders import any_jobs
from cavvy.store.home import current_home


def catch_up() -> None:
    """It costs next to nothing where there are no jobs. A failure does not stop the command."""
    with contextlib.suppress(OSError):
        if not any_jobs(current_home()):
            return
        from cavvy.slurm.collecting import collect  # SQLAlchemy is slow to import.

        try:
            collect()
        except (CavvyError, OSError) as error:
            _warn_once(str(error).partition("\n")[0])


@functools.cache
def _warn_once(cause: str) -> None:
    print(f"Warning: Could not bring in the results of Slurm jobs. {cause}", file=sys.stderr)
