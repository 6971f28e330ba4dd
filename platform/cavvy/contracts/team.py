"""Environments with several agents."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from gymnasium import Space

ByAgent = dict[Any, Any]


class Cast(NamedTuple):
    """The agents that one policy plays."""

    agents: Sequence[Any]
    among: Sequence[Any]
    """The agents that its spaces are made for. A trained policy may have had more than it plays."""
    is_plain: bool = False
    """Whether it was trained as a single agent, and so knows no ids and no critic's view."""


class TeamEnv:
    """What a connector's `adapt` gives for a multi-agent environment.

    It has PettingZoo's parallel API, and agents that share a policy have the same spaces. An agent
    is active from the step in which it appears in `agents` until its own termination or truncation,
    and the episode ends when none is. An agent's `info` holds any `action_mask`.

    If it `takes_turns`, only the `movers` act. Observations and infos are then for them, and for
    the agents that have just left.
    """

    CRITIC: ClassVar[str] = "cavvy.critic"
    """The key in an agent's `info` of what its critic sees, if there is a `critic_space`."""

    possible_agents: list[Any]
    agents: list[Any]
    metadata: dict[str, Any]
    critic_space: Space[Any] | None = None
    time_limit: int | None = None
    takes_turns: bool = False

    @property
    def movers(self) -> list[Any]:
        """The agents that the next step needs an action from."""
        return self.agents

    def divide(self, casts: Sequence[Cast]) -> None:
        """Called first, with one cast for each policy. Make the spaces within each one equal."""

    def critic_space_of(self, agent: Any) -> Space[Any] | None:
        return self.critic_space

    def waiting(self) -> tuple[ByAgent, ByAgent, ByAgent]:
        """At a time limit: observations, rewards not yet given and infos of all but the movers."""
        return {}, {}, {}

    def observation_space(self, agent: Any) -> Space[Any]:
        raise NotImplementedError

    def action_space(self, agent: Any) -> Space[Any]:
        raise NotImplementedError

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[ByAgent, ByAgent]:
        """The observation and `info` of each active agent."""
        raise NotImplementedError

    def step(
        self, actions: Mapping[Any, Any]
    ) -> tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]:
        """Observations, rewards, terminations, truncations and infos.

        Each has an entry for every agent that was active, and for every one that has just joined.
        """
        raise NotImplementedError

    def render(self) -> Any:
        return None

    def close(self) -> None:
        """Free what the environment holds."""
