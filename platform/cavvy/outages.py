"""The kinds of failure that Cavvy tells apart, because each calls for another response."""

from cavvy.errors import InputError, RunError


class Outage(RunError):
    """A process, a node or a server went away. Nothing is wrong with the work itself."""


class Unwritable(InputError):
    """The workspace is full or read-only. In the middle of a run, that makes the run fail."""


class Misfit(InputError):
    """An environment returned something that its own spaces, or Gymnasium's API, rule out."""


class Hung(RunError):
    """An environment did not return from a call."""


class Raised(RunError):
    """An environment, an agent or another plugin raised an exception."""


class Superseded(RunError):
    """A lease ran out, and somebody else took it."""


def is_outage(error: BaseException | None) -> bool:
    """Whether an error comes down to an outage, however it has been wrapped since."""
    while error is not None:
        # SQLAlchemy sets this attribute when a connection broke.
        if isinstance(error, Outage) or getattr(error, "connection_invalidated", False):
            return True
        error = error.__cause__
    return False


def disk_full(place: object) -> Unwritable:
    return Unwritable(f"There is no space left for {place}. Free some on its disk.")


def read_only(place: object) -> Unwritable:
    return Unwritable(f"{place} is read-only. Make it writable, or use another workspace.")
