"""Environments as a user would keep them in a file. Every episode returns `length * prize`."""

import ctypes
import os
import time
from pathlib import Path

import gymnasium
import numpy as np


class Corridor(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 100, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, length=3, prize=1.0):
        self.length, self.prize = length, prize

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.place += 1
        return np.float32([self.place]), self.prize, self.place == self.length, False, {}


class Noisy(Corridor):
    def reset(self, **arguments):
        print("from Python")
        os.write(1, b"from a descriptor\n")
        ctypes.CDLL(None).printf(b"from C\n")
        return super().reset(**arguments)


class Broken(Corridor):
    def step(self, action):
        raise OSError("the [/red] wire came loose")


class Cursed(Corridor):
    """Ends every episode with a NaN."""

    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, np.nan if self.place == self.length else reward, *rest


class Tripwire(Corridor):
    """Makes the file `$TRIPWIRE` at its 300th step, and is slow from then on, or raises."""

    steps = 0

    def __init__(self, raises=False):
        super().__init__()
        self.raises, self.tripped = raises, False

    def step(self, action):
        self.steps += 1
        if self.steps == 300 and not (marker := Path(os.environ["TRIPWIRE"])).exists():
            marker.touch()
            self.tripped = True
            if self.raises:
                raise OSError("tripped")
        if self.tripped:
            time.sleep(0.02)
        return super().step(action)
