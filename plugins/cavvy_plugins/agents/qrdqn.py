"""QR-DQN (Dabney et al., 2018): DQN that learns quantiles of each action's return."""

import torch
from torch import Tensor

from cavvy.contracts import Context, PolicyInput, Schedule, part, per_member, structural
from cavvy_plugins.agents.dqn import DQN, DQNSettings
from cavvy_plugins.agents.off_policy import ReplayBufferSamples
from cavvy_plugins.agents.q_network import best
from cavvy_plugins.agents.quantiles import quantile_huber_loss


class QRDQNSettings(DQNSettings):
    learning_rate: Schedule = per_member(5e-5, "Adam's step size.", ge=0)
    max_grad_norm: float | None = per_member(
        None, "Longer gradients are scaled down to this.", gt=0
    )
    n_quantiles: int = structural(200, "Quantiles of the return to learn for each action.", ge=1)
    explorer: str | None = part(
        "explorer",
        "epsilon",
        "Changes the actions taken in training.",
        settings={"exploration_fraction": 0.005, "exploration_final_eps": 0.01},
    )


class QRDQN(DQN):
    """DQN that learns the distribution of each action's return, and acts on its mean."""

    Settings = QRDQNSettings
    settings: QRDQNSettings

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.optimizer.eps = 0.01 / self.settings.batch_size  # The paper's.

    @property
    def outputs_per_action(self) -> int:
        return self.settings.n_quantiles

    def quantiles(self, output: Tensor) -> Tensor:
        """A network's output as `[member, time, batch, quantile, action]`."""
        return super().q_values(torch.unflatten(output, -1, (self.settings.n_quantiles, -1)))

    def q_values(self, output: Tensor) -> Tensor:
        return self.quantiles(output).mean(-2)

    def q(self, batch: ReplayBufferSamples) -> Tensor:
        """The quantiles of each step's action, `[member, time, batch, quantile]`."""
        return _of_action(self.quantiles(self.network(batch.current)[0]), batch.action)

    def bootstrap(self, following: PolicyInput) -> Tensor:
        """The quantiles of each state's best action."""
        output = self.target_network(following)[0]
        chooser = self.network(following)[0] if self.settings.double else output
        return _of_action(self.quantiles(output), best(self.q_values(chooser), following.mask))

    def critic_loss(self, batch: ReplayBufferSamples, q: Tensor, target: Tensor) -> Tensor:
        return self.penalized(quantile_huber_loss(q, target).sum(-1), q.mean(-1))

    def td_error(self, q: Tensor, target: Tensor) -> Tensor:
        return q.mean(-1) - target.mean(-1)


def _of_action(quantiles: Tensor, action: Tensor) -> Tensor:
    return quantiles.gather(-1, action.unsqueeze(-2).expand(*quantiles.shape[:-1], 1)).squeeze(-1)
