import logging
import shutil
import sys

import pytest

from tests.manual import budgets
from tests.manual.pages import ROOT
from tests.manual.reader import Reader


@pytest.fixture
def follow(cavvy, tmp_path, monkeypatch, request):
    """Follows a page in a folder that holds only what the page takes for granted."""

    def call(page):
        text = page.read_text()
        folder = tmp_path / "project"
        shutil.copytree(ROOT / "examples", folder / "examples")
        monkeypatch.chdir(folder)
        monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
        if "zoo:logs/" in text or "imitation:expert.npz" in text:
            data = request.getfixturevalue("data")
            shutil.copytree(data / "zoo", "logs")
            shutil.copy(data / "imitation/cartpole.npz", "expert.npz")
        for handler in logging.root.handlers:  # Prefect's keeps an earlier test's closed stream.
            if hasattr(handler, "console"):
                monkeypatch.setattr(handler.console, "file", sys.stderr)
        budgets.shrink(monkeypatch)
        Reader(cavvy, monkeypatch).follow(page)

    return call
