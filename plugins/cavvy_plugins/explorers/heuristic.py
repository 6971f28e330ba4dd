"""Exploration that follows a user's function."""

from torch import Tensor

from cavvy.contracts import Context, PolicyInput, PolicyOutput
from cavvy_plugins.agents.heuristic import Rule, RuleSettings
from cavvy_plugins.explorers.epsilon import Epsilon, EpsilonSettings


class GuidedSettings(RuleSettings, EpsilonSettings):
    unprefixed = EpsilonSettings.unprefixed


class Guided(Epsilon):
    """Takes the action of a user's function, with epsilon's decaying chance.

    The function is called at every step, so its state follows the whole episode.
    """

    Settings = GuidedSettings

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.rule = Rule(context)

    def propose(self, inputs: PolicyInput, output: PolicyOutput) -> Tensor:
        action: Tensor = self.rule(inputs)
        return action
