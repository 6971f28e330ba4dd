"""Noise on continuous actions that is correlated in time."""

import math

import torch
from torch import Tensor

from cavvy.contracts import Context, PolicyInput, per_member, structural
from cavvy_plugins.explorers.gaussian import GaussianNoise, GaussianSettings


class OrnsteinUhlenbeckSettings(GaussianSettings):
    theta: float = per_member(0.15, "How strongly the noise is pulled back to zero.", ge=0)
    dt: float = structural(0.01, "The time that passes for the noise in one step.", gt=0)


class OrnsteinUhlenbeck(GaussianNoise):
    """Adds noise that drifts. Each environment has its own, which starts each episode at zero."""

    Settings = OrnsteinUhlenbeckSettings
    settings: OrnsteinUhlenbeckSettings
    drift: Tensor

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        shape = len(self.members), 1, context.n_envs, self.spaces.actions.size
        self.register_buffer("drift", torch.zeros(shape))

    def noise(self, inputs: PolicyInput) -> Tensor:
        dt = self.settings.dt
        drift = self.drift.masked_fill(inputs.first.unsqueeze(-1), 0)
        kept = 1 - self.values.theta.unsqueeze(-1) * dt
        return self.drift.copy_(kept * drift + math.sqrt(dt) * super().noise(inputs))
