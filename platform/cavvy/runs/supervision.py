"""A parent for the command line's process, which outlives an environment that brings that down."""

import atexit
import contextlib
import math
import os
import signal
import sys
import time

from cavvy.children import die_with_parent
from cavvy.engine.processes import watchdog
from cavvy.engine.processes.status import FINISHED, ProcessStatus, Watch
from cavvy.errors import CavvyError, RunError
from cavvy.runs.signals import ECHO_SECONDS
from cavvy.stops import STOPS

_HEARD = {signal.SIGINT, signal.SIGCHLD, *STOPS}
_WINDING_DOWN_SECONDS = 5


def supervise() -> None:
    """Fork, and return in the child. Call it before there are threads or connections.

    The parent exits as the child does. If that crashes or freezes, the parent marks its run as
    failed and raises `RunError`. Outside Linux, or under a debugger or profiler, nothing happens.
    """
    if sys.platform != "linux" or sys.gettrace() or sys.getprofile():
        return
    status = ProcessStatus()
    watch, (theirs, ours) = Watch(status, outside=True), os.pipe()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If ignored, it would take the status with it.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _HEARD)
    try:
        if not (child := os.fork()):
            os.close(ours)
            die_with_parent(theirs)
            watchdog.adopt(status)
            atexit.register(status.words.__setitem__, FINISHED, 1)
            return
        code = _wait(child, watch)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    if status.words[FINISHED] or (-code in STOPS and not status.run):
        sys.exit(code if code >= 0 else 128 - code)
    cause = watch.complaint() if watch.is_overdue else f"The process {status.ending(code)}."
    raise _failure(status.run, cause)


def _wait(child: int, watch: Watch) -> int:
    """Pass signals on until the child ends, and return its code."""
    interrupted = deadline = math.inf
    while not (ended := os.waitpid(child, os.WNOHANG))[0]:
        heard, now = signal.sigtimedwait(_HEARD, watch.interval), time.monotonic()
        if now > deadline:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
            raise KeyboardInterrupt
        if heard is None:
            if watch.look():
                os.kill(child, signal.SIGKILL)
        elif heard.si_signo != signal.SIGCHLD:
            # The terminal sends Ctrl-C to the child too, but may send a hang-up only here.
            if heard.si_signo != signal.SIGINT or heard.si_code <= 0:
                os.kill(child, heard.si_signo)
            if heard.si_signo == signal.SIGINT:
                if now > interrupted + ECHO_SECONDS:
                    deadline = min(deadline, now + _WINDING_DOWN_SECONDS)
                interrupted = min(interrupted, now)
    return os.waitstatus_to_exitcode(ended[1])


def _failure(run_id: str, cause: str) -> RunError:
    # These load SQLAlchemy, which the parent needs only now.
    from cavvy.runs.context import failure
    from cavvy.store import runs
    from cavvy.store.workspace import Workspace

    if not run_id:
        return RunError(cause)
    name = runs.find(Workspace.current(), run_id).name
    with contextlib.suppress(CavvyError), runs.RunWriter.reopen(Workspace.current(), run_id) as own:
        if own.run.status == "running":
            own.write(status="failed", error=cause)
    return failure(name, cause)
