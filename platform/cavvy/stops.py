"""The signals besides Ctrl-C that ask a process to stop."""

import functools
import signal
from collections.abc import Callable
from types import FrameType
from typing import Any

STOPS = (signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
"""A terminal sends SIGHUP as it closes, and schedulers warn of a time limit with the last two."""


class _Own(functools.partial[None]):
    """A handler of Cavvy's, as opposed to one of the user's."""


def handle_stops(handler: Callable[[int, FrameType | None], None]) -> dict[int, Any]:
    """Install a handler, and return those that it replaces.

    It always gets SIGTERM. It gets no other that is ignored, as under `nohup`, or that the user's
    program handles.
    """
    current = {number: signal.getsignal(number) for number in STOPS}
    return {
        number: signal.signal(number, _Own(handler))
        for number, own in current.items()
        if number == signal.SIGTERM or own is signal.SIG_DFL or isinstance(own, _Own)
    }
