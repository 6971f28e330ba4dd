"""Advantage actor-critic (Mnih et al., 2016), in its synchronous form."""

from typing import ClassVar

from torch import Tensor

from cavvy.contracts import Context, RolloutBuffer, Schedule, per_member, structural
from cavvy.stacked import Adam, RMSprop, graphed, masked_mean, standardize
from cavvy_plugins.agents.on_policy import OnPolicy, OnPolicySettings, Samples, explained_variance


class A2CSettings(OnPolicySettings):
    search: ClassVar = {
        "learning_rate": "log:1e-5:1e-2",
        "gamma": "discount:0.9:0.999",
        "gae_lambda": "uniform:0.8:1",
        "ent_coef": "log:1e-6:0.1",
        "vf_coef": "uniform:0.1:1",
    }

    n_steps: int = structural(5, "Steps in each environment between updates.", ge=1)
    learning_rate: Schedule = per_member(7e-4, "The optimiser's step size.", ge=0)
    gae_lambda: float = per_member(1.0, "Below 1, advantages lean on the critic.", ge=0, le=1)
    normalize_advantage: bool = structural(False, "Standardise each rollout's advantages.")
    use_rms_prop: bool = structural(True, "Optimise with RMSprop, or else with Adam.")
    rms_prop_eps: float = structural(1e-5, "Keeps RMSprop from dividing by zero.", gt=0)
    rms_prop_tf_like: bool = structural(
        False, "Use TensorFlow's RMSprop, whose first steps are smaller. It is steadier on Atari."
    )


class A2C(OnPolicy):
    """Advantage actor-critic: one gradient step, over the whole rollout, for each rollout."""

    Settings = A2CSettings
    settings: A2CSettings

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        weights, settings = self.policy.parameters(), self.settings
        self.optimizer = (
            RMSprop(weights, eps=settings.rms_prop_eps, like_tensorflow=settings.rms_prop_tf_like)
            if settings.use_rms_prop
            else Adam(weights, eps=1e-5)
        )
        self._update = graphed(self.members, self._gradient_step)

    def learn(self, buffer: RolloutBuffer) -> dict[str, Tensor]:
        steps = self.rollout(buffer)
        return self._update(self.samples(steps), steps.valid)

    def loss(self, batch: Samples, valid: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """Each member's loss `[member, 1, 1]`, and its terms."""
        distribution, value, _ = self.policy(self.encoded(batch.inputs))
        advantage = batch.advantage
        if self.settings.normalize_advantage:
            advantage = standardize(advantage, valid)
        policy_loss = -masked_mean(advantage * distribution.log_prob(batch.action), valid)
        value_loss = masked_mean((value - batch.returns).square(), valid)
        entropy = masked_mean(distribution.entropy(), valid)
        loss = policy_loss + self.values.vf_coef * value_loss - self.values.ent_coef * entropy
        return loss, {"policy_loss": policy_loss, "value_loss": value_loss, "entropy": entropy}

    def _gradient_step(self, samples: Samples, valid: Tensor) -> dict[str, Tensor]:
        loss, terms = self.loss(samples, valid)
        self.optimizer.backward(loss)
        self.optimizer.step(self.values.learning_rate, self.values.max_grad_norm)
        return {name: term.detach() for name, term in terms.items()} | {
            "explained_variance": explained_variance(samples, valid),
            "learning_rate": self.values.learning_rate,
        }
