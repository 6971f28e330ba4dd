import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from cavvy_flows.cli import main


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cavvy(capfd):
    """The command line in this process, which saves importing torch for each call."""

    def call(*arguments):
        stdout = os.dup(1)
        try:
            status = main([str(argument) for argument in arguments])
        finally:
            os.dup2(stdout, 1)
            os.close(stdout)
        return Outcome(status, *capfd.readouterr())

    return call


@pytest.fixture
def start():
    """The command line in a process of its own, which ends with the test."""
    started = []

    def call(*arguments, **options):
        command = [sys.executable, "-m", "cavvy_flows", *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen(command, **pipes, **options))
        return started[-1]

    yield call
    for process in started:
        process.kill()
        process.communicate()


@pytest.fixture
def project(tmp_path):
    """A user's folder, with their environments in `corridor.py`."""
    folder = tmp_path / "my projét"
    folder.mkdir()
    shutil.copy(Path(__file__).with_name("corridor.py"), folder)
    return folder


@pytest.fixture(scope="session")
def prefect_api(tmp_path_factory):
    """One real Prefect server on loopback, for this process and those that it starts."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("PREFECT_")]:
            patch.delenv(name)
        patch.setenv("PREFECT_HOME", str(tmp_path_factory.mktemp("prefect")))
        from cavvy_flows import prefect_server

        with prefect_server():
            from prefect.settings import get_current_settings

            patch.setenv("PREFECT_API_URL", get_current_settings().api.url)
            yield os.environ["PREFECT_API_URL"]
