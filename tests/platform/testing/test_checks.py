"""The contract checks catch plugins that are broken, and say how."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from cavvy import InputError
from cavvy.contracts import Agent, Explorer, PolicyOutput, SoloExplorer
from cavvy.testing import ContractError, check_agent, check_buffer, check_explorer, check_network
from cavvy_plugins.buffers.replay import Replay
from cavvy_plugins.buffers.rollout import Rollout
from cavvy_plugins.networks.composed import GRU
from cavvy_plugins.networks.mlp import Perceptron


class Sound(Agent):
    """Acts at random, and moves one number by noise and by gamma."""

    steps_per_update = 5

    def __init__(self, context):
        super().__init__(context)
        self.total = nn.Parameter(torch.zeros(len(self.members)))

    def act(self, inputs, greedy):
        batch, mask = inputs.first.shape[1:], inputs.mask
        return PolicyOutput(self.spaces.actions.random(self.members, "act", *batch, mask=mask))

    def change(self):
        return self.members.normal("change") * self.values.gamma.flatten()

    def learn(self, buffer):
        self.total.data += self.change()
        return {}


class SharesAWeight(Sound):
    def __init__(self, context):
        super().__init__(context)
        self.register_buffer("shared", torch.zeros(3))


class UsesGlobalNoise(Sound):
    def change(self):
        return torch.randn(len(self.members))


class UsesUnseededNoise(Sound):
    def change(self):
        return torch.tensor(np.random.default_rng().random(len(self.members)), dtype=torch.float32)


class AveragesMembers(Sound):
    def change(self):
        return super().change().mean()


class ForgetsACounter(Sound):
    updates = 0

    def change(self):
        self.updates += 1
        return super().change() / self.updates


class ReadsSettingsOnce(Sound):
    def change(self):
        return self.members.normal("change") * self.settings.gamma


class RestoresOnlyOnce(Sound):
    def restore(self, state):
        if not self.total.any():
            super().restore(state)


class IgnoresTheMask(Sound):
    def act(self, inputs, greedy):
        return super().act(replace(inputs, mask=None), greedy)


class Diverges(Sound):
    def change(self):
        return super().change() / 0


class AssumesItsBatch(Sound):
    def act(self, inputs, greedy):
        assert inputs.first.shape[2] == self.settings.n_envs
        return super().act(inputs, greedy)


def test_a_sound_agent_passes():
    check_agent(Sound)


@pytest.mark.parametrize(
    ("agent", "message"),
    [
        (SharesAWeight, r"first axis is not the members: 'agent.shared' has shape \(3,\)"),
        (UsesUnseededNoise, "trained differently from the same seeds"),
        (UsesGlobalNoise, "a random draw that spans the first axis"),
        (AveragesMembers, "The agent AveragesMembers mixes members: one member's 'agent.total'"),
        (ForgetsACounter, "does not resume exactly: 'agent.total'"),
        (ReadsSettingsOnce, "does not follow a retune"),
        (RestoresOnlyOnce, "does not survive a copy"),
        (IgnoresTheMask, "failed in training: .*the mask allows only"),
        (Diverges, "lost a member: its weights became NaN"),
        (AssumesItsBatch, "failed in evaluation"),
    ],
)
def test_a_broken_agent_is_told_what_is_wrong(agent, message):
    with pytest.raises(ContractError, match=message):
        check_agent(agent, steps=20)


class AlwaysZero(Explorer):
    def explore(self, inputs, output):
        return output.action * 0


class KeepsAGenerator(SoloExplorer):
    def __init__(self, settings, spaces):
        super().__init__(settings, spaces)
        self.generator = np.random.default_rng(0)

    def explore(self, observation, action, mask, scores):
        return self.generator.choice(np.flatnonzero(mask))


class StopsAtTimeLimits(Replay):
    def add(self, steps):
        super().add(replace(steps, terminated=steps.ended))


class RotatesMembers(Replay):
    def sample(self, batch_size):
        batch = super().sample(batch_size)
        batch.current.observation = {k: v.roll(1, 0) for k, v in batch.current.observation.items()}
        return batch


class DropsTheLastMinibatch(Rollout):
    def epochs(self, *arguments):
        return (epoch[:-1] for epoch in super().epochs(*arguments))


class CentresOverMembers(Perceptron):
    def forward(self, inputs, extra=None):
        output = super().forward(inputs, extra)[0]
        return output - output.mean(), None


class NeverForgets(GRU):
    def forward(self, inputs, extra=None):
        return super().forward(replace(inputs, first=inputs.first & False), extra)


class SkipsBurnIn(GRU):
    def forward(self, inputs, extra=None):
        return super().forward(replace(inputs, burn_in=0), extra)


@pytest.mark.parametrize(
    ("check", "plugin", "message"),
    [
        (check_explorer, AlwaysZero, "The explorer AlwaysZero .*action 0 is illegal"),
        (check_explorer, KeepsAGenerator, "does not resume exactly"),
        (check_buffer, StopsAtTimeLimits, "gamma after truncation"),
        (check_buffer, RotatesMembers, "sampled a step of another member"),
        (check_buffer, DropsTheLastMinibatch, "exactly once in an epoch"),
        (check_network, CentresOverMembers, "mixes members"),
        (check_network, NeverForgets, "where `first` begins an episode"),
        (check_network, SkipsBurnIn, "passes a gradient into the `burn_in` times"),
    ],
)
def test_a_broken_part_is_told_what_is_wrong(check, plugin, message):
    with pytest.raises(ContractError, match=message):
        check(plugin, steps=24)


def test_a_check_never_passes_by_checking_nothing():
    with pytest.raises(InputError, match="Nothing can be checked: sac needs Box actions"):
        check_agent("sac", env="CartPole-v1")
