"""Small vector environments whose right transitions are known."""

from typing import ClassVar

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv


class Clock(gymnasium.Env):
    """Shows the time, pays 1 a step, and ends after `length`. It reuses its array."""

    observation_space = spaces.Box(0, 100, (1,))
    action_space = spaces.Discrete(2, start=5)

    def __init__(self, length=3, terminates=False):
        self.length, self.terminates, self.time = length, terminates, np.zeros(1, "f")

    def reset(self, *, seed=None, options=None):
        self.time[:] = 0
        return self.time, {"action_mask": np.array([1, 0], np.int8)}

    def step(self, action):
        assert action in (5, 6)
        self.time += 1
        over = bool(self.time[0] == self.length)
        info = {"action_mask": np.array([not over, 1], np.int8), "is_success": over}
        return self.time.copy(), 1.0, over and self.terminates, over and not self.terminates, info


def clocks(num_envs, mode="NextStep", lengths=(3,), terminates=False):
    each = [lambda n=n: Clock(lengths[n % len(lengths)], terminates) for n in range(num_envs)]
    return SyncVectorEnv(each, copy=False, autoreset_mode=mode)


class Lab(gymnasium.Env):
    """Follows Isaac Lab. Only the critic sees the bonus, and the best action is the target."""

    max_episode_length = 4

    def __init__(self, num_envs, device="cpu", gives_final=False, poisoned_at=None):
        self.num_envs, self.device = num_envs, device
        self.gives_final, self.poisoned_at = gives_final, poisoned_at
        groups = {"policy": (2,), "critic": (3,)}
        self.single_observation_space = spaces.Dict(
            {key: spaces.Box(-np.inf, np.inf, shape) for key, shape in groups.items()}
        )
        self.single_action_space = spaces.Box(-np.inf, np.inf, (1,))
        self.buffer = torch.zeros(num_envs, 3, device=device)  # The time, target and bonus.
        self.extras = {"log": {"level": torch.tensor(2.0)}}

    def reset(self, *, seed=None, options=None):
        torch.manual_seed(seed)
        self._begin(torch.ones(self.num_envs, dtype=torch.bool, device=self.device))
        return self._groups(self.buffer), self.extras

    def step(self, action):
        assert isinstance(action, torch.Tensor) and action.device == self.buffer.device
        time, target, bonus = self.buffer.unbind(1)
        reward = bonus - (action[:, 0] - target).abs()
        time += 1
        if self.poisoned_at and self.num_envs > 2:
            reward[0] = torch.nan if time[0] == self.poisoned_at else reward[0]
        out = time >= self.max_episode_length
        if self.gives_final:
            self.extras["final_obs"] = self._groups(self.buffer.clone())
        self._begin(out)
        return self._groups(self.buffer), reward, torch.zeros_like(out), out, self.extras

    def _begin(self, rows):
        fresh = 2 * torch.rand(self.num_envs, 3, device=self.device) - 1
        fresh[:, 0] = 0
        self.buffer.copy_(fresh.where(rows.unsqueeze(1), self.buffer))

    def _groups(self, buffer):
        return {"policy": buffer[:, :2], "critic": buffer}


class OnlyLab(Lab):
    """A process can make one, ever."""

    made: ClassVar[list] = []

    def __init__(self, num_envs):
        if self.made:
            raise RuntimeError("The simulation context already exists.")
        self.made.append(num_envs)
        super().__init__(num_envs)


class Drift(VectorEnv):
    """A random walk to be steered to 0, which pays in thousands. Half its episodes end early."""

    metadata: ClassVar = {"autoreset_mode": AutoresetMode.NEXT_STEP}
    single_observation_space = spaces.Box(-np.inf, np.inf, (1,))
    single_action_space = spaces.Box(-1, 1, (1,))
    wind, num_agents = 0.1, 5

    def __init__(self, num_envs):
        self.num_envs = num_envs
        self.observation_space = spaces.Box(-np.inf, np.inf, (num_envs, 1))
        self.action_space = spaces.Box(-1, 1, (num_envs, 1))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.uniform(-2, 2, (self.num_envs, 1))
        self.time, self.over = np.zeros(self.num_envs, int), np.zeros(self.num_envs, bool)
        return self.place + 50, {}

    def step(self, action):
        self.place += action + self.wind * self.np_random.normal(size=self.place.shape)
        self.place[self.over] = self.np_random.uniform(-2, 2, (self.over.sum(), 1))
        self.time = np.where(self.over, 0, self.time + 1)
        self.over = self.time >= 5 + 2 * (np.arange(self.num_envs) % 2)
        reward = -1000 * np.abs(self.place[:, 0])
        return self.place + 50, reward, np.zeros_like(self.over), self.over, {"time": self.time}


class Goals(Drift):
    """The same walk, to a goal of 50."""

    single_observation_space = spaces.Dict(
        dict.fromkeys(["achieved_goal", "desired_goal"], Drift.single_observation_space)
    )

    def reset(self, **options):
        return self._seen(super().reset(**options)[0]), {}

    def step(self, action):
        place, *rest = super().step(action)
        return self._seen(place), *rest

    def compute_reward(self, achieved, desired, info):
        return -1000 * np.abs(achieved - desired)[..., 0]

    def _seen(self, place):
        return {"achieved_goal": place, "desired_goal": np.full_like(place, 50)}


class Counters(VectorEnv):
    """Each copy counts on from its seed, in one array that is changed in place."""

    metadata: ClassVar = {"autoreset_mode": AutoresetMode.SAME_STEP}
    single_observation_space = single_action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, num_envs, independent=False):
        self.num_envs, self.counts = num_envs, np.zeros((num_envs, 3000))
        self.metadata = self.metadata | {"independent_copies": independent}

    def reset(self, *, seed=None, options=None):
        self.counts[:] = np.reshape(seed, (-1, 1)) % 5
        return np.sin(self.counts[:, :1]), {}

    def step(self, action):
        self.counts += 1
        over = self.counts[:, 0] % 7 == 0
        return np.sin(self.counts[:, :1]), action[:, 0], over, over, {}


class SavedCounters(Counters):
    def state_dict(self):
        return {"counts": self.counts}

    def load_state_dict(self, state):
        self.counts[:] = state["counts"]


class Hundredths(gymnasium.vector.VectorWrapper):
    def reset(self, **options):
        observation, info = self.env.reset(**options)
        return observation / 100, info

    def step(self, actions):
        observation, *rest, info = self.env.step(actions)
        return observation / 100, *rest, info | {"scaled": np.ones(self.num_envs, bool)}


class Silent(Drift):
    metadata: ClassVar = {}


class Misshapen(Drift):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, np.tile(reward, 2), *rest


def fixed_size():
    return Drift(4)


def ignores_size(num_envs):
    return Drift(4)
