"""A PettingZoo environment as a team, whose agents have the spaces of their policy."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from pettingzoo import AECEnv

from cavvy import InputError
from cavvy.contracts import Cast, TeamEnv
from cavvy_plugins.connectors.pettingzoo.padding import padded
from cavvy_plugins.connectors.pettingzoo.sharing import MASK, Shared, split
from cavvy_plugins.connectors.pettingzoo.turns import Turns

ByAgent = dict[Any, Any]
CRITIC_SEES = ("key", "state", "observations", "own")


class Team(TeamEnv):
    """Pads spaces, moves masks into infos, shows agents who they are and adds the critic's view."""

    def __init__(self, env: Any, critic_sees: str | None, agent_ids: bool) -> None:
        self.takes_turns = isinstance(env, AECEnv)
        self.env: Any = Turns(env) if self.takes_turns else env
        self.agents, self.metadata = [], dict(getattr(env, "metadata", {}))
        self.possible_agents, self.time_limit = list(env.possible_agents), _time_limit(env)
        self._has_ids = agent_ids
        self._critic_sees = critic_sees or self._best_view()
        self._latest: ByAgent = {}

    @property
    def movers(self) -> list[Any]:
        return self.env.movers if self.takes_turns else self.agents

    @property
    def _game(self) -> Any:
        return self.env.env if self.takes_turns else self.env

    def divide(self, casts: Sequence[Cast]) -> None:
        self._shared: dict[Any, Shared] = {}
        self._critics: dict[Any, Any] = {}
        for cast in casts:
            shared = Shared(self._game, cast.among, self._has_ids and not cast.is_plain)
            critic = None if cast.is_plain else self._critic_space(shared)
            self._shared |= dict.fromkeys(cast.agents, shared)
            self._critics |= dict.fromkeys(cast.agents, critic)
        self.critic_space = self._critics[self.possible_agents[0]]

    def observation_space(self, agent: Any) -> Space[Any]:
        return self._shared[agent].observations

    def action_space(self, agent: Any) -> Space[Any]:
        return self._shared[agent].actions  # type: ignore[no-any-return]

    def critic_space_of(self, agent: Any) -> Space[Any] | None:
        return self._critics[agent]  # type: ignore[no-any-return]

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[ByAgent, ByAgent]:
        observations, infos = self.env.reset(seed=seed, options=options)
        self.agents, self._latest = self._known(self.env.agents), {}
        return self._present(self.movers, observations, infos, self.agents)

    def step(
        self, actions: Mapping[Any, Any]
    ) -> tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]:
        before = self.agents
        given = {agent: self._shared[agent].action(agent, actions[agent]) for agent in self.movers}
        observations, rewards, terminated, truncated, infos = self.env.step(given)
        self.agents = [
            agent
            for agent in self._known(self.env.agents)
            if not (terminated.get(agent) or truncated.get(agent))
        ]
        told = list(dict.fromkeys([*before, *self.agents]))
        cut = {agent: bool(truncated.get(agent)) for agent in told}
        # An agent that is gone without a word has terminated.
        over = {a: bool(terminated.get(a)) or not (cut[a] or a in self.agents) for a in told}
        living = [agent for agent in told if not over[agent]]
        shown = list(observations) if self.takes_turns else told
        observations, infos = self._present(shown, observations, infos, living)
        return observations, {agent: rewards.get(agent, 0.0) for agent in told}, over, cut, infos

    def waiting(self) -> tuple[ByAgent, ByAgent, ByAgent]:
        if not self.takes_turns:
            return super().waiting()
        observations, rewards, infos = self.env.waiting()
        observations, infos = self._present(list(observations), observations, infos, self.agents)
        return observations, rewards, infos

    def render(self) -> Any:
        return self._game.render()

    def close(self) -> None:
        self._game.close()

    def _known(self, agents: Any) -> list[Any]:
        if strangers := [agent for agent in agents if agent not in self._shared]:
            raise ValueError(f"'{strangers[0]}' is in agents, but not in possible_agents")
        return list(agents)

    def _present(
        self, agents: list[Any], observations: ByAgent, infos: ByAgent, living: list[Any]
    ) -> tuple[ByAgent, ByAgent]:
        """An agent that leaves with no final observation keeps its last one.

        The `living` have not terminated: they are active, or a time limit has just cut them off.
        """
        if blind := [a for a in agents if a not in observations and a in self.agents]:
            raise ValueError(f"'{blind[0]}' is in agents, but has no observation")
        self._latest = {
            agent: split(observations[agent]) if agent in observations else self._latest[agent]
            for agent in agents
        }
        infos = {agent: dict(infos.get(agent) or {}) for agent in agents}
        views = self._views(living) if living and self._critic_sees != "own" else {}
        shown = {}
        for agent, info in infos.items():
            shared, (seen, _, mask) = self._shared[agent], self._latest[agent]
            shown[agent] = shared.observation(agent, seen)
            if (mask := shared.mask(agent, info.get(MASK) if mask is None else mask)) is not None:
                info[MASK] = mask
            if agent in views:
                info[self.CRITIC] = views[agent] | {"agent": shared.numbers[agent]}
        return shown, infos

    def _best_view(self) -> str:
        game = self._game
        if all(split(game.observation_space(a))[1] is not None for a in self.possible_agents):
            return "key"
        if getattr(game, "state_space", None) is not None:
            return "state"
        return "own" if self.takes_turns else "observations"

    def _critic_space(self, shared: Shared) -> Space[Any] | None:
        names, lacks = self.possible_agents, "the keys 'policy' and 'critic'"
        parts: dict[str, Any]
        match self._critic_sees:
            case "own":
                return None
            case "observations":
                own = [split(self._game.observation_space(agent))[0] for agent in names]
                own = [shared.seen] * len(names) if len(shared.numbers) == len(names) else own
                every = None if self.takes_turns else spaces.Tuple(own)
                parts = {"observations": every, "active": spaces.MultiBinary(len(names))}
                lacks = "agents that act at once"
            case "state":
                parts, lacks = {"state": getattr(self._game, "state_space", None)}, "a state_space"
            case _:
                parts = {"critic": shared.keyed}
        if any(space is None for space in parts.values()):
            message = (
                f"critic_sees={self._critic_sees} needs {lacks}, which this environment lacks."
            )
            raise InputError(message, "env_args")
        return spaces.Dict(parts | {"agent": spaces.Discrete(len(shared.numbers))})

    def _views(self, living: list[Any]) -> ByAgent:
        """What each agent's critic sees, apart from whose it is."""
        latest = {a: own for a, own in self._latest.items() if self._critics[a] is not None}
        if self._critic_sees == "key":
            return {a: {"critic": padded(v[1], self._shared[a].keyed)} for a, v in latest.items()}
        if self._critic_sees == "state":
            state = self._game.state()
            return {agent: {"state": state} for agent in latest}
        # One that was cut off is valued as if it had played on, but the others see it gone.
        joined: dict[Any, dict[str, Any]] = {}
        views = {}
        for agent in latest:
            key = self._shared[agent], agent in self.agents
            if key not in joined:
                joined[key] = self._joined(self._critics[agent], self.agents if key[1] else living)
            views[agent] = joined[key]
        return views

    def _joined(self, critic: Any, active: list[Any]) -> dict[str, Any]:
        names = self.possible_agents
        every = padded(
            [self._latest[a][0] if a in active else None for a in names], critic["observations"]
        )
        return {"observations": every, "active": np.array([a in active for a in names], np.int8)}


def _time_limit(env: Any) -> int | None:
    """PettingZoo's own environments call it `max_cycles`."""
    limit = getattr(env.unwrapped, "max_cycles", None)
    return limit if isinstance(limit, int) else None
