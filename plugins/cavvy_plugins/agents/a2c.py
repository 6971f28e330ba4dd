"""Advantage actor-critic (Mnih et al., 2016), in its synchronous form."""

from typing import ClassVar

from torch import Tensor

from cavvy.contracts import Context, RolloutBuffer, Schedule, per_member, structural
from cavvy.spaces import Distribution
from cavvy.stacked import Adam, RMSprop, graphed
from cavvy_plugins.agents.actor_critic import ActorCriticSettings
from cavvy_plugins.agents.on_policy import (
    Metrics,
    OnPolicy,
    RolloutBufferSamples,
    RolloutSettings,
    ScoredSteps,
    explained_variance,
)


class A2CSettings(RolloutSettings, ActorCriticSettings):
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
        self._update = graphed(self.members, self.gradient_step)

    def policy_loss(self, batch: RolloutBufferSamples, policy: Distribution) -> Tensor:
        return -batch.advantage * policy.log_prob(batch.action)

    def value_loss(self, batch: RolloutBufferSamples, value: Tensor) -> Tensor:
        return (value - batch.returns).square()

    def loss(self, batch: RolloutBufferSamples) -> Tensor:
        policy, value, _ = self.policy(self.encoded(batch.inputs))
        policy_loss, value_loss = self.policy_loss(batch, policy), self.value_loss(batch, value)
        entropy: Tensor = policy.entropy()
        self.log("policy_loss", policy_loss)
        self.log("value_loss", value_loss)
        self.log("entropy", entropy)
        return policy_loss + self.values.vf_coef * value_loss - self.values.ent_coef * entropy

    def gradient_step(self, samples: ScoredSteps, valid: Tensor) -> Metrics:
        (batch,) = self.minibatches([(samples, valid)])
        terms = self.backward(batch)
        self.optimizer.step(self.values.learning_rate, self.values.max_grad_norm)
        return self.means([batch], [terms]) | {
            "explained_variance": explained_variance(samples, valid),
            "learning_rate": self.values.learning_rate,
        }

    def learn(self, buffer: RolloutBuffer) -> Metrics:
        steps = self.rollout(buffer)
        return self._update(self.samples(steps), steps.valid)
