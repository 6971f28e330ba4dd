"""Several policies in one environment, each with spaces of its own.

The engine steps agents that all have the same spaces. So every agent's observation has a part for
each policy, blank but for its own, and its action is a row of floats that is long enough for any.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

from cavvy.contracts import Cast, TeamEnv
from cavvy.contracts.agent import Padding
from cavvy.contracts.team import ByAgent
from cavvy.engine.envs.answers import flat_mask
from cavvy.engine.envs.frames import blank_frame
from cavvy.engine.envs.teams.wrappers import Stepped, TeamWrapper
from cavvy.errors import InputError, suggest
from cavvy.inputs.names import folded
from cavvy.spaces import Role, Spaces

SEAT, SEEN, ILLEGAL, CRITIC = "seat", "seen", "illegal", "critic"
"""The agent's number, and the keys of each policy's part."""
EACH = "*"
"""As the name of the only casting, it stands for one for each agent."""
_KEY = "settings.policies"


@dataclass(frozen=True)
class Casting:
    """What a policy asks of the environment, before its agents' names are known."""

    name: str
    patterns: Sequence[str]
    frame_stack: int = 1
    frame_padding: Padding | None = None
    learns: bool = True
    among: Sequence[str] | None = None
    """For a fixed policy: the agents that shared it in training. It is empty if it was alone."""


def matching(pattern: str, agents: Sequence[Any], key: str) -> list[Any]:
    """The agents that a name, or a pattern with `*` and `?`, stands for. There must be some."""
    found = [agent for agent in agents if folded(str(agent)) == folded(pattern)]
    found = found or [a for a in agents if fnmatchcase(folded(str(a)), folded(pattern))]
    if not found:
        names = list(map(str, agents))
        hint = suggest(pattern, names) or f" There are {', '.join(names)}."
        raise InputError(f"No agent's name matches '{pattern}'.{hint}", key)
    return found


def spelled_out(castings: Sequence[Casting], agents: Sequence[Any]) -> Sequence[Casting]:
    if [own.name for own in castings] != [EACH]:
        return castings
    return [Casting(f"agent_{number}", [str(agent)]) for number, agent in enumerate(agents)]


def casts_of(castings: Sequence[Casting], agents: Sequence[Any]) -> list[Cast]:
    """Where several patterns match an agent, the one that matches the fewest has it."""
    claims: dict[Any, list[tuple[int, str, str]]] = {agent: [] for agent in agents}
    for casting in castings:
        for pattern in casting.patterns:
            for agent in (found := matching(pattern, agents, _KEY)):
                claims[agent].append((len(found), casting.name, pattern))
    for agent, own in claims.items():
        own.sort()
        if not own:
            message = f"'{agent}' has no policy. Give it one, as in policies.{agent}=NAME."
            raise InputError(message, _KEY)
        if rival := next((c for c in own if c[0] == own[0][0] and c[1] != own[0][1]), None):
            raise InputError(f"Both '{own[0][2]}' and '{rival[2]}' give '{agent}' a policy.", _KEY)
    return [
        _cast(own, [a for a in agents if claims[a][0][1] == own.name], agents) for own in castings
    ]


def _cast(casting: Casting, agents: list[Any], everyone: Sequence[Any]) -> Cast:
    if not agents:
        raise InputError(f"Other patterns leave the policy '{casting.name}' no agent.", _KEY)
    among = [agent for agent in everyone if str(agent) in (casting.among or ())]
    if casting.among and (strangers := [agent for agent in agents if agent not in among]):
        raise InputError(
            f"A policy that was trained for {', '.join(casting.among)} cannot play {strangers[0]}.",
            _KEY,
        )
    return Cast(agents, among or agents, casting.among is not None and not casting.among)


class Carrier:
    """The common spaces for some policies, and the way into and out of them."""

    def __init__(self, roles: Mapping[str, Role], agents: Sequence[str]) -> None:
        self._seats = {agent: seat for seat, agent in enumerate(agents)}
        self._roles = {a: (name, role.spaces) for name, role in roles.items() for a in role.agents}
        parts = {name: _part(role.spaces) for name, role in roles.items()}
        whole = {SEAT: spaces.Discrete(len(agents)), "policies": spaces.Dict(parts)}
        self.observations = spaces.Dict(whole)
        size = max(role.spaces.actions.size for role in roles.values())
        self.actions = spaces.Box(-np.inf, np.inf, (size,))
        self._blank = {name: _blank(own) for name, own in parts.items()}

    def observation(self, agent: Any, seen: Any, info: Mapping[str, Any]) -> dict[str, Any]:
        name, own = self._roles[str(agent)]
        part = self._blank[name] | {SEEN: seen}
        if own.critic is not None and TeamEnv.CRITIC in info:
            part[CRITIC] = info[TeamEnv.CRITIC]
        if own.masked and info.get("action_mask") is not None:
            part[ILLEGAL] = flat_mask(info["action_mask"], sum(own.actions.choices)) == 0
        return {SEAT: self._seats[str(agent)], "policies": self._blank | {name: part}}

    def action(self, agent: Any, row: NDArray[Any]) -> Any:
        actions = self._roles[str(agent)][1].actions
        own = row[None, : actions.size]
        return actions.to_env(own if actions.is_continuous else own.astype(np.int64))[0]


def key_of(policy: str, part: str, path: Sequence[Any] = ()) -> str:
    """Among the common observation's leaves."""
    return ".".join(map(str, ("policies", policy, part, *path)))


def _part(own: Spaces) -> Space[Any]:
    parts: dict[str, Any] = {SEEN: own.observations.space}
    parts |= {ILLEGAL: spaces.MultiBinary(sum(own.actions.choices))} if own.masked else {}
    return spaces.Dict(parts | ({CRITIC: own.critic.space} if own.critic else {}))


def _blank(space: Any) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _blank(own) for key, own in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map(_blank, space))
    return blank_frame(space, 0.0) + getattr(space, "start", 0)


class Roles(TeamWrapper):
    """Gives the agents of several policies the same spaces."""

    def __init__(self, env: TeamEnv, castings: Sequence[Casting], casts: Sequence[Cast]) -> None:
        super().__init__(env)
        self.critic_space = None
        self.roles = {
            casting.name: Role(self._spaces(cast), tuple(map(str, cast.agents)), casting.learns)
            for casting, cast in zip(castings, casts, strict=True)
        }
        self._carrier = Carrier(self.roles, list(map(str, env.possible_agents)))
        self._offsets = {
            agent: (name, np.cumsum((0, *role.spaces.actions.choices[:-1])))
            for (name, role), cast in zip(self.roles.items(), casts, strict=True)
            for agent in cast.agents
            if role.spaces.masked
        }

    def observation_space(self, agent: Any) -> Space[Any]:
        return self._carrier.observations

    def action_space(self, agent: Any) -> Space[Any]:
        return self._carrier.actions

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[ByAgent, ByAgent]:
        return self._carried(*super().reset(seed, options))

    def step(self, actions: Mapping[Any, Any]) -> Stepped:
        own = {agent: self._carrier.action(agent, row) for agent, row in actions.items()}
        observations, rewards, terminated, truncated, infos = super().step(own)
        observations, infos = self._carried(observations, infos)
        return observations, rewards, terminated, truncated, infos

    def _spaces(self, cast: Cast) -> Spaces:
        env, one = self.env, cast.agents[0]
        both = env.observation_space(one), env.action_space(one)
        whole = Spaces(*both, True, list(map(str, cast.among)), env.critic_space_of(one))
        return whole.in_turns() if env.takes_turns else whole

    def _carried(self, observations: ByAgent, infos: ByAgent) -> tuple[ByAgent, ByAgent]:
        shown = {a: self._carrier.observation(a, own, infos[a]) for a, own in observations.items()}
        for agent in self._offsets.keys() & self.movers:
            name, offsets = self._offsets[agent]
            if np.logical_and.reduceat(shown[agent]["policies"][name][ILLEGAL], offsets).any():
                raise ValueError(f"the action mask left '{agent}' no legal action")
        hidden = "action_mask", TeamEnv.CRITIC
        return shown, {
            a: {k: v for k, v in own.items() if k not in hidden} for a, own in infos.items()
        }
