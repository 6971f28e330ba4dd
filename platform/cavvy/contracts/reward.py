"""Reward sources change the reward that a learner sees. Scores keep the true one."""

from typing import ClassVar

from torch import Tensor

from cavvy.contracts.component import Component
from cavvy.contracts.records.steps import Steps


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
