"""Trackers that go wrong. They import nothing slow, since each runs in a new process."""

import importlib
import os
import sys
import time
from pathlib import Path

from cavvy.contracts import Tracker


class Keeping(Tracker):
    """Keeps a line for each point, in its folder."""

    def open(self, run):
        self.file = run.folder / "points"
        self.file.touch()
        return {key: int(step) for key, step in map(str.split, self.file.read_text().splitlines())}

    def write(self, points):
        with self.file.open("a") as file:
            file.writelines(f"{point.key} {point.step}\n" for point in points)

    def close(self, result):
        self.file.with_name("status").write_text(result.status)


class Light(Keeping):
    """Fails if a tracker's process has the cost of importing torch."""

    def close(self, result):
        for name in ("mlflow", "tensorboard", "wandb"):
            importlib.import_module(f"cavvy_plugins.trackers.{name}")
        assert "torch" not in sys.modules


class Forgetful(Keeping):
    """Takes half of each batch, and then says that it failed."""

    def write(self, points):
        super().write(points[:600])
        if points[600:]:
            raise ConnectionError("the answer was lost")


class Hanging(Keeping):
    def open(self, run):
        Path(os.environ["CAVVY_HOME"], "pid").write_text(str(os.getpid()))
        time.sleep(3600)


class Crashing(Keeping):
    def open(self, run):
        os._exit(7)


class Indiscreet(Keeping):
    def open(self, run):
        print(os.environ["LAB_TOKEN"])
        raise PermissionError(f"{os.environ['LAB_URI']} refused {os.environ['LAB_TOKEN']}")
