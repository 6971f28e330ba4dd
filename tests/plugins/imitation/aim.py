"""A task of one step, with actions outside [-1, 1]."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Aim(gymnasium.Env):
    """Pays minus the distance between the action and 4 plus what it shows."""

    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Box(2, 6, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.shown, {}

    def step(self, action):
        return self.shown, -abs(float(action[0] - 4 - self.shown[0])), True, False, {}
