"""`cavvy dashboard`."""

import contextlib
import errno
import socket
import subprocess
from typing import Annotated

from cyclopts import Parameter

from cavvy import CavvyError, InputError
from cavvy.children import Child
from cavvy_flows.cli.catching_up import catch_up

_CATCH_UP_SECONDS = 5
_HOST = (
    "The address to listen on. Default: 127.0.0.1. One that is not loopback needs a password in "
    "CAVVY_DASHBOARD_PASSWORD or CAVVY_DASHBOARD_PASSWORD_FILE, or Streamlit's OIDC login."
)


def dashboard(
    *,
    port: Annotated[int, Parameter(help="The port. Default: 8501.")] = 8501,
    host: Annotated[str, Parameter(help=_HOST)] = "127.0.0.1",
) -> None:
    host = host.strip("[]")
    _require_free(host, port)
    with Child("cavvy_dashboards.serve", host, str(port), stdout=subprocess.PIPE) as server:
        if refusal := server.stdout and server.stdout.read():
            raise InputError(refusal.decode().strip())
        while server.poll() is None:
            catch_up()
            with contextlib.suppress(subprocess.TimeoutExpired):
                server.wait(_CATCH_UP_SECONDS)
        if status := server.wait():
            raise CavvyError(f"The dashboard stopped with status {status}.")


def _require_free(host: str, port: int) -> None:
    if not 1 <= port <= 65535:
        raise InputError(f"--port must be between 1 and 65535, but is {port}.")
    try:
        with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind((host, port))
    except (OSError, TypeError) as error:
        if getattr(error, "errno", None) in (errno.EADDRINUSE, errno.EACCES):
            message = f"Port {port} is not available. Choose another with --port."
            raise InputError(message) from error
        raise InputError(f"--host should be an address of this machine, not '{host}'.") from error
