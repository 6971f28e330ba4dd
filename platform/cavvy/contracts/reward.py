"""Reward sources change the reward that a learner sees. Scores keep the true one."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from cavvy.contracts import settings as base
from cavvy.contracts.component import Component, Outputs
from cavvy.contracts.records.steps import PolicyInput, Steps
from cavvy.errors import InputError
from cavvy.spaces import Spaces


class RewardSource(Component):
    """A reward source is applied when a buffer is read, so it may see one step many times."""

    needs_weights: ClassVar[bool] = False
    """Whether it means nothing until `reward_from` or `set_reward` has given it its weights."""

    def observe(self, steps: Steps) -> dict[str, Tensor]:
        """Learn from the latest raw steps, before the agent does, and return metrics."""
        return {}

    def reward(self, steps: Steps) -> Tensor:
        """The reward to learn from, `[member, time, batch]`, for raw one-step records."""
        raise NotImplementedError


class RewardEncoder(nn.Module):
    """The network, if any, that stands between the observation and a learned reward's layers.

    It maps rows `[member, ..., column]` that begin with the flattened observation. The network's
    last hidden layer replaces those columns, and any others, such as the action's, stay.
    """

    class Settings(base.Settings):
        encoder: str | None = base.part(
            "network", None, "A network that reads the observation first, such as cnn for pictures."
        )

    def __init__(
        self,
        settings: Settings,
        spaces: Spaces,
        build: Callable[[str, Outputs], Any],
        for_critic: bool = False,
    ) -> None:
        """`build` is a context's `network`."""
        super().__init__()
        spaces = spaces.for_critic() if for_critic else spaces
        self._observations = observations = spaces.observations
        outputs = Outputs(None, gains=(), for_critic=for_critic)
        self.network = None if settings.encoder is None else build("encoder", outputs)
        if self.network is not None and self.network.memory_size:
            message = "A learned reward looks at one step, so its encoder can have no memory."
            raise InputError(message, "settings")
        self.size: int = observations.features if self.network is None else self.network.size
        self.standardized = [
            self.network is None or leaf.is_measurement
            for leaf in observations.leaves
            for _ in range(math.prod(leaf.encoded_shape))
        ]
        """Which of the observation's columns to standardise. A network expects pixels and
        categories as they are."""

    def forward(self, rows: Tensor) -> Tensor:
        if self.network is None:
            return rows
        width = len(self.standardized)
        seen = rows[..., :width].reshape(*rows.shape[:2], -1, width)
        first = seen.new_ones(seen.shape[:3], dtype=torch.bool)
        inputs = PolicyInput(observation=self._observations.unflatten(seen), first=first)
        features = self.network(inputs)[0].reshape(*rows.shape[:-1], self.size)
        return torch.cat([features, rows[..., width:]], dim=-1)
