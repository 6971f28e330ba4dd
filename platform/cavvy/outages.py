"""Failures of the machinery under a run, which another attempt may get past."""

from cavvy.errors import RunError


class Outage(RunError):
    """A process, a node or a server went away. Nothing is wrong with the work itself."""


def is_outage(error: BaseException | None) -> bool:
    """Whether an error comes down to an outage, however it has been wrapped since."""
    while error is not None:
        # SQLAlchemy sets this attribute when a connection broke.
        if isinstance(error, Outage) or getattr(error, "connection_invalidated", False):
            return True
        error = error.__cause__
    return False
