"""File locks. The system releases one when its holder dies, however that happens."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path


@contextmanager
def hold(path: Path, patience: float) -> Iterator[None]:
    """Hold a lock, after waiting up to `patience` seconds for it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    deadline = time.monotonic() + patience
    with path.open("a") as file:
        while True:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise TimeoutError(f"{path} is still locked") from None
                time.sleep(0.02)
        yield


@contextmanager
def witness(path: Path) -> Iterator[None]:
    """Keep a locked file, if one can be made there. Afterwards it stays, unlocked."""
    with ExitStack() as stack:
        with suppress(OSError):
            stack.enter_context(hold(path, patience=1))
        yield


def is_abandoned(path: Path) -> bool:
    """Whether a witness has been left behind by the process that kept it."""
    try:
        with path.open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            return os.fstat(file.fileno()).st_nlink > 0
    except OSError:
        return False
