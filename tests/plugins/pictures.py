"""An environment of small pictures, each of which is unlike any other."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Snow(gymnasium.Env):
    """Noise with a bright half, which says which action pays. Episodes end at random."""

    action_space = spaces.Discrete(2)

    def __init__(self, side=16, longest=12):
        self.observation_space = spaces.Box(0, 255, (side, side), np.uint8)
        self.side, self.longest = side, longest

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = int(self.np_random.integers(1, self.longest + 1))
        return self.picture(), {}

    def step(self, action):
        reward, self.left = float(action == self.half), self.left - 1
        return self.picture(), reward, not self.left, False, {}

    def picture(self):
        self.half = int(self.np_random.integers(2))
        picture = self.np_random.integers(128, size=(self.side, self.side), dtype=np.uint8)
        picture.reshape(2, -1)[self.half] += 127
        return picture
