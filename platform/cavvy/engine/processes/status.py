"""What a process is doing, in memory that its parent can read even after it froze or died."""

import contextlib
import math
import mmap
import os
import signal
import tempfile
from typing import IO

from cavvy.errors import InputError

CALLS = ("", "constructor", "reset", "step", "close", "state_dict", "load_state_dict", "callback")
CALL, SERIAL, ROW, FINISHED, _WORDS = range(5)
_HANG_SECONDS = 600
_BYTES = 256


class ProcessStatus:
    """`words` holds the place in `CALLS` of the environment's call under way, a count of such
    calls, the row of the batch that it has reached, and whether the process ended in good order.

    Without a `descriptor` from `shared_file`, only a fork shares it.
    """

    def __init__(self, descriptor: int = -1) -> None:
        memory = memoryview(mmap.mmap(descriptor, _BYTES))
        self.words, self._run = memory[: 8 * _WORDS].cast("q"), memory[8 * _WORDS :]

    @staticmethod
    def shared_file() -> IO[bytes]:
        create = getattr(os, "memfd_create", None)  # It needs no disk. conda's Python lacks it.
        file = os.fdopen(create("status"), "r+b") if create else tempfile.TemporaryFile()  # noqa: SIM115
        file.truncate(_BYTES)
        return file

    @property
    def run(self) -> str:
        """The id of the run that the process is writing, if any."""
        return bytes(self._run).rstrip(b"\0").decode()

    @run.setter
    def run(self, run_id: str) -> None:
        self._run[:] = run_id.encode().ljust(len(self._run), b"\0")

    def ending(self, code: int) -> str:
        """How the process ended, given its return code, as the rest of a sentence about it."""
        how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with {code}"
        call = CALLS[self.words[CALL]]
        return f"{how} in the environment's {call}" if call else how


class Watch:
    """Look at a process's status every `interval` seconds to learn whether an environment hangs.

    It counts looks and reads no clock, so time that a machine or a process slept does not count.
    From `outside`, it first leaves the process time to notice by itself.
    """

    def __init__(
        self, status: ProcessStatus, outside: bool = False, limit: float | None = None
    ) -> None:
        self._status, self._limit = status, limit or hang_seconds() or math.inf
        self._patience = 1.1 * self._limit + 2 if outside else self._limit
        self.interval = min(1.0, self._limit / 4)
        self._seen, self._silent = status.words.tolist(), 0.0

    def look(self) -> bool:
        before, self._seen = self._seen, self._status.words.tolist()
        is_stuck = self._seen[CALL] and self._seen == before and self._silent < self._patience
        self._silent = self._silent + self.interval if is_stuck else 0.0
        return self.is_overdue

    @property
    def is_overdue(self) -> bool:
        return self._silent >= self._patience and self._seen == self._status.words.tolist()

    def complaint(self, place: str = "") -> str:
        return (
            f"The environment's {CALLS[self._seen[CALL]]} hung: it gave no answer in "
            f"{self._limit:g} s{place}. If it is only slow, raise CAVVY_HANG_SECONDS."
        )


def hang_seconds() -> float:
    """How long one call of one environment may take. 0 means for ever."""
    given = os.environ.get("CAVVY_HANG_SECONDS") or _HANG_SECONDS
    with contextlib.suppress(ValueError):
        if float(given) >= 0:
            return float(given)
    raise InputError(f"CAVVY_HANG_SECONDS should be a number, or 0 for no limit, not '{given}'.")
