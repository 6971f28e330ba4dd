"""What PPO and A2C share: an actor-critic, and advantages estimated from one rollout."""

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
from cavvy.stacked import masked_mean, tree_map
from cavvy_plugins.agents.actor_critic import ActorCritic, ActorCriticSettings
from cavvy_plugins.agents.teams import team_mean, team_sum, with_team_flags
from cavvy_plugins.agents.value_scale import ValueScale

_FEATURES_AT_A_TIME = 2**22
_ALL = slice(None)

ValueNormalization = Literal["moments", "popart"] | None


class RolloutSettings(AgentSettings):
    n_steps: int = structural(2048, "Steps in each environment between updates.", ge=1)
    learning_rate: Schedule = per_member(3e-4, "The optimiser's step size.", ge=0)
    gae_lambda: float = per_member(
        0.95, "Trades the critic's bias (0) against the variance of plain returns (1).", ge=0, le=1
    )
    ent_coef: Schedule = per_member(0.0, "The entropy bonus. More keeps the policy random.", ge=0)
    vf_coef: float = per_member(0.5, "The weight of the value loss.", ge=0)
    max_grad_norm: float = per_member(0.5, "Longer gradients are scaled down to this.", gt=0)
    normalize_values: ValueNormalization = structural(
        None, "Let the critic predict standardised returns. popart also preserves its values."
    )
    buffer: str = part("buffer", "rollout", "Holds the latest collection.", needs=RolloutBuffer)


class OnPolicySettings(RolloutSettings, ActorCriticSettings):
    pass


@dataclass
class Samples:
    """A rollout as the loss needs it. `log_prob` and `value` are the collecting policy's.

    With normalised values, `value` and `returns` are in the critic's units.
    """

    inputs: PolicyInput
    action: Tensor
    log_prob: Tensor
    value: Tensor
    advantage: Tensor
    returns: Tensor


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


def explained_variance(samples: Samples, valid: Tensor) -> Tensor:
    """1 if the critic predicts the returns, and 0 if it does no better than their mean."""

    def variance(values: Tensor) -> Tensor:
        return masked_mean((values - masked_mean(values, valid)).square(), valid)

    return 1 - variance(samples.returns - samples.value) / variance(samples.returns)


class OnPolicy(Agent):
    """Subclasses supply `learn`."""

    settings: RolloutSettings
    is_centralized = False
    """Whether the critic sees what a multi-agent environment offers it."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.policy = self.make_policy()
        self.value_scale = ValueScale(self.members) if self.settings.normalize_values else None
        leaves = [*self.spaces.observations.leaves, *self.spaces.for_critic().observations.leaves]
        self._encodes_late = any(leaf.is_pixels for leaf in leaves)

    def make_policy(self) -> Any:
        """An `ActorCritic`, or a module with the same methods and a `value_head`."""
        popart = self.settings.normalize_values == "popart"
        return ActorCritic(self.context, self.settings.n_steps, self.is_centralized, popart)

    @classmethod
    def refuses(cls, settings: Any, spaces: Spaces) -> str | None:
        if getattr(settings, "use_sde", False) and not spaces.actions.is_continuous:
            return "needs continuous actions for use_sde"
        return None

    @property
    def steps_per_update(self) -> int:
        return self.settings.n_steps

    def act(self, inputs: PolicyInput, greedy: bool) -> PolicyOutput:
        output: PolicyOutput = self.policy.act(inputs, greedy)
        return output

    def explain(self, inputs: PolicyInput, output: PolicyOutput) -> Diagnostics:
        value, features = self.policy.value(inputs), self.policy.features(inputs)
        if self.value_scale is not None:
            value = self.value_scale.true(value)
        return replace(super().explain(inputs, output), value=value, features=features)

    def rollout(self, buffer: RolloutBuffer) -> Steps:
        """The latest collection. Pictures stay bytes until `encoded` gets a batch of them."""
        steps = buffer.rollout(raw_observations=True) if self._encodes_late else buffer.rollout()
        if steps.critic_observation is not None and not self.is_centralized:
            return replace(steps, critic_observation=None, next_critic_observation=None)
        return steps

    def encoded(self, inputs: PolicyInput) -> PolicyInput:
        if not self._encodes_late:
            return inputs
        return replace(
            inputs,
            observation=self.context.view.observation(inputs.observation),
            critic_observation=self.context.view.critic_observation(inputs.critic_observation),
        )

    @torch.no_grad()
    def samples(self, steps: Steps) -> Samples:
        """Score a rollout in large passes, which costs less than scoring steps while acting.

        The weights are still those that acted and each step carries its memory, so all steps can
        be scored side by side.
        """
        was_training = self.training
        self.eval()
        flat = tree_map(lambda field: field.flatten(1, 2).unsqueeze(1), steps)
        agents = self.spaces.n_agents
        size = max(1, _FEATURES_AT_A_TIME // self.spaces.observations.features // agents) * agents
        pieces = [
            self._score(tree_map(itemgetter((_ALL, _ALL, slice(start, start + size))), flat))
            for start in range(0, flat.valid.shape[2], size)
        ]
        log_prob, value, next_value = torch.cat(pieces, dim=-1).view(3, *steps.valid.shape)
        self.train(was_training)
        if (scale := self.value_scale) is None:
            advantage, returns = self._estimate(steps, value, next_value)
            return Samples(steps.policy_input(), steps.action, log_prob, value, advantage, returns)
        true_value = scale.true(value)
        advantage, returns = self._estimate(steps, true_value, scale.true(next_value))
        popart = self.settings.normalize_values == "popart"
        scale.update(returns, steps.valid, self.policy.value_head if popart else None)
        value, target = scale.standard(true_value) if popart else value, scale.standard(returns)
        advantage = target - scale.standard(returns - advantage)
        return Samples(steps.policy_input(), steps.action, log_prob, value, advantage, target)

    def _estimate(self, steps: Steps, value: Tensor, next_value: Tensor) -> tuple[Tensor, Tensor]:
        """Advantages and returns: each agent's own, or its team's."""
        if self.learns_as_team and steps.next_active is not None:
            agents = self.spaces.n_agents
            value = team_mean(value, steps.valid, agents)
            next_value = team_mean(next_value, steps.next_active, agents)
            reward = team_sum(steps.reward, steps.valid, agents) / agents
            steps = replace(with_team_flags(steps, agents), reward=reward)
        advantage = generalized_advantage(
            steps, value, next_value, self.values.gamma, self.values.gae_lambda
        )
        return advantage, advantage + value

    def _score(self, steps: Steps) -> Tensor:
        """Each step's log-probability, value and next value, stacked."""
        distribution, value, memory = self.policy(self.encoded(steps.policy_input()), steps.action)
        following = PolicyInput(
            observation=steps.next_observation,
            first=torch.zeros_like(steps.first) if steps.active is None else ~steps.active,
            memory=memory,
            active=steps.next_active,
            critic_observation=steps.next_critic_observation,
        )
        next_value = self.policy.value(self.encoded(following))
        return torch.stack([distribution.log_prob(steps.action), value, next_value])
