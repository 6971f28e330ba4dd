"""The far end of a worker: the process that takes calls and answers them."""

import contextlib
import gc
import importlib
import io
import os
import sys
from multiprocessing.connection import Connection
from typing import cast

import cloudpickle

from cavvy.engine.processes import watchdog
from cavvy.engine.processes.status import ProcessStatus
from cavvy.engine.processes.workers import Host, pack_message, unpack_message
from cavvy.errors import CavvyError, RunError, describe
from cavvy.references.objects import ImportContext
from cavvy.stops import handle_stops


def answer_to(payload: bytes, host: Host, import_context: list[ImportContext]) -> bytes | None:
    """An `ImportContext` gets no answer. The next call unpacks it, and can report a failure."""
    try:
        while import_context:
            import_context.pop().unpack()
        message = unpack_message(payload)
        if isinstance(message, ImportContext):
            import_context.append(message)
            return None
        host.send(*message[:2], *message[2])
        answer = host.receive()
        return pack_message(None) if answer is None else bytes(cloudpickle.dumps(answer))
    except Exception as error:
        known = isinstance(error, CavvyError)
        return bytes(cloudpickle.dumps(error if known else RunError(describe(error))))


def _serve(connection: Connection, status: ProcessStatus, preload: str) -> None:
    # A scheduler may signal every process of a job. The driver decides when to stop.
    handle_stops(lambda *_: None)
    cast(io.TextIOWrapper, sys.stdout).reconfigure(errors="backslashreplace")
    # Or a program that an environment starts would keep it open, and hide this process's death.
    os.set_inheritable(connection.fileno(), False)
    watchdog.adopt(status)
    gc.disable()  # Imports make millions of lasting objects, which need no sweeping.
    importlib.import_module(preload)
    gc.freeze()
    gc.enable()
    host, import_context = Host(), list[ImportContext]()
    with contextlib.suppress(EOFError, OSError):
        while True:
            if answer := answer_to(connection.recv_bytes(), host, import_context):
                connection.send_bytes(answer)
    host.close()
    sys.stdout.flush()
    os._exit(0)  # Tearing torch down would take half a second.


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])), ProcessStatus(int(sys.argv[2])), sys.argv[3])
