"""What SAC, TQC and CrossQ share: a stochastic actor, with a learned or a fixed entropy bonus."""

import math
from typing import Annotated, Any, Literal, cast

import torch
from pydantic import field_validator
from torch import Tensor, nn

from cavvy.contracts import (
    Added,
    Batch,
    Context,
    PolicyInput,
    Schedule,
    part,
    per_member,
    structural,
)
from cavvy.spaces import SquashedGaussian
from cavvy.stacked import Adam, Counter, graphed, weighted_sum
from cavvy_plugins.agents.off_policy import ReplayBufferSamples, Update
from cavvy_plugins.agents.q_critics import CriticsSettings, QActorCritic
from cavvy_plugins.agents.sde import SDESettings, StateDependentActor

_LOG_STD_RANGE = (-20.0, 2.0)
POLICY_DELAY = "Critic updates for each update of the actor and the entropy bonus."


class SoftSettings(SDESettings, CriticsSettings):
    learning_rate: Schedule = per_member(3e-4, "Every optimiser's step size.", ge=0)
    network: str = part(
        "network",
        "mlp",
        "The actor's network.",
        settings={"hidden": (256, 256), "activation": "relu"},
    )
    explorer: str | None = part("explorer", None, "Changes the actions taken in training.")
    ent_coef: float | str = per_member(
        "auto",
        "The entropy bonus. More keeps the policy random. 'auto' learns it, starting from 1, "
        "and 'auto_0.1' from 0.1.",
    )
    target_entropy: float | Literal["auto"] = per_member(
        "auto", "The entropy that a learned bonus aims for. 'auto' is -1 for each action number."
    )
    policy_delay: Annotated[int, Added(before=1)] = structural(1, POLICY_DELAY, ge=1)

    @field_validator("ent_coef", mode="before")
    @classmethod
    def _check_ent_coef(cls, value: Any) -> float | str:
        learned = isinstance(value, str) and value.startswith("auto")
        try:
            number = _first_ent_coef(value) if learned else float(value)
        except (TypeError, ValueError):
            number = math.nan
        if not 0 <= number < math.inf or (learned and number == 0):
            raise ValueError("should be a number from 0 up, 'auto', or a start such as 'auto_0.1'")
        return value if learned else number


def _first_ent_coef(spelt: str) -> float:
    return 1.0 if spelt == "auto" else float(spelt.removeprefix("auto_"))


class SoftActorCritic(QActorCritic):
    """Subclasses supply `target`, or `q_and_target`."""

    settings: SoftSettings

    def __init__(self, context: Context) -> None:
        super().__init__(context, 2 * context.spaces.actions.size)
        self._learns_ent_coef = isinstance(self.settings.ent_coef, str)
        if isinstance(self.settings.ent_coef, str):
            start = math.log(_first_ent_coef(self.settings.ent_coef))
            self.log_ent_coef = nn.Parameter(torch.full((len(self.members), 1, 1), start))
            self.ent_coef_optimizer = Adam([self.log_ent_coef])
        self.updates = Counter(self.members)
        self._update_critics = graphed(self.members, self.critic_step)

    @property
    def ent_coef(self) -> Tensor:
        return self.log_ent_coef.detach().exp() if self._learns_ent_coef else self.values.ent_coef

    @property
    def random_steps(self) -> int:
        from_the_start = self.settings.use_sde and self.settings.use_sde_at_warmup
        return 0 if from_the_start else super().random_steps

    @property
    def acts_statelessly(self) -> bool:
        own = type(self).act, type(self).choose
        return own == (QActorCritic.act, SoftActorCritic.choose) and not self.settings.use_sde

    def make_actor(self, outputs: int | None) -> nn.Module:
        if not self.settings.use_sde:
            return super().make_actor(outputs)
        round_steps = None if self.trains_alone(self.settings) else self.steps_per_update
        return StateDependentActor(self.context, super().make_actor(None), round_steps)

    def policy(self, output: Tensor) -> SquashedGaussian:
        """The distribution that the actor's output stands for."""
        if self.settings.use_sde:
            return self.spaces.actions.squashed(*self._sde.normal(output))
        mean, log_std = output.chunk(2, dim=-1)
        return self.spaces.actions.squashed(mean, log_std.clamp(*_LOG_STD_RANGE))

    def draw(self, seen: PolicyInput, noise: Tensor) -> tuple[Tensor, Tensor]:
        """The actor's actions for a batch's noise, and their log densities."""
        output = self.actor(seen)[0]
        policy = self.policy(output)
        if self.settings.use_sde:
            noise = self._sde.offset(output, noise) / policy.normal.log_std.exp()
        return policy.draw(noise)

    def choose(self, output: Tensor, greedy: bool) -> tuple[Tensor, SquashedGaussian]:
        policy = self.policy(output)
        if greedy:
            return policy.normal.mean.tanh(), policy
        if self.settings.use_sde:
            return (policy.normal.mean + self._sde.explore(output)).tanh(), policy
        noise = self.spaces.actions.noise(self.members, "act", *output.shape[1:3])
        return policy.normal.sample(noise).tanh(), policy

    def noise(self, batch: Batch) -> dict[str, Tensor]:
        if self.settings.use_sde:
            return dict.fromkeys(("current", "following"), self._sde.matrix())
        return {
            name: self.spaces.actions.noise(self.members, "policy", *inputs.first.shape[1:])
            for name, inputs in (("current", batch.current), ("following", batch.following))
        }

    def critic_loss(self, batch: ReplayBufferSamples, q: Tensor, target: Tensor) -> Tensor:
        return 0.5 * super().critic_loss(batch, q, target)

    def actor_loss(
        self, batch: ReplayBufferSamples, action: Tensor, q: Tensor, log_prob: Tensor
    ) -> Tensor:
        """Minus the soft value of the actor's `action`. `q` is `[member, time, batch, critic]`."""
        return self.ent_coef * log_prob - self.trusted(q)

    def take_step(self, batches: list[ReplayBufferSamples]) -> Update:
        due = self.count_update()
        moves_actor = self.updates.value % self.settings.policy_delay == 0
        return (self._update if moves_actor else self._update_critics)(batches, due)

    def count_update(self) -> bool:
        self.updates.value += 1
        return True

    def critic_step(self, batches: list[ReplayBufferSamples], due: bool) -> Update:
        """The part of `gradient_step` that `policy_delay` never leaves out."""
        return self.update_critics("critic_loss", self.critic_optimizer, batches)

    def gradient_step(self, batches: list[ReplayBufferSamples], due: bool) -> Update:
        metrics, errors = self.critic_step(batches, due)
        of_actor, log_probs = self.descend("actor_loss", self.actor_optimizer, self._climb, batches)
        metrics |= of_actor
        if self._learns_ent_coef:
            metrics["ent_coef"] = self.ent_coef.flatten()
            metrics["ent_coef_loss"] = self._adapt_ent_coef(batches, log_probs)
        return metrics, errors

    def end_round(self) -> int:
        steps = super().end_round()
        if steps and self.settings.use_sde:
            self._sde.exploration.redraw()
        return steps

    @property
    def _sde(self) -> StateDependentActor:
        return cast(StateDependentActor, self.actor)

    def _climb(self, batch: ReplayBufferSamples) -> tuple[Tensor, Tensor]:
        seen = self.seen(batch.current)
        action, log_prob = self.draw(seen, batch.noise["current"])
        return self.actor_loss(batch, action, self.q_for_actor(seen, action), log_prob), log_prob

    def _adapt_ent_coef(
        self, batches: list[ReplayBufferSamples], log_probs: list[Tensor]
    ) -> Tensor:
        """Raise the bonus while the entropy is below its target, and lower it while above."""
        automatic = self.settings.target_entropy == "auto"
        target = -self.spaces.actions.size if automatic else self.values.target_entropy
        excess = [
            weighted_sum(-log_prob - target, batch.weighted_share)
            for batch, log_prob in zip(batches, log_probs, strict=True)
        ]
        loss = self.log_ent_coef.flatten() * sum(excess[1:], excess[0])
        self.ent_coef_optimizer.backward(loss)
        self.ent_coef_optimizer.step(self.values.learning_rate)
        return loss.detach()
