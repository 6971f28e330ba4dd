"""Environments in which several agents act at once."""

from collections.abc import Mapping
from typing import Any, ClassVar

from gymnasium import Space

ByAgent = dict[Any, Any]


class TeamEnv:
    """What a connector's `adapt` gives for a multi-agent environment.

    It has PettingZoo's parallel API, and every agent has the same spaces. An agent is active from
    the step in which it appears in `agents` until its own termination or truncation, and the
    episode ends when none is. An agent's `info` holds its `action_mask`, if there are masks.
    """

    CRITIC: ClassVar[str] = "cavvy.critic"
    """The key in an agent's `info` of what its critic sees, if there is a `critic_space`."""

    possible_agents: list[Any]
    agents: list[Any]
    metadata: dict[str, Any]
    critic_space: Space[Any] | None = None
    time_limit: int | None = None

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

        Each has an entry for every agent that acted, and for every one that has just joined.
        """
        raise NotImplementedError

    def render(self) -> Any:
        return None

    def close(self) -> None:
        """Free what the environment holds."""
