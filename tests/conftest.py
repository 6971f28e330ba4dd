import os
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    """Every test gets an empty workspace."""
    home = tmp_path / "workspace"
    monkeypatch.setenv("CAVVY_HOME", str(home))
    for name in ("CAVVY_DATABASE_URL", "CAVVY_ARTIFACTS"):
        monkeypatch.delenv(name, raising=False)
    return home


def pytest_configure(config):
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")


@pytest.fixture
def data():
    """Real files from other tools, in the folder that CAVVY_TEST_DATA names."""
    folder = os.environ.get("CAVVY_TEST_DATA")
    if not folder:
        pytest.skip("needs sample files from the Zoo and imitation: set CAVVY_TEST_DATA")
    return Path(folder)
