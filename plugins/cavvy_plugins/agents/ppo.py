"""Proximal policy optimisation (Schulman et al., 2017)."""

import itertools
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn.functional import mse_loss

from cavvy.contracts import (
    Context,
    PolicyInput,
    RolloutBuffer,
    Schedule,
    StepSampler,
    per_member,
    structural,
)
from cavvy.stacked import Adam, graphed, standardize
from cavvy_plugins.agents.actor_critic import ActorCriticSettings
from cavvy_plugins.agents.on_policy import OnPolicy, RolloutSettings, Samples, explained_variance

TERMS = ("policy_loss", "value_loss", "entropy", "approx_kl", "clip_fraction")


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
    normalize_advantage: bool = structural(True, "Standardise advantages in each minibatch.")
    accumulate_gradients: bool = structural(
        False, "Take one optimiser step for each epoch, with the mean gradient of its minibatches."
    )
    sequence_length: int | None = structural(
        16,
        "With a recurrent network, how many steps back a gradient reaches. null is all of n_steps.",
        ge=1,
    )


class PPOSettings(ProximalSettings, ActorCriticSettings):
    pass


@dataclass
class Minibatch:
    """Samples, with what stays the same however often they are learned from."""

    samples: Samples
    advantage: Tensor
    share: Tensor
    """Each sample's weight in the mean of one optimiser step. It is 0 where it is not valid."""


def clipped_surrogate(ratio: Tensor, advantage: Tensor, clip_range: Tensor) -> Tensor:
    """PPO's objective for each sample: the lower of the plain and the clipped one.

    The clipped one is lower only where it is flat, so it needs no gradient of its own.
    """
    clipped = ratio.detach().clamp(1 - clip_range, 1 + clip_range)
    return (ratio * advantage).clamp_max(clipped * advantage)


class PPO(OnPolicy):
    """Proximal policy optimisation, for discrete and continuous actions."""

    Settings: ClassVar[type[ProximalSettings]] = PPOSettings
    settings: ProximalSettings
    together = 1
    """How many agents a minibatch keeps side by side."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.optimizer = Adam(self.policy.parameters(), eps=1e-5)
        self._update = graphed(self.members, self._gradient_step)

    def learn(self, buffer: RolloutBuffer) -> dict[str, Tensor]:
        """The logged terms are means over the last epoch, or with `target_kl` over all."""
        settings, steps = self.settings, self.rollout(buffer)
        samples = self.samples(steps)
        sampler = StepSampler(
            size=settings.batch_size,
            minibatches=settings.n_minibatches,
            length=1 if steps.memory is None else settings.sequence_length,
            agents=self.together,
        )
        epochs = buffer.epochs(samples, steps.valid, settings.n_epochs, sampler)
        active = None if settings.target_kl is None else torch.ones_like(steps.valid[:, :1, :1])
        with_entropy = any(own.ent_coef for own in self.context.member_settings)
        history, previous = [], None
        for number, epoch in enumerate(epochs, start=1):
            if epoch is not previous:
                groups, previous = self.minibatches(epoch), epoch
            with_terms = active is not None or number == settings.n_epochs
            for group in groups:
                terms, active = self._update(group, active, with_entropy, with_terms)
                history += [] if terms is None else [terms]
            # On a GPU, asking would wait for the device, which costs more than it saves.
            if active is not None and active.is_cpu and not active.any():
                break
        metrics = dict(zip(TERMS, torch.stack(history).nanmean(0), strict=True))
        metrics["explained_variance"] = explained_variance(samples, steps.valid)
        metrics["learning_rate"] = self.values.learning_rate
        return metrics

    def minibatches(self, epoch: list[tuple[Samples, Tensor]]) -> list[list[Minibatch]]:
        """The minibatches of each optimiser step in an epoch."""
        in_epoch = None
        if self.settings.accumulate_gradients:
            in_epoch = torch.cat([valid for _, valid in epoch], dim=2).sum((1, 2), keepdim=True)
        batches: list[Minibatch] = []
        for _, alike in itertools.groupby(epoch, key=lambda pair: pair[1].shape):
            samples, masks = zip(*alike, strict=True)
            valid = torch.stack(masks)
            count = valid.sum((-2, -1), keepdim=True) if in_epoch is None else in_epoch
            advantage = torch.stack([own.advantage for own in samples])
            if self.settings.normalize_advantage:
                advantage = standardize(advantage, valid)
            batches += map(Minibatch, samples, advantage.unbind(), valid / count.clamp(min=1))
        return [batches] if self.settings.accumulate_gradients else [[one] for one in batches]

    def loss(
        self, batch: Minibatch, with_entropy: bool = True, with_terms: bool = True
    ) -> tuple[Tensor, Tensor | None]:
        """Each sample's part of its member's loss, and the `TERMS` as `[term, member, 1, 1]`."""
        old, values = batch.samples, self.values
        distribution, value, _ = self.policy(self.encoded(old.inputs), old.action)
        log_ratio = self.log_ratio(distribution.log_prob(old.action) - old.log_prob, old.inputs)
        ratio = log_ratio.exp()
        surrogate = clipped_surrogate(ratio, batch.advantage, values.clip_range)

        if self.settings.clip_range_vf is not None:
            limit = values.clip_range_vf
            value = old.value + (value - old.value).clamp(-limit, limit)
        value_loss = mse_loss(value, old.returns, reduction="none")

        loss = values.vf_coef * value_loss - surrogate
        if with_entropy:
            loss = loss - values.ent_coef * distribution.entropy()
        loss = loss * batch.share
        if not with_terms:
            return loss, None
        with torch.no_grad():
            kl, clipped = ratio - 1 - log_ratio, ((ratio - 1).abs() > values.clip_range).float()
            terms = torch.stack([-surrogate, value_loss, distribution.entropy(), kl, clipped])
            return loss, (terms * batch.share).sum((-2, -1), keepdim=True)

    def log_ratio(self, own: Tensor, inputs: PolicyInput) -> Tensor:
        """The ratio to clip. Nothing holds an inactive agent's back, so it could overflow."""
        return own if inputs.active is None else own.where(inputs.active, 0.0)

    def _gradient_step(
        self, batches: list[Minibatch], active: Tensor | None, with_entropy: bool, with_terms: bool
    ) -> tuple[Tensor | None, Tensor | None]:
        """One optimiser step. Returns the terms, NaN for members that had already stopped."""
        terms = None
        for batch in batches:
            loss, own = self.loss(batch, with_entropy, with_terms)
            self.optimizer.backward(loss)
            terms = own if terms is None or own is None else terms + own
        if active is not None and terms is not None:
            too_far = terms[TERMS.index("approx_kl")] > 1.5 * self.values.target_kl
            terms, active = terms.where(active, torch.nan), active & ~too_far
        self.optimizer.step(self.values.learning_rate, self.values.max_grad_norm, active)
        return terms, active
