"""What agents see and do when they share a policy: padded spaces, and an id."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from cavvy_plugins.connectors.pettingzoo.padding import common_actions, common_observations, padded

MASK = "action_mask"
_USUAL = {"observation", MASK}


class Shared:
    """The spaces of a policy for these `agents` of an environment."""

    def __init__(self, env: Any, agents: Sequence[Any], has_ids: bool) -> None:
        self.numbers = {agent: number for number, agent in enumerate(agents)}
        self._ids = np.eye(len(agents), dtype=np.float32) if has_ids and len(agents) > 1 else None
        self._own_actions = {agent: env.action_space(agent) for agent in agents}
        self.actions: Any = common_actions(self._own_actions)
        self._pads_actions = any(own != self.actions for own in self._own_actions.values())
        parts = {agent: split(env.observation_space(agent)) for agent in agents}
        self.seen = common_observations({agent: own[0] for agent, own in parts.items()})
        self._pads = any(own[0] != self.seen for own in parts.values())
        self._is_vector, self._has_room = _is_vector(self.seen), _has_room(self.seen)
        self.observations = self._with_id_space(self.seen)
        keyed = {agent: own[1] for agent, own in parts.items() if own[1] is not None}
        self.keyed = common_observations(keyed) if len(keyed) == len(agents) else None
        """The space of the key `critic`, if every agent has that."""

    def observation(self, agent: Any, seen: Any) -> Any:
        seen = padded(seen, self.seen) if self._pads else seen
        if self._ids is None:
            return seen
        if self._is_vector:
            joined = np.append(seen, self._ids[self.numbers[agent]])
            return joined.astype(self.seen.dtype, copy=False)
        parts = seen if self._has_room else {"observation": seen}
        return {**parts, "agent": self.numbers[agent]}

    def mask(self, agent: Any, given: Any) -> Any:
        if not self._pads_actions:
            return given
        own = np.ones(self._own_actions[agent].n, bool) if given is None else given
        return np.pad(own, (0, self.actions.n - self._own_actions[agent].n))

    def action(self, agent: Any, chosen: Any) -> Any:
        return int(chosen + self._own_actions[agent].start) if self._pads_actions else chosen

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


def split(whole: Any) -> tuple[Any, Any, Any]:
    """The policy's part of an observation or its space, the critic's, and the action mask."""
    if type(whole) is dict and whole.keys() == _USUAL:
        return whole["observation"], None, whole[MASK]
    if not isinstance(whole, Mapping):
        return whole, None, None
    rest = {key: whole[key] for key in whole if key != MASK}
    mask = whole[MASK] if len(rest) < len(whole) else None
    if rest.keys() == {"policy", "critic"}:
        own, _, inner = split(rest["policy"])
        return own, rest["critic"], inner if mask is None else mask
    if mask is not None and rest.keys() == {"observation"}:
        return rest["observation"], None, mask
    return spaces.Dict(rest) if isinstance(whole, spaces.Dict) else rest, None, mask


def _is_vector(space: Any) -> bool:
    return isinstance(space, spaces.Box) and len(space.shape) == 1


def _has_room(space: Any) -> bool:
    return isinstance(space, spaces.Dict) and "agent" not in space.spaces
