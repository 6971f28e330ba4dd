"""An agent whose score is whatever its settings say, so that a search has known right answers."""

import gymnasium
import numpy as np
import torch

from cavvy.contracts import Agent, AgentSettings, PolicyOutput, per_member, structural


class Echo(gymnasium.Env):
    """One step, which pays the action."""

    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Box(-1000, 1000, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), float(action[0]), True, False, {}


class DialSettings(AgentSettings):
    gain: float = per_member(1.0, "What each update adds to the score.", ge=-100, le=100)
    fatal_above: float = structural(99.0, "A higher gain turns the score into NaN.")
    gamble: bool = structural(False, "Gain 100 on seed 0, and nothing on any other.")
    pace: int = structural(10, "Steps between updates.")


class Dial(Agent):
    Settings = DialSettings

    def __init__(self, context):
        super().__init__(context)
        self.score = torch.nn.Parameter(torch.zeros(len(self.members), 1, 1))

    @property
    def steps_per_update(self):
        return self.settings.pace

    def act(self, inputs, greedy):
        return PolicyOutput(self.score.unsqueeze(-1).expand(*inputs.first.shape, 1))

    def learn(self, buffer):
        gain = self.values.gain.where(self.values.gain <= self.settings.fatal_above, torch.nan)
        if self.settings.gamble:
            gain = 100.0 * (torch.tensor(self.members.seeds) == 0).view(-1, 1, 1)
        self.score.data += gain
        return {"gain": gain}
