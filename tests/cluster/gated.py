"""An environment that tells a test where it runs, and waits at a gate for as long as it is told."""

import json
import os
import time
from pathlib import Path

from corridor import Corridor


class Gated(Corridor):
    """Every 100 steps it leaves a file, and stays until that or `LABEL.hold` is gone."""

    def __init__(self, folder, label):
        super().__init__()
        self.folder, self.label, self.steps = Path(folder), label, 0

    def step(self, action):
        self.steps += 1
        if self.steps % 100 == 0:
            place = {"label": self.label, "pid": os.getpid(), "machine": os.environ.get("MACHINE")}
            with (self.folder / "places").open("a") as places:
                print(
                    json.dumps(place | {"gpus": os.environ.get("CUDA_VISIBLE_DEVICES")}),
                    file=places,
                )
            (gate := self.folder / f"{self.label}.at.{os.getpid()}").touch()
            while gate.exists() and (self.folder / f"{self.label}.hold").exists():
                time.sleep(0.05)
            gate.unlink(missing_ok=True)
        observation, reward, *rest = super().step(action)
        return observation, reward * action + self.np_random.random(), *rest
