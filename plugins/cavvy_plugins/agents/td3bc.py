"""TD3+BC (Fujimoto and Gu, 2021): TD3 with an actor that is held near the data's actions."""

from typing import Any, ClassVar

from torch import Tensor

from cavvy.contracts import Schedule, part, per_member, structural
from cavvy.spaces import Spaces
from cavvy.stacked import masked_mean
from cavvy_plugins.agents.action_bounds import ActionBoundsSettings, with_action_bounds
from cavvy_plugins.agents.off_policy import ReplayBufferSamples
from cavvy_plugins.agents.td3 import TD3, TD3Settings


class TD3BCSettings(ActionBoundsSettings, TD3Settings):
    search: ClassVar = {"learning_rate": "log:3e-5:3e-3", "alpha": "log:0.5:100"}

    learning_rate: Schedule = per_member(3e-4, "Every optimiser's step size.", ge=0)
    normalize_observations: bool = structural(
        True, "Standardise Box observations, pixels apart, by their running mean and deviation."
    )
    network: str = part(
        "network",
        "mlp",
        "The actor's network.",
        settings={"hidden": (256, 256), "activation": "relu"},
    )
    alpha: float = per_member(
        2.5, "The weight of Q against cloning. 0 only clones. Poor data needs more.", ge=0
    )


class TD3BC(TD3):
    """TD3 for recorded data: its actor climbs Q, and also clones the actions that were taken."""

    Settings = TD3BCSettings
    settings: TD3BCSettings

    @classmethod
    def own_spaces(cls, settings: Any, spaces: Spaces) -> Spaces:
        return with_action_bounds(settings, spaces)

    def actor_loss(self, batch: ReplayBufferSamples, action: Tensor, q: Tensor) -> Tensor:
        """Q counts in units of its mean size, so that `alpha` suits rewards of any scale."""
        distance = (action - self.spaces.actions.to_unit(batch.action)).square().mean(-1)
        self.log("bc_loss", distance)
        size = masked_mean(q.detach().abs(), batch.valid).clamp(min=1e-8)
        return distance - self.values.alpha * q / size
