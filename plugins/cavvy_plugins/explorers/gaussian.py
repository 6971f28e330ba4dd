"""Gaussian noise on continuous actions."""

from typing import Any

from torch import Tensor

from cavvy.contracts import Explorer, PolicyInput, PolicyOutput, Schedule, Settings, per_member
from cavvy.spaces import Spaces


class GaussianSettings(Settings):
    sigma: Schedule = per_member(
        0.1, "The scale of the noise, where the bounds of an action are -1 and 1.", ge=0
    )


class GaussianNoise(Explorer):
    """Adds independent normal noise to each action, and clips the sum to the bounds."""

    Settings = GaussianSettings

    @classmethod
    def refuses(cls, settings: Any, spaces: Spaces) -> str | None:
        fits = spaces.actions.is_continuous and spaces.actions.is_bounded
        return None if fits else "needs Box actions with finite bounds"

    def explore(self, inputs: PolicyInput, output: PolicyOutput) -> Tensor:
        actions = self.spaces.actions
        unit = actions.to_unit(output.action) + self.noise(inputs)
        return actions.from_unit(unit.clamp(-1, 1))

    def noise(self, inputs: PolicyInput) -> Tensor:
        """What to add to actions that are scaled to [-1, 1]."""
        normal = self.spaces.actions.noise(self.members, "explore", *inputs.first.shape[1:])
        return self.values.sigma.unsqueeze(-1) * normal
