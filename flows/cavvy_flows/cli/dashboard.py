"""`cavvy dashboard`."""

import socket
from importlib.util import find_spec
from typing import Annotated

from cyclopts import Parameter

from cavvy import CavvyError, InputError
from cavvy_flows.tether import tethered

_HOST = "127.0.0.1"
_OPTIONS = {
    "server.address": _HOST,
    "server.headless": "true",
    "server.fileWatcherType": "none",
    "browser.gatherUsageStats": "false",
    "client.toolbarMode": "viewer",
}


def dashboard(*, port: Annotated[int, Parameter(help="The port. Default: 8501.")] = 8501) -> None:
    _require_free(port)
    app = find_spec("cavvy_dashboards.app")
    assert app is not None and app.origin is not None
    options = [f"--{key}={value}" for key, value in (_OPTIONS | {"server.port": port}).items()]
    with tethered("streamlit", "run", app.origin, *options) as server:
        if status := server.wait():
            raise CavvyError(f"The dashboard stopped with status {status}.")


def _require_free(port: int) -> None:
    if not 1 <= port <= 65535:
        raise InputError(f"--port must be between 1 and 65535, but is {port}.")
    try:
        socket.create_server((_HOST, port)).close()
    except OSError as error:
        raise InputError(f"Port {port} is not available. Choose another with --port.") from error
