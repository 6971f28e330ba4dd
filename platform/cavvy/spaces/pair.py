"""An environment's two spaces, and their stored form."""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from gymnasium import Space, spaces
from torch import Tensor

from cavvy.spaces.actions import Actions
from cavvy.spaces.observations import Leaf, Observation, Observations


class Role(NamedTuple):
    """One of an environment's several policies."""

    spaces: "Spaces"
    agents: tuple[str, ...]
    learns: bool


class Spaces:
    """What a policy sees and does. `masked` says that the environment names its legal actions.

    In a multi-agent environment these are the spaces of each of the `agents`, and `critic` is what
    a centralised critic sees in place of the observation, if anything. In a game with turns, a
    policy is a single agent that takes the seat of one of the `players`.
    """

    def __init__(
        self,
        observation: Space[Any],
        action: Space[Any],
        masked: bool = False,
        agents: Sequence[str] = (),
        critic: Space[Any] | None = None,
    ) -> None:
        self.agents = tuple(agents)
        self.n_agents = len(self.agents) or 1
        """How many neighbouring rows of the environment axis belong to one environment."""
        self.critic = None if critic is None else Observations(critic)
        self.observations = Observations(observation)
        self.actions = Actions(action)
        self.masked = masked and not self.actions.is_continuous
        self.ignores_masks = False
        """Whether the environment may name legal actions although it does not count as masked."""
        self.lacks_bounds = False
        """Whether a Box of actions is unbounded only because data does not show its bounds."""
        self.action_names: list[str] | None = None
        self.time_limit: int | None = None
        self.players: tuple[str, ...] = ()
        self.roles: dict[str, Role] = {}
        """If there are several policies, each one's own spaces. These only carry them all."""

    @property
    def seats(self) -> tuple[str, ...]:
        """The names of a multi-agent environment's agents, whether or not they take turns."""
        return self.agents or self.players

    @property
    def learning_seats(self) -> list[str]:
        """Those that no fixed policy plays."""
        fixed = {agent for role in self.roles.values() if not role.learns for agent in role.agents}
        return [agent for agent in self.seats if agent not in fixed]

    @property
    def whole(self) -> "Spaces":
        """With every player of a game with turns as an agent, which is how its copies step."""
        return self._with(self.players, self.players) if self.players else self

    def in_turns(self) -> "Spaces":
        """For one of these agents at a time."""
        return self._with((), self.seats)

    def _with(self, agents: tuple[str, ...], players: tuple[str, ...]) -> "Spaces":
        other = copy.copy(self)
        other.agents, other.n_agents, other.players = agents, len(agents) or 1, players
        return other

    def observed_mask(self, raw: Observation) -> Tensor | None:
        """The legal actions, if the observation holds them as `action_mask`. `raw` is a batch
        `[member, time, environment, ...]`, and of stacked frames the latest counts."""
        parts = [raw[leaf.key].flatten(3) for leaf in self.mask_leaves]
        sizes = self.actions.choices if len(parts) > 1 else [sum(self.actions.choices)]
        latest = [part[..., -size:] != 0 for part, size in zip(parts, sizes, strict=False)]
        return torch.cat(latest, dim=-1) if latest else None

    @property
    def mask_leaves(self) -> list[Leaf]:
        has_none = self.actions.is_continuous or self.ignores_masks
        leaves = [] if has_none else self.observations.leaves
        return [leaf for leaf in leaves if leaf.path[:1] == ("action_mask",)]

    def for_critic(self) -> "Spaces":
        """These spaces, with what the critic sees as the observation."""
        if self.critic is None:
            return self
        return Spaces(self.critic.space, self.actions.space, self.masked, self.agents)

    def to_json(self) -> dict[str, Any]:
        stored = {
            "observation": _describe(self.observations.space),
            "action": _describe(self.actions.space),
            "masked": self.masked,
            "action_names": self.action_names,
            "time_limit": self.time_limit,
        }
        if self.lacks_bounds:
            stored["lacks_bounds"] = True
        if self.agents:
            stored["agents"] = list(self.agents)
        if self.players:
            stored["players"] = list(self.players)
        if self.roles:
            stored["roles"] = {
                name: own._asdict() | {"spaces": own.spaces.to_json(), "agents": list(own.agents)}
                for name, own in self.roles.items()
            }
        if self.critic is not None:
            stored["critic"] = _describe(self.critic.space)
        return stored

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        observation, action = _rebuild(stored["observation"]), _rebuild(stored["action"])
        critic = _rebuild(stored["critic"]) if "critic" in stored else None
        made = cls(observation, action, stored["masked"], stored.get("agents", ()), critic)
        made.action_names, made.time_limit = stored.get("action_names"), stored.get("time_limit")
        made.lacks_bounds = stored.get("lacks_bounds", False)
        made.players = tuple(stored.get("players", ()))
        made.roles = {
            name: Role(cls.from_json(own["spaces"]), tuple(own["agents"]), own["learns"])
            for name, own in stored.get("roles", {}).items()
        }
        return made

    def mismatch(self, other: "Spaces") -> str | None:
        """Why a policy for these spaces cannot act in `other`. Observation bounds may differ."""
        if (self.agents, self.players) != (other.agents, other.players):
            return f"it is for {_who(self)}, not for {_who(other)}"
        if _division(self) != _division(other):
            return f"it has {_division(self)}, not {_division(other)}"
        for name, role in self.roles.items():
            if reason := role.spaces.mismatch(other.roles[name].spaces):
                return f"in the policy '{name}', {reason}"
        if difference := _difference(self.observations, other.observations):
            return f"it observes {difference}"
        acts = [_describe(own.actions.space, typed=False) for own in (self, other)]
        if self.lacks_bounds or other.lacks_bounds:
            acts = [own | {"low": None, "high": None} for own in acts]
        if acts[0] != acts[1]:
            return f"it acts in {self.actions.space}, not {other.actions.space}"
        if difference := _difference(*(own.for_critic().observations for own in (self, other))):
            return f"its critic observes {difference}"
        return None


def _who(own: Spaces) -> str:
    return (", ".join(own.seats) or "a single agent") + " in turns" * bool(own.players)


def _division(own: Spaces) -> str:
    each = [f"'{name}' for {', '.join(role.agents)}" for name, role in sorted(own.roles.items())]
    return " and ".join(each) or "one policy for all"


def _difference(ours: Observations, theirs: Observations) -> str | None:
    """The first way in which they differ, as "this, not that"."""
    keys = [", ".join(f"'{leaf.key}'" for leaf in side.leaves) for side in (ours, theirs)]
    if keys[0] != keys[1]:
        return f"{keys[0]}, not {keys[1]}"
    for pair in zip(ours.leaves, theirs.leaves, strict=True):
        if len({(type(leaf.space), leaf.shape, leaf.encoded_shape) for leaf in pair}) > 1:
            where = f"'{pair[0].key}' as " if pair[0].path else ""
            return f"{where}{pair[0].brief()}, not {pair[1].brief()}"
    return None


def _describe(space: Any, typed: bool = True) -> dict[str, Any]:
    kind = next(base.__name__ for base in type(space).__mro__ if hasattr(spaces, base.__name__))
    if kind == "Dict":
        return {"kind": kind, "spaces": {key: _describe(part) for key, part in space.items()}}
    if kind == "Tuple":
        return {"kind": kind, "spaces": [_describe(part) for part in space]}
    described = {"kind": kind, "shape": list(space.shape), "dtype": space.dtype.name * typed}
    for name in ("low", "high", "n", "nvec", "start"):
        if hasattr(space, name) and kind != "MultiBinary":
            values = np.ravel(getattr(space, name))
            values = values[:1] if (values == values[0]).all() else values
            # Text, because JSON has no infinity.
            described[name] = [str(v) for v in (values + 0 if typed else values.astype("f"))]
    return described


def _rebuild(stored: dict[str, Any]) -> Space[Any]:
    def array(name: str) -> Any:
        values = np.array(stored[name], dtype=float if "float" in stored["dtype"] else np.int64)
        return np.resize(values, stored["shape"]).astype(stored["dtype"])

    match stored["kind"]:
        case "Dict":
            return spaces.Dict({key: _rebuild(part) for key, part in stored["spaces"].items()})
        case "Tuple":
            return spaces.Tuple([_rebuild(part) for part in stored["spaces"]])
        case "Box":
            return spaces.Box(array("low"), array("high"), dtype=np.dtype(stored["dtype"]).type)
        case "Discrete":
            return spaces.Discrete(int(array("n")), start=int(array("start")))
        case "MultiDiscrete":
            return spaces.MultiDiscrete(array("nvec"), stored["dtype"], start=array("start"))
    return spaces.MultiBinary(stored["shape"])
