"""Real servers on loopback. Each ends with the block that started it."""

import contextlib
import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.flows.waiting import until

ROOT = Path(__file__).parents[1]
PASSWORD = "hunter2-%2Fsecret"
"""As a URL spells it."""


def program(name):
    """On the path, where `.ci/run` puts programs, or where Debian puts servers."""
    folders = [
        ROOT / ".venv-tools" / "bin",
        "/usr/sbin",
        *sorted(Path("/usr/lib/postgresql").glob("*/bin"))[::-1],
    ]
    found = shutil.which(name, path=os.pathsep.join([os.environ["PATH"], *map(str, folders)]))
    if found is None:
        pytest.skip(f"needs the program {name}")
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Postgres:
    def __init__(self, folder, port):
        self._folder, self.port = folder, port or free_port()
        self._user = {"user": "nobody"} if os.geteuid() == 0 else {}  # It refuses to run as root.
        (folder / "password").write_text(PASSWORD.replace("%2F", "/"))
        if self._user:
            shutil.chown(folder, "nobody")
        command = [program("initdb"), "data", "-U", "cavvy", "-A", "scram-sha-256", "--no-sync"]
        command += ["--pwfile", "password", "-E", "UTF8", "--no-locale"]
        subprocess.run(command, cwd=folder, check=True, capture_output=True, **self._user)

    def start(self):
        options = ["-h", "127.0.0.1", "-p", str(self.port), "-k", "", "-F"]
        with (self._folder / "log").open("a") as log:
            self._process = subprocess.Popen(
                [program("postgres"), "-D", "data", *options],
                cwd=self._folder,
                stderr=log,
                **self._user,
            )
        until(self._answers)

    def stop(self):
        """Without warning, as in a crash."""
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()

    def new_database(self):
        name = f"test_{secrets.token_hex(4)}"
        with self.connect() as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def url(self, name):
        return f"postgresql://cavvy:{PASSWORD}@127.0.0.1:{self.port}/{name}"

    def connect(self):
        import psycopg

        return psycopg.connect(self.url("postgres"), autocommit=True)

    def _answers(self):
        import psycopg

        assert self._process.poll() is None, (self._folder / "log").read_text()
        with contextlib.suppress(psycopg.OperationalError), self.connect():
            return True


@contextlib.contextmanager
def postgres(port=None):
    pytest.importorskip("psycopg")
    # Not in pytest's folder, which only its owner may enter.
    with tempfile.TemporaryDirectory(prefix="cavvy-postgres-") as folder:
        server = Postgres(Path(folder), port)
        server.start()
        try:
            yield server
        finally:
            server.stop()
