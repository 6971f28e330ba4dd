"""The step record. Every tensor starts with `[member, time, environment]`.

A multi-agent environment takes a row for each of its agents, side by side and in order.
"""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

from torch import Tensor

from cavvy.spaces import Distribution, Observation


@dataclass(kw_only=True)
class PolicyInput:
    """What a policy knows before it acts. While acting, the time axis has length 1."""

    observation: Observation
    first: Tensor
    """Whether the step begins an episode. Recurrent networks forget their memory there."""
    mask: Tensor | None = None
    """Which actions are legal, `[..., option]`, where the environment says so."""
    memory: Tensor | None = None
    """Recurrent state before the step, `[..., memory]`. A network reads only the first time's."""
    active: Tensor | None = None
    """In a multi-agent environment: which agents are there to act."""
    critic_observation: Observation | None = None
    """What a centralised critic sees in place of the observation, where the environment says."""
    raw: Observation | None = None
    """While acting: the observation before it was encoded and normalised."""
    infos: Any = None
    """While acting: the latest `info` of each environment, numbered across members."""
    idle: frozenset[int] = frozenset()
    """While acting: the environments, numbered across members, whose action will be ignored."""
    burn_in: int = 0
    """How many leading times only warm the memory up, and so pass no gradient on."""

    def for_critic(self) -> "PolicyInput":
        """The input as a network that was built with `Outputs(for_critic=True)` reads it."""
        if self.critic_observation is None:
            return self
        return PolicyInput(
            observation=self.critic_observation,
            first=self.first,
            memory=self.memory,
            active=self.active,
            burn_in=self.burn_in,
        )


@dataclass
class PolicyOutput:
    """An action `[member, 1, environment, size]`, and what an explorer may want to know."""

    action: Tensor
    memory: Tensor | None = None
    """Every recurrent network's new memory, joined in the order in which they were built."""
    _: KW_ONLY
    distribution: Distribution | None = None
    q_values: Tensor | None = None


@dataclass(kw_only=True)
class Steps(PolicyInput):
    """Policy inputs with what was done in them and what came of it.

    The collector gives raw observations and true rewards. An agent gets them from its buffer
    encoded, with the reward that it should learn from.
    """

    action: Tensor
    reward: Tensor
    next_observation: Observation
    """What followed the action. Where an episode ends it is the final one, never a reset's."""
    terminated: Tensor
    truncated: Tensor
    """With `terminated`, an agent's own ending. Other agents may play on."""
    valid: Tensor
    """False for padding, idle environments and inactive agents. Such a step counts in no loss and
    no statistic."""
    next_mask: Tensor | None = None
    next_critic_observation: Observation | None = None
    next_active: Tensor | None = None
    """The agents that act next, or where a time limit ends the episode, those that it cut off."""
    episode_over: Tensor | None = None
    """In a multi-agent environment: whether the episode ends here, in the row of every agent."""

    @property
    def ended(self) -> Tensor:
        return self.terminated | self.truncated

    def policy_input(self) -> PolicyInput:
        """Only what a network reads, which is cheaper to shuffle than the whole record."""
        return PolicyInput(
            observation=self.observation,
            first=self.first,
            mask=self.mask,
            memory=self.memory,
            active=self.active,
            critic_observation=self.critic_observation,
        )

    def next_input(self, memory: Tensor | None) -> PolicyInput:
        """What followed each step, for a network that holds `memory` after it."""
        return PolicyInput(
            observation=self.next_observation,
            first=self.first.new_zeros(self.first.shape) if self.active is None else ~self.active,
            memory=memory,
            active=self.next_active,
            critic_observation=self.next_critic_observation,
        )

    def pairs(self, transform: Callable[[Observation, Tensor], Any] | None = None) -> Any:
        """Only what the critic saw and what was done: a pair, or what `transform` makes of it."""
        pair = self.for_critic().observation, self.action
        return pair if transform is None else transform(*pair)
