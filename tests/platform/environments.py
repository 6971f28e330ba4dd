"""Small environments whose every number is known."""

import os

import gymnasium
import numpy as np
from gymnasium import spaces


class Counting(gymnasium.Env):
    """Shows its step count and pays 1 a step. It reuses its observation array, as some do."""

    observation_space = spaces.Box(0, np.inf, (1,), np.float32)
    action_space = spaces.Discrete(2)

    def __init__(self, length=3, ending="terminated"):
        self.length, self.ending = length, ending
        self.seen = np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen[0] = 0
        return self.seen, {}

    def step(self, action):
        self.seen[0] += 1
        over = bool(self.length and self.seen[0] >= self.length)
        terminated, truncated = self.ending != "truncated", self.ending != "terminated"
        info = {"count": int(self.seen[0]), "word": "text"}
        return self.seen, 1.0, over and terminated, over and truncated, info


class Noting(Counting):
    """Notes every seed and action in lists that all copies share."""

    seeds: list = []  # noqa: RUF012
    played: list = []  # noqa: RUF012
    actions: list = []  # noqa: RUF012

    def __init__(self, action_space=None):
        super().__init__()
        self.action_space = action_space or spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.seeds.append(seed)
        return super().reset(seed=seed)

    def step(self, action):
        self.actions.append(action)
        self.played.append(self.np_random_seed)
        return super().step(action)


class Poisoned(Counting):
    """Gives a NaN on step `at` of the episode that began with `seed`, or of every episode."""

    def __init__(self, field="reward", seed=None, at=20):
        super().__init__(length=50)
        self.field, self.bad_seed, self.at = field, seed, at

    def reset(self, *, seed=None, options=None):
        self.doomed = self.bad_seed in (None, seed)
        return super().reset(seed=seed)

    def step(self, action):
        observation, reward, *rest = super().step(action)
        if self.doomed and observation[0] == self.at:
            if self.field == "reward":
                reward = float("nan")
            else:
                observation = observation * np.nan
        return observation, reward, *rest


class Unrepeatable(Counting):
    """Ignores its seed."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.seen + np.random.default_rng().random(dtype=np.float32), {}

    def step(self, action):
        observation, *rest = super().step(action)
        return observation + np.random.default_rng().random(dtype=np.float32), *rest


class Fragile(gymnasium.Wrapper):
    """CartPole, which raises or kills its process at one step for as long as a file exists."""

    def __init__(self, flag, at, fatal=False):
        super().__init__(gymnasium.make("CartPole-v1"))
        self.flag, self.at, self.fatal, self.count = flag, at, fatal, 0

    def reset(self, *, seed=None, options=None):
        self.is_training = seed % 4 == 0
        return super().reset(seed=seed)

    def step(self, action):
        self.count += self.is_training
        if self.count == self.at and os.access(self.flag, os.F_OK):
            if self.fatal:
                os.kill(os.getpid(), 9)
            raise OSError("the simulator lost its licence")
        return super().step(action)


class Threads(Counting):
    """Logs how many threads its process may use."""

    def step(self, action):
        import threadpoolctl
        import torch

        *rest, _ = super().step(action)
        blas = max(pool["num_threads"] for pool in threadpoolctl.threadpool_info())
        return *rest, {"torch": torch.get_num_threads(), "blas": blas}
