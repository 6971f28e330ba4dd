"""Plugins in a plain file, with no packaging.

cavvy train dqn CartPole-v1 --plugin examples/ideas.py --set explorer=counts --set network=residual
"""

import collections
import math

import numpy as np
from gymnasium.spaces import Discrete, flatten
from torch import nn

from cavvy import Plugin, hookimpl
from cavvy.contracts import Settings, SoloExplorer, per_member, structural


class Counts(SoloExplorer):
    """Favours the actions that have seldom been tried in a state."""

    class Settings(Settings):
        bonus: float = per_member(1.0, "What an untried action adds to its Q-value.", ge=0)
        decimals: int = structural(1, "States that agree to this many decimals count as one.")

    def __init__(self, settings, spaces):
        super().__init__(settings, spaces)
        self.visits = collections.Counter()

    @classmethod
    def refuses(cls, settings, spaces):
        return None if isinstance(spaces.actions.space, Discrete) else "needs Discrete actions"

    def explore(self, observation, action, mask, scores):
        state, start = self.state_of(observation), int(self.spaces.actions.space.start)
        tried = np.array([self.visits[state, start + option] for option in range(len(scores))])
        scores = scores + self.settings.bonus / np.sqrt(1 + tried)
        return start + np.argmax(scores if mask is None else np.where(mask, scores, -np.inf))

    def observe(self, observation, action, reward, next_observation):
        self.visits[self.state_of(observation), action] += 1

    def metrics(self):
        return {"pairs_tried": len(self.visits)}

    def state_of(self, observation):
        numbers = flatten(self.spaces.observations.space, observation)
        return tuple(numbers.round(self.settings.decimals).tolist())


class Residual(nn.Module):
    """A perceptron with one residual block."""

    class Settings(Settings):
        width: int = structural(64, "The width of every hidden layer.", ge=1)

    def __init__(self, input_shape, output_size, width):
        super().__init__()
        self.first = nn.Linear(math.prod(input_shape), width)
        self.block = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.ReLU())
        self.last = nn.Linear(width, output_size)

    def forward(self, observation):
        hidden = self.first(observation.flatten(1))
        return self.last(hidden + self.block(hidden))


@hookimpl
def cavvy_explorers():
    return [Plugin("counts", Counts)]


@hookimpl
def cavvy_networks():
    return [Plugin("residual", Residual)]
