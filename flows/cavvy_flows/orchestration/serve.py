"""The process of the temporary Prefect server. Its argument is an inherited listening socket."""

import signal
import socket
import sys
from types import FrameType

import uvicorn
from prefect.server.api.server import create_app

from cavvy.stops import STOPS


class _Server(uvicorn.Server):
    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """A scheduler signals all of a job's processes, and a flow needs this one to stop."""
        self.should_exit |= sig == signal.SIGINT


if __name__ == "__main__":
    app = create_app(ephemeral=True, final=True)
    config = uvicorn.Config(app, log_level="error", lifespan="on", timeout_graceful_shutdown=1)
    for number in set(STOPS) - {signal.SIGTERM}:  # Uvicorn takes that one.
        signal.signal(number, signal.SIG_IGN)
    _Server(config).run([socket.socket(fileno=int(sys.argv[1]))])
