"""Proximal policy optimisation (Schulman et al., 2017)."""

from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn.functional import mse_loss

from cavvy.contracts import Context, RolloutBuffer, Schedule, StepSampler, per_member, structural
from cavvy.spaces import Distribution, Spaces
from cavvy.stacked import Adam, captured, graphed, surely_none
from cavvy_plugins.agents.actor_critic import ActorCriticSettings
from cavvy_plugins.agents.on_policy import (
    Metrics,
    OnPolicy,
    RolloutBufferSamples,
    RolloutSettings,
    explained_variance,
)


class ProximalSettings(RolloutSettings):
    search: ClassVar = {
        "learning_rate": "log:1e-5:3e-3",
        "gamma": "discount:0.9:0.999",
        "gae_lambda": "uniform:0.8:1",
        "clip_range": "uniform:0.1:0.4",
        "ent_coef": "log:1e-6:0.1",
    }

    batch_size: int = structural(64, "Steps in a minibatch.", ge=1)
    n_minibatches: int | None = structural(
        None, "Minibatches in an epoch, whatever their size. It replaces batch_size.", ge=1
    )
    n_epochs: int = structural(10, "Passes over each rollout.", ge=1)
    clip_range: Schedule = per_member(0.2, "How far a probability ratio may move from 1.", gt=0)
    clip_range_vf: Schedule | None = per_member(None, "How far a value may move.", gt=0)
    target_kl: float | None = per_member(
        None, "End a member's update once its KL divergence passes 1.5 times this.", gt=0
    )
    accumulate_gradients: bool = structural(
        False, "Take one optimiser step for each epoch, with the mean gradient of its minibatches."
    )
    sequence_length: int | None = structural(
        16,
        "With a recurrent network, how many steps back a gradient reaches. null is all of n_steps.",
        ge=1,
    )


class PPOSettings(ProximalSettings, ActorCriticSettings):
    def for_league(self, spaces: Spaces) -> dict[str, Any]:
        """Many opponents at once, and a policy that stays hard to predict while it learns."""
        each = [role.spaces for role in spaces.roles.values()] or [spaces]
        is_discrete = not any(own.actions.is_continuous for own in each)
        return {
            **{"n_envs": 32, "n_steps": 32, "batch_size": 256, "n_epochs": 4},
            **{"network.hidden": [128, 128], "network.activation": "relu"},
            "learning_rate": "lin_0.003" if is_discrete else "lin_0.001",
            "ent_coef": "lin_0.2" if is_discrete else 0.0,
        }


class PPO(OnPolicy):
    """Proximal policy optimisation, for discrete and continuous actions.

    Each loss gives a value for each sample, `[member, time, batch]`.
    """

    Settings: ClassVar[type[ProximalSettings]] = PPOSettings
    settings: ProximalSettings

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.optimizer = Adam(self.policy.parameters(), eps=1e-5)
        self._update = graphed(self.members, self.gradient_step)
        self._epoch = captured(self.members, self.epoch)

    def policy_loss(
        self, batch: RolloutBufferSamples, policy: Distribution, ratio: Tensor
    ) -> Tensor:
        """Minus the clipped surrogate objective."""
        clip_range = self.values.clip_range
        clipped = ratio.detach().clamp(1 - clip_range, 1 + clip_range)
        # The minimum of the two. The clipped one is lower only where it has no gradient.
        return -(ratio * batch.advantage).clamp_max(clipped * batch.advantage)

    def value_loss(self, batch: RolloutBufferSamples, value: Tensor) -> Tensor:
        """The critic's squared error."""
        if self.settings.clip_range_vf is not None:
            limit = self.values.clip_range_vf
            value = batch.old_value + (value - batch.old_value).clamp(-limit, limit)
        return mse_loss(value, batch.returns, reduction="none")

    def log_ratio(self, batch: RolloutBufferSamples, policy: Distribution) -> Tensor:
        """It is 0 for invalid samples, where nothing would keep it from overflowing."""
        return (policy.log_prob(batch.action) - batch.old_log_prob) * batch.valid

    def loss(self, batch: RolloutBufferSamples) -> Tensor:
        policy, value, _ = self.policy(self.encoded(batch.inputs), batch.action)
        log_ratio = self.log_ratio(batch, policy)
        policy_loss = self.policy_loss(batch, policy, log_ratio.exp())
        value_loss = self.value_loss(batch, value)
        entropy: Tensor = policy.entropy()
        self.log("log_ratio", log_ratio)
        self.log("policy_loss", policy_loss)
        self.log("value_loss", value_loss)
        self.log("entropy", entropy)
        return policy_loss + self.values.vf_coef * value_loss - self.values.ent_coef * entropy

    def reported(self, terms: Metrics) -> Metrics:
        """How far the policy has moved is reported in place of the log ratio."""
        terms = dict(terms)
        if (log_ratio := terms.pop("log_ratio", None)) is not None:
            terms["approx_kl"] = log_ratio.exp() - 1 - log_ratio
            terms["clip_fraction"] = (log_ratio.exp() - 1).abs() > self.values.clip_range
        return terms

    def gradient_step(
        self, batches: list[RolloutBufferSamples], active: Tensor | None
    ) -> tuple[list[Metrics], Tensor | None]:
        """One optimiser step. Returns the logged terms, and who is still within `target_kl`."""
        terms = [self.backward(batch) for batch in batches]
        if active is not None:
            kl = self.means(batches, terms)["approx_kl"]
            active = active & ~(kl > 1.5 * self.values.target_kl.flatten())
        self.optimizer.step(self.values.learning_rate, self.values.max_grad_norm, active)
        return terms, active

    def epoch(
        self, groups: list[list[RolloutBufferSamples]], active: Tensor | None, is_last: bool
    ) -> tuple[Metrics, Tensor | None]:
        """An optimiser step on each group. Returns their logged means, and who is still active."""
        history = []
        for group in groups:
            terms, within = self._update(group, active)
            if active is not None:
                means = self.means(group, terms)
                history.append({key: own.where(active, torch.nan) for key, own in means.items()})
            elif is_last:
                history.append(self.means(group, terms))
            active = within
        names = history[0] if history else ()
        return {name: torch.stack([own[name] for own in history]) for name in names}, active

    @classmethod
    def optimizer_steps(cls, settings: Any, steps: int) -> float:
        rollout = settings.n_steps * settings.n_envs
        minibatches = settings.n_minibatches or max(1, rollout / settings.batch_size)
        return float(steps / rollout * settings.n_epochs * minibatches)

    def sampler(self, recurrent: bool) -> StepSampler:
        """How a rollout is shuffled into minibatches."""
        settings = self.settings
        length = settings.sequence_length if recurrent else 1
        return StepSampler(
            size=settings.batch_size, minibatches=settings.n_minibatches, length=length
        )

    def learn(self, buffer: RolloutBuffer) -> Metrics:
        """The logged terms are means over the last epoch, or with `target_kl` over all."""
        settings, steps = self.settings, self.rollout(buffer)
        samples, sampler = self.samples(steps), self.sampler(steps.memory is not None)
        active = None if settings.target_kl is None else torch.ones_like(steps.valid[:, 0, 0])
        as_one, history, previous = settings.accumulate_gradients, [], None
        epochs = buffer.epochs(samples, steps.valid, settings.n_epochs, sampler)
        for number, epoch in enumerate(epochs, start=1):
            if epoch is not previous:
                batches, previous = self.minibatches(epoch, as_one), epoch
            groups = [batches] if as_one else [[batch] for batch in batches]
            means, active = self._epoch(groups, active, number == settings.n_epochs)
            history += [means] if means else []
            if active is not None and surely_none(active):
                break
        metrics = {key: torch.cat([own[key] for own in history]).nanmean(0) for key in history[0]}
        metrics["explained_variance"] = explained_variance(samples, steps.valid)
        return metrics | {"learning_rate": self.values.learning_rate}
