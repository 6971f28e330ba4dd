"""The errors that Cavvy reports without a traceback."""

import difflib
import os
import re
import traceback
from collections.abc import Iterable, Sequence

_LIBRARIES = (re.escape(os.path.dirname(file)) for file in (__file__, os.__file__))  # noqa: PTH120
_NOT_THE_USERS = re.compile(f"^({'|'.join(_LIBRARIES)})/|/cavvy_plugins/|^<frozen")


class CavvyError(Exception):
    """Something went wrong, and the message says what to do about it."""


class InputError(CavvyError, ValueError):
    """The request was refused before it changed anything. The command line exits with 2.

    `key` is the dotted path of the argument at fault, such as `env` or `settings.gamma`.
    """

    def __init__(self, message: str, key: str | None = None) -> None:
        super().__init__(message)
        self.key = key


class RunError(CavvyError):
    """Work began and could not finish. The command line exits with 1.

    `run` is the name of the stored run that failed, if there is one.
    """

    def __init__(self, message: str, run: str | None = None) -> None:
        super().__init__(message)
        self.run = run


class Interrupted(KeyboardInterrupt):
    """A signal stopped a run, which wrote a checkpoint first."""

    def __init__(self, message: str, signal: int) -> None:
        super().__init__(message)
        self.signal = signal


def damaged(kind: str, file: object) -> RunError:
    return RunError(f"The {kind} file {file} is missing, cut short or altered.")


def newer_version(what: object) -> InputError:
    return InputError(f"A newer version of Cavvy made {what}. Upgrade Cavvy to open it.")


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence to append to an error: the nearest known name, or else a short list of them."""
    by_lower = {option.lower(): option for option in known}
    nearest = difflib.get_close_matches(name.lower(), by_lower, n=1)
    if nearest:
        return f" Did you mean '{by_lower[nearest[0]]}'?"
    if 0 < len(by_lower) <= 15:
        return f" Choose from: {', '.join(sorted(by_lower.values()))}."
    return ""


def describe(error: BaseException) -> str:
    """An unexpected error in one line, with the place that raised it."""
    return f"{type(error).__name__}: {error}{place_of(traceback.extract_tb(error.__traceback__))}"


def place_of(frames: Sequence[traceback.FrameSummary]) -> str:
    """The innermost frame of the user's own, if any, in brackets, to append to a message."""
    outside = [frame for frame in frames if "site-packages" not in frame.filename]
    own = (
        [frame for frame in outside if not _NOT_THE_USERS.search(frame.filename)]
        or outside
        or frames
    )
    return f" ({own[-1].filename}, line {own[-1].lineno})" if own else ""


class UnlikeSpaces(InputError):
    """Agents that would share a policy have spaces that cannot be made equal."""
