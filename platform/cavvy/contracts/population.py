"""The population: every member of a run, driven as one. Jobs are short loops over it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from cavvy.contracts.records.episode import Episode
from cavvy.contracts.records.point import Point
from cavvy.stacked import State


@dataclass
class Member:
    """One learner's standing: `running`, `completed` or `failed`, and why it stopped early."""

    index: int
    seed: int
    settings: dict[str, Any]
    status: str = "running"
    reason: str | None = None
    steps: int = 0
    episodes: int = 0
    group: int | None = None
    """Its population in PBT, or its trial in tuning."""


@dataclass
class Score:
    """A member's evaluation episodes, in the order in which they were assigned."""

    returns: list[float]
    lengths: list[int]
    capped: int = 0
    """How many episodes were cut off because the environment would not end them."""
    metrics: dict[str, float | None] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    agent_returns: dict[str, float] = field(default_factory=dict)
    """In a multi-agent environment: each agent's mean over the episodes that it took part in.
    There, each of `returns` is the mean over the agents that took part."""
    lost: int = 0
    """In a search: how many episodes met a fault of the environment, and were replaced."""
    margins: list[float] = field(default_factory=list)
    """Against an opponent or fixed policies: by how much its agents led in each episode."""

    @property
    def mean(self) -> float | None:
        """The mean return, or None if the environment or the policy gave a NaN."""
        return sum(self.returns) / len(self.returns) if self.returns else None


class Population(Protocol):
    """Members are named by their index, which never changes."""

    members: list[Member]

    def advance(self, steps: int) -> list[Point]:
        """Train each running member `steps` further, to the end of an update, and return metrics.

        `advance(a); advance(b)` equals `advance(a + b)`.
        """

    def evaluate(
        self, episodes: int, *, held_out: bool = False, members: Sequence[int] | None = None
    ) -> dict[int, Score]:
        """Play greedy episodes without touching training.

        Choose among members by the default episodes, which are the same for all of them. Report
        the `held_out` ones.
        """

    def collect(
        self, episodes: int, *, stochastic: bool = False, random: bool = False
    ) -> dict[int, list[Episode]]:
        """Record each running member's policy, or `random` actions, without touching training.

        A member whose episodes meet a NaN is left out.
        """

    def copy(self, source: int, target: int) -> None:
        """Give `target` the learner state of `source`.

        It keeps its own settings, buffer, environments and random streams. In PBT, this also
        brings a failed `target` back.
        """

    def retune(self, member: int, settings: Mapping[str, Any]) -> None:
        """Change per-member settings, from the next update on."""

    def reset(self, member: int) -> None:
        """Put a member's learner state back as it was before training."""

    def set_reward(self, member: int, weights: State) -> None:
        """Give a member's reward source these weights, each with a member axis of length 1."""

    def retire(self, member: int, reason: str) -> None:
        """Stop training a member and free its compute. It can still be evaluated."""
