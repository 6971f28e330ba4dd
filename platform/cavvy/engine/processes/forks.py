"""A host in a forked process, which starts at once and shares its parent's libraries.

Only a worker forks, and only one that has made no environment itself. So each fork imports the
user's code afresh, and ends with the worker's process group.
"""

import contextlib
import multiprocessing
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

from cavvy.engine.processes import watchdog
from cavvy.engine.processes.serving import answer_to
from cavvy.engine.processes.status import ProcessStatus, Watch
from cavvy.engine.processes.workers import Call, Host, pack_message, unpack_message
from cavvy.errors import CavvyError, RunError
from cavvy.outages import Hung, Outage

_CLOSING_SECONDS = 5


class Fork(Host):
    def __init__(self) -> None:
        context = multiprocessing.get_context("fork")
        self._connection, theirs = context.Pipe()
        self._status = ProcessStatus()
        self._process = context.Process(target=_serve, args=(theirs, self._status))
        self._process.start()
        theirs.close()
        self._unanswered = 0

    def send(self, key: int, action: str | Callable[..., Any], *args: Any) -> None:
        with contextlib.suppress(OSError):  # `receive` will say why.
            self._connection.send_bytes(pack_message(Call(key, action, args)))
        self._unanswered += 1

    def receive(self) -> Any:
        self._unanswered -= 1
        watch = Watch(self._status, outside=True)
        while not self._connection.poll(watch.interval):
            if watch.look() or not self._process.is_alive():
                raise self._death(watch)
        try:
            answer = unpack_message(self._connection.recv_bytes())
        except (EOFError, OSError):
            raise self._death(watch) from None
        if isinstance(answer, CavvyError):
            raise answer
        return answer

    def abandon(self) -> None:
        while self._unanswered:
            with contextlib.suppress(CavvyError):
                self.receive()

    def close(self) -> None:
        # Later forks hold this end too, so closing it would tell nobody.
        with contextlib.suppress(OSError):
            self._connection.send_bytes(b"")
        self._process.join(_CLOSING_SECONDS)
        self._process.kill()
        self._process.join()
        self._connection.close()

    def _death(self, watch: Watch) -> RunError:
        is_hung = watch.is_overdue
        self._process.join(0 if is_hung else 1)
        self._process.kill()
        self._process.join()
        if is_hung:
            return Hung(watch.complaint())
        return Outage(f"A process {self._status.ending(self._process.exitcode or 0)}.")


def _serve(connection: Connection, status: ProcessStatus) -> None:
    watchdog.adopt(status)
    host = Host()
    with contextlib.suppress(EOFError, OSError):
        while payload := connection.recv_bytes():
            connection.send_bytes(answer_to(payload, host, []) or b"")
    host.close()
