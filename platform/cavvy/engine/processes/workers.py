"""An object that answers the same calls in this process or in a child of its own.

A child never imports `__main__`. It gets what it needs by cloudpickle over a private socket, and
exits as soon as its parent does, even in the middle of a call.
"""

import contextlib
import os
import socket
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle

from cavvy.children import Child
from cavvy.engine.processes.status import ProcessStatus, Watch
from cavvy.errors import CavvyError, InputError, RunError, describe
from cavvy.outages import Hung, Outage, Raised
from cavvy.references.objects import ImportContext

_SERVING = "cavvy.engine.processes.serving"
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
_BARE = b"!"


class Call(NamedTuple):
    key: int
    action: str | Callable[..., Any]
    args: tuple[Any, ...]


@dataclass(frozen=True)
class Allowance:
    """What a stage's process may use. Only `planned` and `threads` bear on its results."""

    planned: int
    """The cores that its cohorts are laid out for."""
    threads: int
    """The most that a cohort takes."""
    cores: int
    gpus: int
    ray: str | None
    """The cluster that has those cores and GPUs, unless this machine does."""


ALLOWANCE: ContextVar[Allowance | None] = ContextVar("allowance", default=None)


def cores() -> int:
    """How many cores this process may use, within a container's quota and a stage's share."""
    if (allowance := ALLOWANCE.get()) and not allowance.ray:
        return allowance.cores
    count = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    with contextlib.suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        count = min(count, max(1, quota // period))
    return count


@dataclass(frozen=True)
class Kept:
    """As an argument, stands for an object that the host makes once and closes last."""

    factory: Callable[[], Any]


class Host:
    """Holds objects in this process. A call runs when its answer is asked for."""

    machine = ""
    """Hosts with the same one share their memory."""

    def __init__(self) -> None:
        self._objects: dict[int, Any] = {}
        self._kept: dict[Kept, Any] = {}
        self._calls: list[tuple[int, Any, tuple[Any, ...]]] = []

    def prepare(self, data: Any, live: bytes | None = None) -> None:
        """Make the objects that some plain data names available.

        `live` replaces the objects from a script, as they are now, with an earlier pickle.
        """

    def send(self, key: int, action: str | Callable[..., Any], *args: Any) -> None:
        """Call a method of the object `key` by name, or make that object with a factory."""
        self._calls.append((key, action, args))

    def receive(self) -> Any:
        key, action, args = self._calls.pop(0)
        try:
            if isinstance(action, str):
                return getattr(self._objects[key], action)(*args)
            self._objects[key] = action(*map(self._resolved, args))
        except CavvyError:
            raise
        except (Exception, SystemExit) as error:
            raise Raised(describe(error)) from error
        return None

    def abandon(self) -> None:
        """Nobody will ask for the answers that are still due."""
        self._calls.clear()

    def close(self) -> None:
        for held in (self._objects, self._kept):
            while held:
                with contextlib.suppress(Exception):
                    held.popitem()[1].close()

    def _resolved(self, argument: Any) -> Any:
        if not isinstance(argument, Kept):
            return argument
        if argument not in self._kept:
            self._kept[argument] = argument.factory()
        return self._kept[argument]


class Worker(Host):
    """Holds objects in a child process, which starts to import `preload` at once.

    The child has the descriptors of `files` too, under the same numbers.
    """

    def __init__(
        self,
        preload: str,
        threads: int | None,
        variables: Mapping[str, str] = {},
        files: Sequence[int] = (),
    ) -> None:
        ours, theirs = socket.socketpair()
        environment = os.environ | dict.fromkeys(_THREAD_VARIABLES if threads else (), str(threads))
        environment |= variables
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, sys.path))
        with theirs, ProcessStatus.shared_file() as shared:
            self._status = ProcessStatus(shared.fileno())
            self._watch = Watch(self._status, outside=True)
            handed = [theirs.fileno(), shared.fileno()]
            self._process = Child(
                _SERVING,
                *map(str, handed),
                preload,
                stdout=2,
                pass_fds=[*handed, *files],
                env=environment,
            )
        self._connection = Connection(ours.detach())
        self._unanswered = self._abandoned = 0
        self.is_used = False
        self._closed = threading.Event()
        threading.Thread(target=self._keep_watch, daemon=True).start()

    def prepare(self, data: Any, live: bytes | None = None) -> None:
        import_context = ImportContext.pack(data)
        self._write(replace(import_context, live=live or import_context.live))

    def send(self, key: int, action: str | Callable[..., Any], *args: Any) -> None:
        self._write(Call(key, action, args))
        self._unanswered += 1
        self.is_used = True

    def has_answer(self, seconds: float) -> bool:
        """Whether `receive` would return at once, after waiting up to `seconds` for that."""
        return self._connection.poll(seconds)

    def signal(self, number: int) -> None:
        self._process.send_signal(number)

    def receive(self) -> Any:
        try:
            answer = unpack_message(self._connection.recv_bytes())
        except (EOFError, OSError):
            raise self._death() from None
        self._unanswered -= 1
        if isinstance(answer, CavvyError):
            raise answer
        return answer

    def abandon(self) -> None:
        self._abandoned = self._unanswered

    def close(self) -> None:
        self._closed.set()
        self._connection.close()
        has_environments_to_close = self.is_used and not self._unanswered
        self._process.close(5 if has_environments_to_close else 0)

    def _write(self, message: Any) -> None:
        payload = pack_message(message)
        while self._abandoned:
            self._abandoned -= 1
            with contextlib.suppress(CavvyError):
                self.receive()
        try:
            self._connection.send_bytes(payload)
        except OSError:
            raise self._death() from None

    def _keep_watch(self) -> None:
        """A dead worker's forks would keep its socket open, and the driver waiting."""
        while not self._closed.wait(self._watch.interval):
            if self._watch.look() or self._process.poll() is not None:
                self._process.kill()
                return

    def _death(self) -> RunError:
        code = self._process.wait()
        self._process.kill()
        if self._watch.is_overdue:
            return Hung(self._watch.complaint())
        return Outage(f"A worker process {self._status.ending(code)}.")


def call_all(calls: Sequence[tuple[Host, int, Any, *tuple[Any, ...]]]) -> list[Any]:
    """Start every call before waiting for any. Each is a host and the arguments of its `send`."""
    try:
        for host, key, action, *args in calls:
            host.send(key, action, *args)
        return [host.receive() for host, *_ in calls]
    except BaseException:
        for host, *_ in calls:
            host.abandon()
        raise


def unpack_message(payload: bytes) -> Any:
    if payload.startswith(_BARE):
        return None if payload == _BARE else (0, payload[1:].decode(), ())
    return cloudpickle.loads(payload)


def pack_message(message: Any) -> bytes:
    """A call with no arguments and an answer of None, as in a shared step, need no pickle."""
    if message is None:
        return _BARE
    if type(message) is Call and not (message.key or message.args) and type(message.action) is str:
        return _BARE + message.action.encode()
    try:
        return bytes(cloudpickle.dumps(message))
    except Exception as error:
        raise InputError(f"Could not send to a worker process: {describe(error)}") from error
