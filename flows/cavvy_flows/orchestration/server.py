"""A temporary Prefect server for those who have none."""

import atexit
import functools
import http.client
import os
import signal
import socket
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock
from prefect.settings import get_current_settings, temporary_settings

from cavvy import CavvyError
from cavvy.children import Child

_HOST = "127.0.0.1"


@contextmanager
def prefect_server() -> Iterator[None]:
    """Run flows against the configured Prefect server, or else one that ends with this process.

    Prefect's own temporary server would outlive a killed process, and would die at Ctrl-C before
    the flow had reported its state.
    """
    if get_current_settings().api.url:
        yield
    else:
        with temporary_settings({"api.url": _start(get_current_settings().home)}):
            yield


@functools.cache
def _start(home: Path) -> str:
    home.mkdir(parents=True, exist_ok=True)
    log_path = home / "cavvy-server.log"
    # Two servers that start together would both try to create the database.
    with FileLock(home / "cavvy-server.lock"), log_path.open("a") as log:
        log.truncate(0)
        with socket.create_server((_HOST, 0)) as listener:
            port, descriptor = listener.getsockname()[1], listener.fileno()
            server = Child(
                f"{__package__}.serve",
                str(descriptor),
                pass_fds=[descriptor],
                stdout=log,
                stderr=subprocess.STDOUT,
            )
            _SERVERS.callback(_SERVERS.enter_context(server).send_signal, signal.SIGINT)
        if not _answers(port):
            raise CavvyError(f"The temporary Prefect server did not start. See {log_path}.")
    bypassed = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    os.environ["no_proxy"] = f"{bypassed},{_HOST}" if bypassed else _HOST
    return f"http://{_HOST}:{port}/api"


def _answers(port: int) -> bool:
    """The port is already listening, so one request waits until the server is ready or gone."""
    limit = get_current_settings().server.ephemeral.startup_timeout_seconds
    connection = http.client.HTTPConnection(_HOST, port, timeout=limit)
    try:
        connection.request("GET", "/api/health")
        return connection.getresponse().status == http.client.OK
    except (OSError, http.client.HTTPException):
        return False
    finally:
        connection.close()


_SERVERS = ExitStack()
atexit.register(_SERVERS.close)
