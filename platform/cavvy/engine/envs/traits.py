"""How an environment behaves, as far as that decides how its copies may be run."""

from dataclasses import dataclass, field
from typing import Literal

Copies = Literal["many", "one per process", "one per machine"]
Instances = Literal["each member", "each cohort", "each process"]


@dataclass
class Traits:
    """What the probe found. The defaults describe a tidy environment.

    An attribute is named by its path, such as `Market.day` or `NormalizeObservation.obs_rms.mean`.
    """

    copies: Copies = "many"
    """How many can be open without disturbing one another."""
    vector: Instances | None = None
    """Who gets an instance, if it is a vector environment."""
    saves_episodes: bool = False
    """Whether a vector environment's saved state brings its episodes back."""
    seeded: bool = True
    """Whether two new copies begin alike, given one seed."""
    repeatable: bool = True
    """Whether they also go on alike, given the same actions."""
    carries_state: bool = False
    """Whether an episode depends on those that the copy played before."""
    carried: list[str] = field(default_factory=list)
    """The attributes that outlast a reset."""
    unsaved: list[str] = field(default_factory=list)
    """What outlasts a reset, and cannot be put back as it was."""
    statistics: list[str] = field(default_factory=list)
    """The attributes with which wrappers normalise. They belong to the policy."""
    reward_normalizers: list[str] = field(default_factory=list)
    generators: list[str] = field(default_factory=list)
    """The global generators that it draws from."""
    stacks: list[str] = field(default_factory=list)
    """The observation's leaves that dropped their first frame, and kept the rest, at each step."""
    cancels: bool = False
    """Whether what some agents win the others lose, so that the mean of all says nothing."""
    absent: list[str] = field(default_factory=list)
    """The possible agents that took part in none of its games."""
    info_keys: list[str] = field(default_factory=list)
    """Those that came up in the probe's episodes."""
    time_limit: int | None = None
    episode_steps: int = 1000
    """How long to expect an episode to be."""
    can_be_sent: bool = True
    """Whether another process can make it."""
    slow_to_build: bool = False
    step_seconds: float = 0.0

    @property
    def is_isolated(self) -> bool:
        return self.copies != "many"

    @property
    def plays_in_order(self) -> bool:
        """Whether a member's evaluation needs one copy, for episode after episode."""
        return self.carries_state or self.is_isolated or not self.repeatable

    @property
    def is_unique(self) -> bool:
        return self.copies == "one per machine"
