"""An environment that tells a test where it runs, and waits at a gate for as long as it is told."""

import json
import os
import time
import traceback
import weakref
from pathlib import Path

from corridor import Corridor

_trained = weakref.WeakKeyDictionary()  # Not an attribute, which a resume would bring back.


class Gated(Corridor):
    """Every 100 steps of training it leaves a file, and stays until that or `LABEL.hold` goes."""

    def __init__(self, folder, label):
        super().__init__()
        self.folder, self.label = Path(folder), label

    def step(self, action):
        is_training = any(f.f_code.co_name == "advance" for f, _ in traceback.walk_stack(None))
        if is_training:
            _trained[self] = _trained.get(self, 0) + 1
        if is_training and _trained[self] % 100 == 0:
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
