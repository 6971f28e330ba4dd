"""Another tool's file that does not hold what its writer puts there."""

import contextlib
from collections.abc import Iterator

from cavvy import InputError


@contextlib.contextmanager
def reading(where: object, kind: str | None = None) -> Iterator[None]:
    """Report whatever a parser raises as damage to `where`, which should be `kind`."""
    try:
        yield
    except InputError:
        raise
    except FileNotFoundError as error:
        raise InputError(f"{where} is incomplete: {error}") from error
    except Exception as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        otherwise = f"not {kind}" if kind else "cut short"
        raise InputError(f"{where} is damaged or {otherwise}: {cause}.") from error
