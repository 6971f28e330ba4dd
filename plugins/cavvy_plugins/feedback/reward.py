"""The reward that was learned from feedback, as any agent's reward source."""

from torch import Tensor

from cavvy.contracts import Context, RewardSource, Steps
from cavvy.feedback import RewardModel, RewardSettings


class FromFeedback(RewardSource):
    """The mean of an ensemble that was fitted to feedback. `reward_from` chooses it."""

    Settings = RewardSettings
    settings: RewardSettings
    needs_weights = True

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.model = RewardModel(self.members, self.spaces, self.settings, context.network)

    def reward(self, steps: Steps) -> Tensor:
        return self.model.reward(steps.observation, steps.action)
