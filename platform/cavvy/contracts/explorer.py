"""Explorers change the actions that a learner takes while it trains."""

from torch import Tensor

from cavvy.contracts.component import Component, Context
from cavvy.contracts.network import Network
from cavvy.contracts.records.steps import PolicyInput, PolicyOutput, Steps


class Explorer(Component):
    """An explorer on the member axis. `SoloExplorer` is the simpler way to write one."""

    @classmethod
    def prepare(cls, context: Context, network: Network) -> None:
        """Change the agent's `network` as it is built for training, before it has an optimiser.

        The agent trains any parameters that are added. Keep them in a `TrainingOnly` module, since
        a saved policy is played without them.
        """

    def explore(self, inputs: PolicyInput, output: PolicyOutput) -> Tensor:
        """The actions to take in place of `output.action`. They must be legal."""
        raise NotImplementedError

    def observe(self, steps: Steps) -> dict[str, Tensor]:
        """Learn from the latest raw steps, and return metrics with one value for each member."""
        return {}
