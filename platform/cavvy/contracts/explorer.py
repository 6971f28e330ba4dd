"""Explorers change the actions that a learner takes while it trains."""

from torch import Tensor

from cavvy.contracts.component import Component
from cavvy.contracts.records.steps import PolicyInput, PolicyOutput, Steps


class Explorer(Component):
    """An explorer on the member axis. `SoloExplorer` is the simpler way to write one."""

    def explore(self, inputs: PolicyInput, output: PolicyOutput) -> Tensor:
        """The actions to take in place of `output.action`. They must be legal."""
        raise NotImplementedError

    def observe(self, steps: Steps) -> dict[str, Tensor]:
        """Learn from the latest raw steps, and return metrics with one value for each member."""
        return {}
