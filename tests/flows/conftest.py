import shutil
import subprocess
import sys
from pathlib import Path

import pytest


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
