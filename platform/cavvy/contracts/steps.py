"""The step record. Every tensor starts with `[member, time, environment]`."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from cavvy.spaces import Observation


@dataclass(kw_only=True)
class Situation:
    """What a policy knows before it acts. While acting, the time axis has length 1."""

    observation: Observation
    first: Tensor
    """Whether the step begins an episode. Recurrent networks forget their memory there."""
    mask: Tensor | None = None
    """Which actions are legal, `[..., option]`, where the environment says so."""
    memory: Tensor | None = None
    """Recurrent state before the step, `[..., memory]`. A network reads only the first time's."""
    raw: Observation | None = None
    """While acting: the observation before it was encoded and normalised."""
    infos: Any = None
    """While acting: the latest `info` of each environment, numbered across members."""
    idle: frozenset[int] = frozenset()
    """While acting: the environments, numbered across members, whose action will be ignored."""
    burn_in: int = 0
    """How many leading times only warm the memory up, and so pass no gradient on."""


@dataclass(kw_only=True)
class Steps(Situation):
    """Situations with what was done in them and what came of it.

    The collector gives raw observations and true rewards. An agent gets them from its buffer
    encoded, with the reward that it should learn from.
    """

    action: Tensor
    reward: Tensor
    next_observation: Observation
    """What followed the action. Where an episode ends it is the final one, never a reset's."""
    terminated: Tensor
    truncated: Tensor
    valid: Tensor
    """False for padding and idle environments. Such a step counts in no loss and no statistic."""
    next_mask: Tensor | None = None
    critic_input: Tensor | None = None
    """What a critic may see beyond the observation, where the environment offers it."""

    @property
    def ended(self) -> Tensor:
        return self.terminated | self.truncated

    def situation(self) -> Situation:
        """Only what a network reads, which is cheaper to shuffle than the whole record."""
        return Situation(
            observation=self.observation, first=self.first, mask=self.mask, memory=self.memory
        )
