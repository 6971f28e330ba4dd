"""Reward sources change the reward that a learner sees. Scores keep the true one."""

from torch import Tensor

from cavvy.contracts.component import Component
from cavvy.contracts.steps import Steps


class RewardSource(Component):
    """A reward source is applied when a buffer is read, so it may see one step many times."""

    def reward(self, steps: Steps) -> Tensor:
        """The reward to learn from, `[member, time, batch]`, for raw one-step records."""
        raise NotImplementedError
