"""Hand-made steps and small environments for the tests of replay and of the agents that use it."""

import gymnasium
import numpy as np
import torch
from gymnasium import spaces

from cavvy.contracts import Batch, PolicyInput, Steps
from cavvy.stacked import tree_map


def world(observation_space, action_space, mask=None):
    """An environment class that shows one observation and keeps every action that it is sent."""

    class World(gymnasium.Env):
        received = []  # noqa: RUF012

        def __init__(self):
            self.observation_space, self.action_space = observation_space, action_space
            self.observation = np.zeros(observation_space.shape, observation_space.dtype)
            self.info = {} if mask is None else {"action_mask": np.array(mask, bool)}

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            return self.observation, self.info

        def step(self, action):
            self.received.append(action)
            return self.observation, 0.0, False, False, self.info

    return World


POINT = spaces.Box(-1, 1, (1,))


def story(*environments, members=1, memory=False):
    """CartPole-shaped steps from a string for each environment, with a letter for each time.

    `.` goes on, `T` terminates and `t` is truncated. An observation is `[environment, episode,
    step in the episode, member]`, a reward is 1 more than the time, and memory holds the time.
    """
    rows = []
    for env, letters in enumerate(environments):
        episode = step = 0
        rows.append([])
        for time, letter in enumerate(letters):
            rows[-1].append([env, episode, step, 0, time, letter == "T", letter == "t"])
            episode, step = (episode, step + 1) if letter == "." else (episode + 1, 0)
    table = torch.tensor(rows).float().transpose(0, 1).repeat(members, 1, 1, 1)
    table[..., 3] = torch.arange(members).view(-1, 1, 1)
    observation, time = table[..., :4], table[..., 4]
    return Steps(
        observation={"observation": observation.clone()},
        first=observation[..., 2] == 0,
        memory=time.unsqueeze(-1).clone() if memory else None,
        action=time.long().unsqueeze(-1) % 2,
        reward=time + 1,
        next_observation={"observation": observation + torch.tensor([0, 0, 1, 0])},
        terminated=table[..., 5] == 1,
        truncated=table[..., 6] == 1,
        valid=torch.ones_like(time, dtype=torch.bool),
    )


def between(steps, start, stop):
    return tree_map(lambda field: field[:, start:stop].clone(), steps)


def inputs(observation, mask=None):
    first = torch.zeros(observation.shape[:3], dtype=torch.bool)
    return PolicyInput(observation={"observation": observation}, first=first, mask=mask)


def random_batch(features, action, seed, gamma=0.99):
    """One member's batch around `action`, `[batch, size]`. A quarter of its steps terminate."""
    generator, count = torch.Generator().manual_seed(seed), len(action)
    before, after = torch.randn(2, 1, 1, count, features, generator=generator)
    return Batch(
        current=inputs(before),
        action=action[None, None],
        valid=torch.ones(1, 1, count, dtype=torch.bool),
        reward=2 * torch.randn(1, 1, count, generator=generator),
        discount=gamma * (torch.arange(count) % 4 > 0).view(1, 1, -1),
        following=inputs(after),
    )


class Fixed:
    """A buffer that hands out the batches that it was given."""

    def __init__(self, *batches):
        self.given = batches

    def batches(self, batch_size, count):
        return iter(self.given)

    def prioritize(self, batch, error):
        pass
