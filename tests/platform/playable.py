"""Environments for demonstration sessions. Each process imports this module by name."""

import os
import subprocess
import sys

import gymnasium
import numpy as np
from gymnasium import spaces


class Path(gymnasium.Env):
    """Three steps to the right, from a place that the seed picks. It cannot render."""

    action_names = ("left", "right", "break", "hang")

    def __init__(self, reward=1.0, has_child=False):
        self.observation_space = spaces.Box(-np.inf, np.inf, (2,))
        self.action_space, self.reward = spaces.Discrete(4, start=-1), reward
        sleep = [sys.executable, "-c", "import time; time.sleep(300)"]
        self.child = subprocess.Popen(sleep).pid if has_child else os.getpid()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen = np.array([0, self.np_random.integers(10**6)], np.float32)
        return self.seen, self._info()

    def step(self, action):
        if action == 1:
            raise OSError("the bridge fell")
        if action == 2:
            sum(range(10**15))  # This never lets another thread run.
        self.seen[0] += 1 if action == 0 else -1
        return self.seen, self.reward * self.seen[0], self.seen[0] == 3, False, self._info()

    def _info(self):
        mask = np.array([self.seen[0] > 0, True, True, True])
        return {"action_mask": mask, "processes": [os.getpid(), self.child]}
