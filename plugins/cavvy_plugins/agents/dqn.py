"""Deep Q-learning (Mnih et al., 2015), with and without a target network."""

import re
from typing import Any

from pydantic import model_validator
from torch import Tensor
from torch.nn.functional import smooth_l1_loss

from cavvy.contracts import (
    Context,
    PolicyInput,
    ReplayBuffer,
    Schedule,
    per_member,
    structural,
)
from cavvy.stacked import TargetNetwork
from cavvy_plugins.agents.off_policy import (
    TRAIN_FREQ,
    Metrics,
    OffPolicy,
    OffPolicySettings,
    ReplayBufferSamples,
    TrainFreq,
    Update,
)
from cavvy_plugins.agents.q_network import QLearning, QLearningSettings, best, best_value

_HARD = re.compile(r"hard\[update_freq=([^],]+)]")
_SOFT = re.compile(r"soft\[tau=([^],]+)(?:,update_freq=([^],]+))?]")


class VanillaDQNSettings(QLearningSettings, OffPolicySettings):
    learning_rate: Schedule = per_member(1e-4, "Adam's step size.", ge=0)
    batch_size: int = structural(32, "Steps drawn from replay for each gradient.", ge=1)
    train_freq: TrainFreq = structural(4, TRAIN_FREQ)
    max_grad_norm: float | None = per_member(
        10.0, "Longer gradients are scaled down to this.", gt=0
    )
    q_penalty: float | None = per_member(
        None, "The weight of a penalty on each taken action's squared Q. It curbs growth.", ge=0
    )


class DQNSettings(VanillaDQNSettings):
    target_update_interval: int = structural(
        10_000, "Environment steps between updates of the target network.", ge=1
    )
    tau: float = per_member(1.0, "How far an update moves the target. 1 copies.", ge=0, le=1)
    target_update: str | None = structural(
        None,
        "Sets target_update_interval and tau at once: hard[update_freq=10], or soft[tau=0.01] "
        "for an update at every step.",
    )
    double: bool = structural(
        False, "Let the online network choose the next action. This curbs overestimation."
    )

    @model_validator(mode="before")
    @classmethod
    def _spell_out_target_update(cls, given: Any) -> Any:
        if not isinstance(given, dict) or given.get("target_update") is None:
            return given
        spelt = str(given["target_update"]).replace(" ", "")
        if hard := _HARD.fullmatch(spelt):
            tau, interval = "1", hard[1]
        elif soft := _SOFT.fullmatch(spelt):
            tau, interval = soft[1], soft[2] or "1"
        else:
            raise ValueError(
                "target_update should look like hard[update_freq=10] or soft[tau=0.01], "
                f"not '{given['target_update']}'"
            )
        return given | {"target_update": None, "tau": tau, "target_update_interval": interval}


class VanillaDQN(QLearning, OffPolicy):
    """Q-learning that bootstraps from the very network that it trains."""

    Settings = VanillaDQNSettings
    settings: VanillaDQNSettings

    def q(self, batch: ReplayBufferSamples) -> Tensor:
        return self.q_values(self.network(batch.current)[0]).gather(-1, batch.action).squeeze(-1)

    def target(self, batch: ReplayBufferSamples) -> Tensor:
        return batch.target(self.bootstrap(batch.following))

    def critic_loss(self, batch: ReplayBufferSamples, q: Tensor, target: Tensor) -> Tensor:
        """The Huber loss."""
        return self.penalized(smooth_l1_loss(q, target, reduction="none"), q)

    def penalized(self, loss: Tensor, q: Tensor) -> Tensor:
        if self.settings.q_penalty is None:
            return loss
        return loss + self.values.q_penalty * q.square()

    def gradient_step(self, batches: list[ReplayBufferSamples], due: bool) -> Update:
        return self.update_critics("loss", self.optimizer, batches)


class DQN(VanillaDQN):
    """Q-learning that bootstraps from a lagging target network."""

    Settings = DQNSettings
    settings: DQNSettings

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        # Checkpoints know the network as `target`, which as an attribute is the method.
        self._modules["target"] = TargetNetwork(self.network)

    @property
    def target_network(self) -> Any:
        return self._modules["target"]

    def learn(self, buffer: ReplayBuffer) -> Metrics:
        interval, tau = self.settings.target_update_interval, self.values.tau
        # The online network stood still while collecting, so the updates that fell due make one.
        if due := self.progress.steps // interval - self.progress.previous // interval:
            for target in [own for own in self.children() if isinstance(own, TargetNetwork)]:
                target.update(tau if due == 1 else 1 - (1 - tau) ** due)
        return super().learn(buffer)

    def bootstrap(self, following: PolicyInput) -> Tensor:
        q = self.q_values(self.target_network(following)[0])
        if not self.settings.double:
            return best_value(q, following.mask)
        choice = best(self.q_values(self.network(following)[0]), following.mask)
        return q.gather(-1, choice).squeeze(-1)
