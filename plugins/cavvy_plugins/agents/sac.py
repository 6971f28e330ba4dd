"""Soft actor-critic (Haarnoja et al., 2018), with a learned or a fixed entropy bonus."""

import math
from typing import Any, Literal, cast

import torch
from pydantic import field_validator
from torch import Tensor, nn

from cavvy.contracts import Batch, Context, PolicyInput, Schedule, part, per_member, structural
from cavvy.spaces import Actions, Gaussian
from cavvy.stacked import Adam, Counter, graphed
from cavvy_plugins.agents.off_policy import Lesson, Update
from cavvy_plugins.agents.q_critics import QActorCritic, QActorCriticSettings
from cavvy_plugins.agents.smooth_actor import SmoothActor, SmoothSettings

_LOG_STD_RANGE = (-20.0, 2.0)
_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)
_EPSILON = 1e-6


class SACSettings(SmoothSettings, QActorCriticSettings):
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
    target_update_interval: int = structural(
        1, "Optimiser steps between updates of the target networks.", ge=1
    )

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


class Squashed:
    """A normal distribution pressed through tanh into a Box.

    Actions are in the Box's own units. Densities are those of actions scaled to [-1, 1].
    """

    def __init__(self, normal: Gaussian, actions: Actions) -> None:
        self.normal = normal
        self._actions = actions

    def draw(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        """A sample scaled to [-1, 1] and its log density, both differentiable."""
        unit = self.normal.sample(noise).tanh()
        surprise = 0.5 * noise.square() + _LOG_ROOT_TWO_PI
        return unit, -(surprise + self.normal.log_std + _log_slope(unit)).sum(-1)

    def sample(self, noise: Tensor) -> Tensor:
        return self._actions.from_unit(self.normal.sample(noise).tanh())

    def mode(self) -> Tensor:
        return self._actions.from_unit(self.normal.mean.tanh())

    def log_prob(self, action: Tensor) -> Tensor:
        unit = self._actions.to_unit(action).clamp(_EPSILON - 1, 1 - _EPSILON)
        return self.normal.log_prob(unit.atanh()) - _log_slope(unit).sum(-1)

    def entropy(self) -> Tensor:
        """An estimate, from one deviation either side of the mean: there is no closed form."""
        ones = torch.ones_like(self.normal.mean)
        return -0.5 * (self.draw(ones)[1] + self.draw(-ones)[1])


def _log_slope(unit: Tensor) -> Tensor:
    """The log of tanh's slope where its value is `unit`."""
    return (1 - unit.square() + _EPSILON).log()


class SAC(QActorCritic):
    """A stochastic actor that earns a bonus for entropy, with twin critics."""

    Settings = SACSettings
    settings: SACSettings
    error_weight = 0.5

    def __init__(self, context: Context) -> None:
        super().__init__(context, 2 * context.spaces.actions.size)
        self._learns_ent_coef = isinstance(self.settings.ent_coef, str)
        if isinstance(self.settings.ent_coef, str):
            start = math.log(_first_ent_coef(self.settings.ent_coef))
            self.log_ent_coef = nn.Parameter(torch.full((len(self.members), 1, 1), start))
            self.ent_coef_optimizer = Adam([self.log_ent_coef])
        self.updates = Counter(self.members)
        self._update = graphed(self.members, self._gradient_step)

    @property
    def ent_coef(self) -> Tensor:
        return self.log_ent_coef.detach().exp() if self._learns_ent_coef else self.values.ent_coef

    @property
    def random_steps(self) -> int:
        from_the_start = self.settings.use_sde and self.settings.use_sde_at_warmup
        return 0 if from_the_start else super().random_steps

    def make_actor(self, outputs: int | None) -> nn.Module:
        if not self.settings.use_sde:
            return super().make_actor(outputs)
        return SmoothActor(self.context, super().make_actor(None), self.steps_per_update)

    def policy(self, output: Tensor) -> Squashed:
        """The distribution that the actor's output stands for."""
        if self.settings.use_sde:
            return Squashed(self._smooth.normal(output), self.spaces.actions)
        mean, log_std = output.chunk(2, dim=-1)
        return Squashed(Gaussian(mean, log_std.clamp(*_LOG_STD_RANGE)), self.spaces.actions)

    def draw(self, seen: PolicyInput, noise: Tensor) -> tuple[Tensor, Tensor]:
        """The actor's actions for a lesson's noise, and their log densities."""
        output = self.actor(seen)[0]
        policy = self.policy(output)
        if self.settings.use_sde:
            noise = self._smooth.offset(output, noise) / policy.normal.log_std.exp()
        return policy.draw(noise)

    def choose(self, output: Tensor, greedy: bool) -> tuple[Tensor, Squashed]:
        policy = self.policy(output)
        if greedy:
            return policy.normal.mean.tanh(), policy
        if self.settings.use_sde:
            return (policy.normal.mean + self._smooth.explore(output)).tanh(), policy
        noise = self.spaces.actions.noise(self.members, "act", *output.shape[1:3])
        return policy.normal.sample(noise).tanh(), policy

    def noise(self, batch: Batch) -> tuple[Tensor, ...]:
        if self.settings.use_sde:
            return (self._smooth.matrix(),) * 2
        return tuple(
            self.spaces.actions.noise(self.members, "policy", *inputs.first.shape[1:])
            for inputs in (batch.current, batch.following)
        )

    def bootstrap(self, lesson: Lesson) -> Tensor:
        following, critics = lesson.batch.following, self.target_critics.network
        action, log_prob = self.draw(self.seen(following), lesson.noise[1])
        return critics.forward(critics.read(following)[0], action) - self.ent_coef * log_prob

    def actor_loss(self, lesson: Lesson) -> tuple[Tensor, Tensor]:
        """Minus the mean soft value of the actor's actions, and their log densities."""
        seen = self.seen(lesson.batch.current)
        action, log_prob = self.draw(seen, lesson.noise[0])
        return lesson.mean(self.ent_coef * log_prob - self.critics(seen, action)), log_prob

    def update(self, lessons: list[Lesson]) -> Update:
        with_target = self.updates.value % self.settings.target_update_interval == 0
        self.updates.value += 1
        return self._update(lessons, with_target)

    @property
    def _smooth(self) -> SmoothActor:
        return cast(SmoothActor, self.actor)

    def _gradient_step(self, lessons: list[Lesson], with_target: bool) -> Update:
        critic_loss, errors = self.descend(self.critic_optimizer, self.critic_loss, lessons)
        actor_loss, log_probs = self.descend(self.actor_optimizer, self.actor_loss, lessons)
        metrics = {"critic_loss": critic_loss, "actor_loss": actor_loss}
        if self._learns_ent_coef:
            metrics["ent_coef"] = self.ent_coef.flatten()
            metrics["ent_coef_loss"] = self._adapt_ent_coef(lessons, log_probs)
        if with_target:
            self.target_critics.update(self.values.tau)
        return errors, metrics

    def _adapt_ent_coef(self, lessons: list[Lesson], log_probs: list[Tensor]) -> Tensor:
        """Raise the bonus while the entropy is below its target, and lower it while above."""
        automatic = self.settings.target_entropy == "auto"
        target = -self.spaces.actions.size if automatic else self.values.target_entropy
        excess = [
            lesson.mean(-log - target) for lesson, log in zip(lessons, log_probs, strict=True)
        ]
        loss = self.log_ent_coef.flatten() * sum(excess[1:], excess[0])
        self.ent_coef_optimizer.backward(loss)
        self.ent_coef_optimizer.step(self.values.learning_rate)
        return loss.detach()
