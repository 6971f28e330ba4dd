"""Reward clipping as in Mnih et al. (2015)."""

from torch import Tensor

from cavvy.contracts import RewardSource, Steps


class Clip(RewardSource):
    """Keeps only the sign of each reward, so that one learning rate suits games of any scale."""

    def reward(self, steps: Steps) -> Tensor:
        return steps.reward.sign()
