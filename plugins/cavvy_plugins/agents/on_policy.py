"""What PPO and A2C share: an actor-critic, and advantages estimated from one rollout."""

import itertools
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any, Literal

import torch
from torch import Tensor

from cavvy.contracts import (
    Agent,
    AgentSettings,
    Context,
    Diagnostics,
    PolicyInput,
    PolicyOutput,
    RolloutBuffer,
    Schedule,
    Steps,
    part,
    per_member,
    structural,
)
from cavvy.spaces import Spaces
from cavvy.stacked import (
    Optimizer,
    batch_statistics,
    covering,
    masked_mean,
    pick,
    standardize,
    tree_map,
    weighted_sum,
)
from cavvy_plugins.agents.actor_critic import ActorCritic, ActorCriticSettings
from cavvy_plugins.agents.value_scale import ValueScale

_FEATURES_AT_A_TIME = 2**22
_FEW = 16
_ALL = slice(None)

ValueNormalization = Literal["moments", "popart"] | None
Metrics = dict[str, Tensor]


class RolloutSettings(AgentSettings):
    n_steps: int = structural(2048, "Steps in each environment between updates.", ge=1)
    learning_rate: Schedule = per_member(3e-4, "The optimiser's step size.", ge=0)
    gae_lambda: float = per_member(
        0.95, "Trades the critic's bias (0) against the variance of plain returns (1).", ge=0, le=1
    )
    ent_coef: Schedule = per_member(0.0, "The entropy bonus. More keeps the policy random.", ge=0)
    vf_coef: float = per_member(0.5, "The weight of the value loss.", ge=0)
    max_grad_norm: float = per_member(0.5, "Longer gradients are scaled down to this.", gt=0)
    normalize_advantage: bool = structural(True, "Standardise advantages in each minibatch.")
    normalize_values: ValueNormalization = structural(
        None, "Let the critic predict standardised returns. popart also preserves its values."
    )
    buffer: str = part("buffer", "rollout", "Holds the latest collection.", needs=RolloutBuffer)


@dataclass
class ScoredSteps:
    """Steps `[member, time, batch]`, with what the policy that took them made of them.

    With normalised values, `old_value` and `returns` are in the critic's units.
    """

    inputs: PolicyInput
    action: Tensor
    old_log_prob: Tensor
    old_value: Tensor
    advantage: Tensor
    returns: Tensor


@dataclass
class RolloutBufferSamples(ScoredSteps):
    """A minibatch, as a loss gets it."""

    valid: Tensor
    share: Tensor
    """Each sample's weight in the mean of one optimiser step. It is 0 where it is not valid."""


def generalized_advantage(
    steps: Steps, value: Tensor, next_value: Tensor, gamma: Tensor, gae_lambda: Tensor
) -> Tensor:
    """GAE over `[member, time, env]`. A time limit ends the sum but still bootstraps.

    With `gae_lambda` 1, the advantage plus the value is the plain discounted return.
    """
    error = steps.reward + gamma * next_value.where(~steps.terminated, 0.0) - value
    advantage = error.where(steps.valid, 0.0)
    carried = gamma * gae_lambda * (steps.valid & ~steps.ended)
    # The recurrence A[t] = error[t] + carried[t] * A[t + 1], solved by doubling its reach.
    reach = 1
    while reach < advantage.shape[1]:
        advantage[:, :-reach] += carried[:, :-reach] * advantage[:, reach:]
        carried[:, :-reach] = carried[:, :-reach] * carried[:, reach:]
        reach *= 2
    return advantage


def explained_variance(samples: ScoredSteps, valid: Tensor) -> Tensor:
    """1 if the critic predicts the returns, and 0 if it does no better than their mean."""

    def variance(values: Tensor) -> Tensor:
        return masked_mean((values - masked_mean(values, valid)).square(), valid)

    return 1 - variance(samples.returns - samples.old_value) / variance(samples.returns)


class OnPolicy(Agent):
    """Subclasses supply `optimizer`, `loss` and `learn`."""

    settings: RolloutSettings
    optimizer: Optimizer

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.policy = self.make_policy()
        self.value_scale = None
        if kind := self.settings.normalize_values:
            head = self.policy.value_head if kind == "popart" else None
            self.value_scale = ValueScale(self.members, head)
        leaves = [*self.spaces.observations.leaves, *self.spaces.for_critic().observations.leaves]
        self._encodes_late = any(leaf.is_pixels for leaf in leaves)

    def make_policy(self) -> Any:
        """An `ActorCritic`, or a module with the same methods and attributes."""
        settings: Any = self.settings
        # In a team, a critic that sees more than the actor is what sets MAPPO apart.
        return ActorCritic(self.context, not (self.spaces.agents or settings.share_trunk))

    @classmethod
    def refuses(cls, settings: Any, spaces: Spaces) -> str | None:
        return settings.refusal(spaces) if isinstance(settings, ActorCriticSettings) else None

    @classmethod
    def optimizer_steps(cls, settings: Any, steps: int) -> float:
        return float(steps / (settings.n_steps * settings.n_envs))

    @property
    def steps_per_update(self) -> int:
        return self.settings.n_steps

    @property
    def acts_statelessly(self) -> bool:
        is_ours = type(self).act is OnPolicy.act and type(self.policy) is ActorCritic
        return is_ours and not getattr(self.settings, "use_sde", False)

    def act(self, inputs: PolicyInput, greedy: bool) -> PolicyOutput:
        output: PolicyOutput = self.policy.act(inputs, greedy)
        return output

    def explain(self, inputs: PolicyInput, output: PolicyOutput) -> Diagnostics:
        value, features = self.policy.value(inputs), self.policy.features(inputs)
        if self.value_scale is not None:
            value = self.value_scale.true(value)
        return replace(super().explain(inputs, output), value=value, features=features)

    def advantages(self, steps: Steps, value: Tensor, next_value: Tensor) -> tuple[Tensor, Tensor]:
        """Each step's advantage, and the return that the critic should learn."""
        gamma, gae_lambda = self.values.gamma, self.values.gae_lambda
        advantage = generalized_advantage(steps, value, next_value, gamma, gae_lambda)
        return advantage, advantage + value

    def loss(self, batch: RolloutBufferSamples) -> Tensor:
        """Each sample's loss, `[member, time, batch]`."""
        raise NotImplementedError

    def backward(self, batch: RolloutBufferSamples) -> Metrics:
        """Add a minibatch's gradient to the next optimiser step. Returns what the loss logged."""
        with self.logs() as terms, batch_statistics(batch.valid):
            self.optimizer.backward(weighted_sum(self.loss(batch), batch.share))
        return terms

    def reported(self, terms: Metrics) -> Metrics:
        """What to report for each sample, given what a minibatch's loss logged."""
        return terms

    def means(self, batches: list[RolloutBufferSamples], terms: list[Metrics]) -> Metrics:
        """Each member's mean of the terms that the minibatches of one optimiser step logged."""
        means: Metrics = {}
        for batch, own in zip(batches, terms, strict=True):
            for name, values in self.reported(own).items():
                mean = weighted_sum(values, batch.share)
                means[name] = means[name] + mean if name in means else mean
        return means

    def minibatches(
        self, epoch: list[tuple[ScoredSteps, Tensor]], as_one: bool = False
    ) -> list[RolloutBufferSamples]:
        """Standardise each one's advantages. `as_one` weighs them for one optimiser step in all."""
        in_epoch = None
        if as_one:
            in_epoch = torch.cat([valid for _, valid in epoch], dim=2).sum((1, 2), keepdim=True)
        batches = []
        for _, alike in itertools.groupby(epoch, key=lambda pair: pair[1].shape):
            samples, masks = zip(*alike, strict=True)
            valid, advantage = torch.stack(masks), torch.stack([own.advantage for own in samples])
            if self.settings.normalize_advantage:
                advantage = standardize(advantage, valid)
            count = valid.sum((-2, -1), keepdim=True) if in_epoch is None else in_epoch
            rows = zip(samples, masks, advantage, valid / count.clamp(min=1), strict=True)
            batches += [
                RolloutBufferSamples(**vars(own) | {"advantage": scaled}, valid=mask, share=share)
                for own, mask, scaled, share in rows
            ]
        return batches

    def rollout(self, buffer: RolloutBuffer) -> Steps:
        """The latest collection. Pictures stay bytes until `encoded` gets a batch of them."""
        steps = buffer.rollout(raw_observations=True) if self._encodes_late else buffer.rollout()
        if self.policy.is_centralized:
            return steps
        return replace(steps, critic_observation=None, next_critic_observation=None)

    def encoded(self, inputs: PolicyInput) -> PolicyInput:
        if not self._encodes_late:
            return inputs
        return replace(
            inputs,
            observation=self.context.view.observation(inputs.observation),
            critic_observation=self.context.view.critic_observation(inputs.critic_observation),
        )

    @torch.no_grad()
    def samples(self, steps: Steps) -> ScoredSteps:
        """Score a rollout in large passes, which costs less than scoring steps while acting.

        The weights are still those that acted and each step carries its memory, so all steps can
        be scored side by side.
        """
        was_training, width = self.training, steps.valid.shape[2]
        self.eval()
        flat = tree_map(lambda field: field.flatten(1, 2).unsqueeze(1), steps)
        size = max(1, _FEATURES_AT_A_TIME // self.spaces.observations.features // width) * width
        stands_alone = steps.memory is None and not self.spaces.agents
        pieces = [
            self._score(
                tree_map(itemgetter((_ALL, _ALL, slice(start, start + size))), flat),
                not stands_alone,
            )
            for start in range(0, flat.valid.shape[2], size)
        ]
        log_prob, value, *rest = torch.cat(pieces, dim=-1).view(-1, *steps.valid.shape)
        next_value = self._next_values(steps, value) if stands_alone else rest[0]
        self.train(was_training)
        if (scale := self.value_scale) is None:
            advantage, returns = self.advantages(steps, value, next_value)
        else:
            estimates = self.advantages(steps, scale.true(value), scale.true(next_value))
            value, advantage, returns = scale.update(value, *estimates, steps.valid)
        return ScoredSteps(steps.policy_input(), steps.action, log_prob, value, advantage, returns)

    def _score(self, steps: Steps, with_next: bool) -> Tensor:
        """Each step's log-probability, value and perhaps next value, stacked."""
        policy, value, memory = self.policy(self.encoded(steps.policy_input()), steps.action)
        scores = [policy.log_prob(steps.action), value]
        if with_next:
            scores.append(self.policy.value(self.encoded(steps.next_input(memory))))
        return torch.stack(scores)

    def _next_values(self, steps: Steps, value: Tensor) -> Tensor:
        """The next step's value. Only after the last step and at a time limit is it a new one."""
        goes_on = (steps.valid & ~steps.first).roll(-1, 1)
        goes_on[:, -1] = False
        lacks = (steps.valid & ~steps.terminated & ~goes_on).flatten(1)
        following = tree_map(lambda field: field.flatten(1, 2), steps.next_input(None))
        next_value = value.roll(-1, 1).flatten(1)
        for some in covering(lacks, max(value.shape[2], _FEW)):
            found = self.policy.value(self.encoded(pick(following, some.unsqueeze(1))))[:, 0]
            next_value.scatter_(
                1, some, found.where(lacks.gather(1, some), next_value.gather(1, some))
            )
        return next_value.view_as(value)
