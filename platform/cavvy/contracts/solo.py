"""Agents and explorers written for one learner. The engine keeps a copy for each member.

An attribute is state if it is a module, an optimiser, a parameter or a list or dict of those, made
by the constructor, or else plain data: numbers, text, arrays, tensors and containers of them. The
engine saves state and copies it between members, so read `self.settings` anew at each call.
Torch's global generator is seeded for the member around every call, so draw all noise from torch.
"""

from typing import Any, ClassVar, Protocol

from torch import Tensor

from cavvy.contracts import settings as base
from cavvy.contracts.agent import AgentSettings
from cavvy.contracts.buffer import Batch
from cavvy.contracts.component import Progress
from cavvy.contracts.records.steps import Steps
from cavvy.spaces import Spaces


class Solo:
    """What solo agents and explorers share. `self.settings` always holds the present values."""

    Settings: ClassVar[type[base.Settings]] = base.Settings

    def __init__(self, settings: Any, spaces: Spaces) -> None:
        self.settings = settings
        self.spaces = spaces
        self.progress = Progress()

    @classmethod
    def refuses(cls, settings: Any, spaces: Spaces) -> str | None:
        """Why this cannot work in `spaces`, to follow its name: "needs discrete actions"."""
        return None


class Experience(Protocol):
    """One learner's buffer. Tensors start with `[time, batch]`."""

    def rollout(self) -> Steps:
        """The latest collection, from a rollout buffer."""

    def sample(self, batch_size: int) -> Batch:
        """Single steps from a replay buffer, so time has length 1."""


class SoloSettings(AgentSettings):
    """The settings that the engine honours for a solo agent."""

    search: ClassVar = {
        "learning_rate": "log:1e-5:1e-2",
        "gamma": "discount:0.9:0.999",
    }

    n_steps: int = base.structural(128, "Steps in each environment between updates.", ge=1)
    learning_rate: base.Schedule = base.per_member(1e-3, "Every optimiser's step size.", ge=0)
    buffer: str = base.part("buffer", "rollout", "Where steps wait to be learned from.")
    explorer: str | None = base.part("explorer", None, "An explorer. It needs a replay buffer.")


class SoloAgent(Solo):
    """An algorithm in ordinary torch. Extend `SoloAgent.Settings` to add settings."""

    Settings: ClassVar[type[SoloSettings]] = SoloSettings

    def act(self, observation: Tensor, mask: Tensor | None, greedy: bool) -> Tensor:
        """Actions `[batch, size]` for flat observations `[batch, features]`."""
        raise NotImplementedError

    def learn(self, experience: Experience) -> dict[str, float]:
        """Update after a collection, and return metrics."""
        raise NotImplementedError


class SoloExplorer(Solo):
    """An explorer that sees one step of one environment at a time, as the environment gave it."""

    def explore(self, observation: Any, action: Any, mask: Any, scores: Any) -> Any:
        """The action to take in place of the agent's `action`.

        `scores` holds the Q-values or the probabilities of a Discrete space's actions, and `mask`
        which of them are legal. Each is an array, or None where there is no such thing.
        """
        raise NotImplementedError

    def observe(self, observation: Any, action: Any, reward: float, next_observation: Any) -> None:
        """Learn from a transition. It is called for each one, before the agent's next update."""

    def metrics(self) -> dict[str, float]:
        """Numbers to log."""
        return {}
