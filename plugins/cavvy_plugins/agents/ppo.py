"""Proximal policy optimisation (Schulman et al., 2017)."""

from typing import ClassVar

import torch
from torch import Tensor

from cavvy.contracts import Context, RolloutBuffer, Schedule, per_member, structural
from cavvy.stacked import Adam, graphed, masked_mean, standardize
from cavvy_plugins.agents.on_policy import OnPolicy, OnPolicySettings, Samples, explained_variance

TERMS = ("policy_loss", "value_loss", "entropy", "approx_kl", "clip_fraction")


class PPOSettings(OnPolicySettings):
    search: ClassVar = {
        "learning_rate": "log:1e-5:3e-3",
        "gamma": "discount:0.9:0.999",
        "gae_lambda": "uniform:0.8:1",
        "clip_range": "uniform:0.1:0.4",
        "ent_coef": "log:1e-6:0.1",
    }

    batch_size: int = structural(64, "Steps in a minibatch.", ge=1)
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
    sequence_length: int = structural(
        16, "With a recurrent network, how many steps back a gradient reaches.", ge=1
    )


class PPO(OnPolicy):
    """Proximal policy optimisation, for discrete and continuous actions."""

    Settings = PPOSettings
    settings: PPOSettings

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.optimizer = Adam(self.policy.parameters(), eps=1e-5)
        self._update = graphed(self.members, self._gradient_step)

    def learn(self, buffer: RolloutBuffer) -> dict[str, Tensor]:
        settings, steps = self.settings, buffer.rollout()
        samples = self.samples(steps)
        length = 1 if steps.memory is None else settings.sequence_length
        active = None if settings.target_kl is None else torch.ones_like(steps.valid[:, :1, :1])
        history = []
        for epoch in buffer.epochs(
            samples, steps.valid, settings.n_epochs, settings.batch_size, length
        ):
            for group in [epoch] if settings.accumulate_gradients else ([b] for b in epoch):
                terms, active = self._update(group, active)
                history.append(terms)
            # On a GPU, asking would wait for the device, which costs more than it saves.
            if active is not None and active.is_cpu and not active.any():
                break
        metrics = dict(zip(TERMS, torch.stack(history).nanmean(0), strict=True))
        metrics["explained_variance"] = explained_variance(samples, steps.valid)
        metrics["learning_rate"] = self.values.learning_rate
        return metrics

    def loss(self, batch: Samples, valid: Tensor) -> tuple[Tensor, Tensor]:
        """Each member's loss `[member, 1, 1]`, and its `TERMS` stacked before that."""
        values = self.values
        distribution, value, _ = self.policy(batch.situation)
        advantage = batch.advantage
        if self.settings.normalize_advantage:
            advantage = standardize(advantage, valid)

        log_ratio = distribution.log_prob(batch.action) - batch.log_prob
        ratio = log_ratio.exp()
        clipped = ratio.clamp(1 - values.clip_range, 1 + values.clip_range)
        policy_loss = -torch.minimum(ratio * advantage, clipped * advantage)

        if self.settings.clip_range_vf is not None:
            limit = values.clip_range_vf
            value = batch.value + (value - batch.value).clamp(-limit, limit)
        value_loss = (value - batch.returns).square()
        entropy = distribution.entropy()

        total = policy_loss + values.vf_coef * value_loss - values.ent_coef * entropy
        with torch.no_grad():
            kl, was_clipped = ratio - 1 - log_ratio, ratio != clipped
            terms = torch.stack([policy_loss, value_loss, entropy, kl, was_clipped])
        return masked_mean(total, valid), masked_mean(terms, valid)

    def _gradient_step(
        self, batches: list[tuple[Samples, Tensor]], active: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        """One optimiser step. Returns the terms, NaN for members that had already stopped."""
        if len(batches) == 1:
            loss, terms = self.loss(*batches[0])
            self.optimizer.backward(loss)
        else:
            counts = torch.stack([valid.sum((1, 2), keepdim=True) for _, valid in batches])
            terms = counts.new_zeros(())
            for batch, share in zip(batches, counts / counts.sum(0).clamp(min=1), strict=True):
                loss, own_terms = self.loss(*batch)
                self.optimizer.backward(loss * share)
                terms = terms + own_terms * share
        if active is not None:
            too_far = terms[TERMS.index("approx_kl")] > 1.5 * self.values.target_kl
            terms, active = terms.where(active, torch.nan), active & ~too_far
        self.optimizer.step(self.values.learning_rate, self.values.max_grad_norm, active)
        return terms, active
