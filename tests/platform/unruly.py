"""Environments as people write them, each with one habit that batching could get wrong."""

import fcntl
import itertools
import random
from pathlib import Path

import gymnasium
import numpy as np
import torch
from gymnasium import spaces

from tests.platform.environments import Counting

TANK = {"level": 0}


class Tank(Counting):
    """All copies in a process fill one tank. Alone, one needs 12 steps for that."""

    def reset(self, *, seed=None, options=None):
        TANK["level"] = 0
        return super().reset(seed=seed)

    def step(self, action):
        TANK["level"] += 1
        return self.seen, 1.0, TANK["level"] >= 12, False, {}

    def render(self):
        return np.full((16, 16, 3), 20 * TANK["level"], np.uint8)


class NoisyTank(Tank):
    def __init__(self, render_mode=None):
        super().__init__()

    def step(self, action):
        _, *rest = super().step(action)
        return np.random.default_rng().random(1, np.float32), *rest


class Solver(Counting):
    """A process can start it only once, ever."""

    started = False

    def __init__(self):
        if Solver.started:
            raise RuntimeError("the solver is running")
        Solver.started = True
        super().__init__(length=7)


class Arm(gymnasium.Wrapper):
    """CartPole behind a lock that one process on the machine can hold. It notes each opening."""

    def __init__(self, port, waits=False):
        self.port = Path(port).open("a")  # noqa: SIM115
        fcntl.flock(self.port, fcntl.LOCK_EX | (0 if waits else fcntl.LOCK_NB))
        print("opened", file=self.port, flush=True)
        super().__init__(gymnasium.make("CartPole-v1"))

    def close(self):
        self.port.close()


class Weeks(Counting):
    """Each reset moves on a week, and each of an episode's three steps pays the week's number."""

    week = -1

    def reset(self, *, seed=None, options=None):
        self.week += 1
        return super().reset(seed=seed)

    def step(self, action):
        seen, _, *rest = super().step(action)
        return seen + self.week, self.week * (1 + action * self.pays_action), *rest

    pays_action = 0


class PaidWeeks(Weeks):
    pays_action = 1


class Cycled(Counting):
    """Like `Weeks`, but the week comes out of a generator."""

    def __init__(self):
        super().__init__()
        self.weeks = (week for week in itertools.count())

    def reset(self, *, seed=None, options=None):
        self.week = next(self.weeks)
        return super().reset(seed=seed)

    def step(self, action):
        seen, _, *rest = super().step(action)
        return seen + self.week, float(self.week), *rest


class Saving(Cycled):
    week = -1

    def state_dict(self):
        return {"week": self.week}

    def load_state_dict(self, state):
        self.week = state["week"]
        self.weeks = (week for week in itertools.count(self.week + 1))


class Ladder(Counting):
    """Forty steps with action 1 earn the next level, which random play never does."""

    def __init__(self):
        super().__init__(length=40)
        self.level, self.flawless = 1, False

    def reset(self, *, seed=None, options=None):
        self.level += self.flawless
        self.flawless = False
        self.missed = False
        return super().reset(seed=seed)

    def step(self, action):
        seen, _, over, *rest = super().step(action)
        self.missed |= action != 1
        self.flawless = over and not self.missed
        return seen, float(self.level * over), over, *rest


def always_one(state, observation):
    return state, 1


class Heavier(gymnasium.Wrapper):
    """Makes the pole heavier with each episode."""

    episodes = 0

    def reset(self, *, seed=None, options=None):
        self.episodes += 1
        self.unwrapped.gravity = 9.8 + self.episodes
        return self.env.reset(seed=seed)


class Lottery(Counting):
    """Draws from all three global generators, and once while it is built."""

    def __init__(self):
        super().__init__(length=7)
        self.offset = np.random.rand()

    def step(self, action):
        _, _, *rest = super().step(action)
        drawn = random.random() + np.random.randn() + float(torch.rand(())) + self.offset
        return np.float32([drawn]), drawn * action, *rest


class Loud(Counting):
    builds = 0

    def __init__(self):
        Loud.builds += 1
        super().__init__()


class Scripted(Counting):
    """Shows `first`, and from step `at` on `later`."""

    def __init__(self, space, first, later, length=3, at=1):
        super().__init__(length)
        self.observation_space, self.first, self.later, self.at = space, first, later, at

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.first, {}

    def step(self, action):
        count, *rest = super().step(action)
        return self.later if count[0] >= self.at else self.first, *rest


class Stamps(gymnasium.Env):
    """Shows a time in seconds that float32 cannot tell from its neighbour. Naming it pays 1."""

    action_space = spaces.Discrete(2)

    def __init__(self, declared="float64"):
        self.observation_space = spaces.Box(0, 2e9, (1,), declared)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.late = int(self.np_random.integers(2))
        return np.array([1_800_000_001.0 + 20 * self.late]), {}

    def step(self, action):
        return np.array([1_800_000_000.0]), float(action == self.late), True, False, {}


def read_stamp(state, observation):
    return state, int(observation[0] > 1_800_000_010)


class Lanes(Counting):
    """One of three lanes is open, and taking it pays 1."""

    observation_space = spaces.Dict(
        time=Counting.observation_space, action_mask=spaces.MultiBinary(3)
    )
    action_space = spaces.Discrete(3)

    def look(self, time):
        self.open = self.np_random.integers(3)
        return {"time": time, "action_mask": np.eye(3, dtype=np.int8)[self.open]}

    def reset(self, *, seed=None, options=None):
        return self.look(super().reset(seed=seed)[0]), {}

    def step(self, action):
        time, _, *rest = super().step(action)
        reward = float(action == self.open)
        return self.look(time), reward, *rest


class Valve(gymnasium.Env):
    """Shows a pressure near 1,000, and wants an opening between 40 and 60 that follows it."""

    observation_space = spaces.Box(990, 1010, (1,), np.float32)
    action_space = spaces.Box(0, 100, (1,), np.float32)

    def __init__(self, centre=50):
        self.centre = centre

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.pressure = self.np_random.uniform(990, 1010, 1).astype(np.float32)
        return self.pressure, {}

    def step(self, action):
        miss = (action[0] - self.centre - (self.pressure[0] - 1000)) / 50
        return self.pressure, -float(miss**2), True, False, {}


class Standardize(gymnasium.ObservationWrapper):
    """Welford's normaliser, with no way to stop it."""

    def __init__(self, env):
        super().__init__(env)
        self.observation_space = spaces.Box(-5, 5, env.observation_space.shape, np.float32)
        self.n, (self.centre, self.squares) = 0, np.zeros((2, *env.observation_space.shape))

    def observation(self, seen):
        self.n += 1
        gap = seen - self.centre
        self.centre += gap / self.n
        self.squares += gap * (seen - self.centre)
        return np.float32((seen - self.centre) / np.sqrt(self.squares / self.n + 1e-8)).clip(-5, 5)


class ScaleRewards(gymnasium.RewardWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.running_mean = 0.0

    def reward(self, reward):
        self.running_mean += 0.1 * (abs(reward) - self.running_mean)
        return reward / (10 * self.running_mean + 1)
