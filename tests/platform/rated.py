"""Datasets and environments for the tests of feedback."""

import gymnasium
import numpy as np
from gymnasium import spaces

import cavvy


class Dial(gymnasium.Env):
    """Shows a random number, and pays `scale` times it for action 1 and nothing for action 0."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012
    observation_space = spaces.Box(-1, 1, (1,), np.float32)
    action_space = spaces.Discrete(2)

    def __init__(self, scale=1.0, length=5, render_mode=None):
        self.scale, self.length, self.render_mode = scale, length, render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self._next(), {}

    def step(self, action):
        reward, self.time = self.scale * self.seen[0] * action, self.time + 1
        return self._next(), float(reward), False, self.time >= self.length, {}

    def render(self):
        return np.full((16, 16, 3), 100 + 100 * self.seen[0], np.uint8)

    def _next(self):
        self.seen = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.seen


class Cliff(Dial):
    """Pays `scale` at each step, and action 1 ends the episode."""

    def step(self, action):
        observation, _, _, truncated, info = super().step(action)
        return observation, self.scale, action == 1, truncated, info


def dials(name="dials", episodes=6, length=5, seed=0, expert=False):
    """Store episodes of `Dial`, played at random or perfectly, and return them."""
    generator, made = np.random.default_rng(seed), []
    for _ in range(episodes):
        seen = generator.uniform(-1, 1, (length + 1, 1)).astype(np.float32)
        actions = (seen[:-1, 0] > 0).astype(int) if expert else generator.integers(2, size=length)
        made.append({"observations": seen, "actions": actions, "rewards": seen[:-1, 0] * actions})
    cavvy.import_dataset(made, name, env=Dial)
    return made
