"""A parallel environment as a team, whose agents all have the same spaces."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from cavvy import InputError
from cavvy.contracts import TeamEnv
from cavvy_plugins.connectors.pettingzoo.padding import common_actions, common_observations, padded

ByAgent = dict[Any, Any]
CRITIC_SEES = ("key", "state", "observations", "own")
_MASK = "action_mask"


class Team(TeamEnv):
    """Pads spaces, moves masks into infos, shows agents who they are and adds the critic's view."""

    def __init__(self, env: Any, critic_sees: str | None, agent_ids: bool) -> None:
        self.env, self.agents, self.metadata = env, [], dict(getattr(env, "metadata", {}))
        self.possible_agents = names = list(env.possible_agents)
        self.time_limit = _time_limit(env)
        self._numbers = {agent: number for number, agent in enumerate(names)}
        self._ids = np.eye(len(names), dtype=np.float32) if agent_ids and len(names) > 1 else None
        self._own_actions = {agent: env.action_space(agent) for agent in names}
        self._actions = common_actions(self._own_actions)
        self._pads_actions = any(own != self._actions for own in self._own_actions.values())
        parts = {agent: _split(env.observation_space(agent)) for agent in names}
        self._seen = common_observations({agent: own[0] for agent, own in parts.items()})
        self._pads = any(own[0] != self._seen for own in parts.values())
        self._observations = self._with_id_space(self._seen)
        keyed = {agent: own[1] for agent, own in parts.items() if own[1] is not None}
        self._keyed = common_observations(keyed) if len(keyed) == len(names) else None
        self._critic_sees = critic_sees or self._best_view()
        self.critic_space = self._critic_space()
        self._latest: ByAgent = {}

    def observation_space(self, agent: Any) -> Space[Any]:
        return self._observations

    def action_space(self, agent: Any) -> Space[Any]:
        return self._actions

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[ByAgent, ByAgent]:
        observations, infos = self.env.reset(seed=seed, options=options)
        self.agents, self._latest = self._known(self.env.agents), {}
        return self._present(self.agents, observations, infos, self.agents)

    def step(
        self, actions: Mapping[Any, Any]
    ) -> tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]:
        acted = self.agents
        given = {agent: actions[agent] for agent in acted}
        if self._pads_actions:
            given = {a: int(own + self._own_actions[a].start) for a, own in given.items()}
        observations, rewards, terminated, truncated, infos = self.env.step(given)
        self.agents = [
            agent
            for agent in self._known(self.env.agents)
            if not (terminated.get(agent) or truncated.get(agent))
        ]
        told = list(dict.fromkeys([*acted, *self.agents]))
        cut = {agent: bool(truncated.get(agent)) for agent in told}
        # An agent that is gone without a word has terminated.
        over = {a: bool(terminated.get(a)) or not (cut[a] or a in self.agents) for a in told}
        living = [agent for agent in told if not over[agent]]
        observations, infos = self._present(told, observations, infos, living)
        return observations, {agent: rewards.get(agent, 0.0) for agent in told}, over, cut, infos

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()

    def _known(self, agents: Any) -> list[Any]:
        if strangers := [agent for agent in agents if agent not in self._numbers]:
            raise ValueError(f"'{strangers[0]}' is in agents, but not in possible_agents")
        return list(agents)

    def _present(
        self, agents: list[Any], observations: ByAgent, infos: ByAgent, living: list[Any]
    ) -> tuple[ByAgent, ByAgent]:
        """An agent that leaves with no final observation keeps its last one.

        The `living` have not terminated: they are active, or a time limit has just cut them off.
        """
        if blind := [agent for agent in self.agents if agent not in observations]:
            raise ValueError(f"'{blind[0]}' is in agents, but has no observation")
        self._latest = {
            agent: _split(observations[agent]) if agent in observations else self._latest[agent]
            for agent in agents
        }
        seen = {
            agent: padded(own, self._seen) if self._pads else own
            for agent, (own, _, _) in self._latest.items()
        }
        infos = {agent: dict(infos.get(agent) or {}) for agent in agents}
        views = self._views(seen, living) if living and self.critic_space is not None else {}
        for agent, info in infos.items():
            mask = self._latest[agent][2]
            mask = self._mask(agent, info.get(_MASK) if mask is None else mask)
            if mask is not None:
                info[_MASK] = mask
            if agent in views:
                info[self.CRITIC] = views[agent] | {"agent": self._numbers[agent]}
        return {agent: self._with_id(agent, own) for agent, own in seen.items()}, infos

    def _mask(self, agent: Any, given: Any) -> Any:
        if not self._pads_actions:
            return given
        own = np.ones(self._own_actions[agent].n, bool) if given is None else given
        return np.pad(own, (0, self._actions.n - self._own_actions[agent].n))  # type: ignore[attr-defined]

    def _best_view(self) -> str:
        if self._keyed is not None:
            return "key"
        return "observations" if getattr(self.env, "state_space", None) is None else "state"

    def _critic_space(self) -> Space[Any] | None:
        count = len(self.possible_agents)
        parts: dict[str, Any]
        match self._critic_sees:
            case "own":
                return None
            case "observations":
                every = spaces.Tuple([self._seen] * count)
                parts = {"observations": every, "active": spaces.MultiBinary(count)}
            case "state":
                parts = {"state": getattr(self.env, "state_space", None)}
            case _:
                parts = {"critic": self._keyed}
        if any(space is None for space in parts.values()):
            lacks = "a state_space" if "state" in parts else "the keys 'policy' and 'critic'"
            message = (
                f"critic_sees={self._critic_sees} needs {lacks}, which this environment lacks."
            )
            raise InputError(message, "env_args")
        return spaces.Dict(parts | {"agent": spaces.Discrete(count)})

    def _views(self, seen: ByAgent, living: list[Any]) -> ByAgent:
        """What each agent's critic sees, apart from whose it is."""
        if self._critic_sees == "key":
            return {a: {"critic": padded(self._latest[a][1], self._keyed)} for a in seen}
        if self._critic_sees == "state":
            state = self.env.state()
            return {agent: {"state": state} for agent in seen}
        # One that was cut off is valued as if it had played on, but the others see it gone.
        playing = self._joined(seen, self.agents)
        uncut = playing if len(living) == len(self.agents) else self._joined(seen, living)
        return {agent: playing if agent in self.agents else uncut for agent in seen}

    def _joined(self, seen: ByAgent, active: list[Any]) -> dict[str, Any]:
        every = tuple(seen[a] if a in active else padded(None, self._seen) for a in self._numbers)
        flags = np.array([agent in active for agent in self._numbers], np.int8)
        return {"observations": every, "active": flags}

    def _with_id_space(self, space: Any) -> Space[Any]:
        """A vector gains a one-hot end, and anything else a key `agent`."""
        if self._ids is None:
            return space  # type: ignore[no-any-return]
        count = len(self._ids)
        if _is_vector(space):
            low, high = np.append(space.low, [0] * count), np.append(space.high, [1] * count)
            return spaces.Box(low.astype(space.dtype), high.astype(space.dtype), dtype=space.dtype)
        parts = space.spaces if _has_room(space) else {"observation": space}
        return spaces.Dict({**parts, "agent": spaces.Discrete(count)})

    def _with_id(self, agent: Any, observation: Any) -> Any:
        if self._ids is None:
            return observation
        if _is_vector(self._seen):
            joined = np.append(observation, self._ids[self._numbers[agent]])
            return joined.astype(self._seen.dtype, copy=False)
        parts = observation if _has_room(self._seen) else {"observation": observation}
        return {**parts, "agent": self._numbers[agent]}


def _split(whole: Any) -> tuple[Any, Any, Any]:
    """The policy's part of an observation or its space, the critic's, and the action mask."""
    if not isinstance(whole, Mapping):
        return whole, None, None
    rest = {key: whole[key] for key in whole if key != _MASK}
    mask = whole[_MASK] if len(rest) < len(whole) else None
    if rest.keys() == {"policy", "critic"}:
        own, _, inner = _split(rest["policy"])
        return own, rest["critic"], inner if mask is None else mask
    if mask is not None and rest.keys() == {"observation"}:
        return rest["observation"], None, mask
    return spaces.Dict(rest) if isinstance(whole, spaces.Dict) else rest, None, mask


def _is_vector(space: Any) -> bool:
    return isinstance(space, spaces.Box) and len(space.shape) == 1


def _has_room(space: Any) -> bool:
    return isinstance(space, spaces.Dict) and "agent" not in space.spaces


def _time_limit(env: Any) -> int | None:
    """PettingZoo's own environments call it `max_cycles`."""
    limit = getattr(env.unwrapped, "max_cycles", None)
    return limit if isinstance(limit, int) else None
