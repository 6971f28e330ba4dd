"""One space for agents whose own spaces differ, so that they can share a network."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from cavvy.errors import UnlikeSpaces


def common_observations(each: Mapping[Any, Any]) -> Space[Any]:
    """A space that holds every agent's observation once `padded` has added zeros to it."""
    first, *others = own = list(each.values())
    if all(other == first for other in others):
        return first  # type: ignore[no-any-return]
    if _all(own, spaces.Dict) and all(other.keys() == first.keys() for other in others):
        return spaces.Dict({key: common_observations(_parts(each, key)) for key in first})
    if _all(own, spaces.Tuple) and all(len(other) == len(first) for other in others):
        return spaces.Tuple([common_observations(_parts(each, n)) for n in range(len(first))])
    if _all(own, spaces.Discrete):
        start = min(space.start for space in own)
        return spaces.Discrete(max(space.start + space.n for space in own) - start, start=start)
    if _all(own, spaces.Box) and all(len(other.shape) == len(first.shape) for other in others):
        shape = tuple(np.max([space.shape for space in own], axis=0).tolist())
        low, high = min(0, *(s.low.min() for s in own)), max(0, *(s.high.max() for s in own))
        return spaces.Box(low, high, shape, np.result_type(*(s.dtype for s in own)).type)
    raise _refusal(each, "observe", "Boxes with as many axes, and Discrete spaces")


def common_actions(each: Mapping[Any, Any]) -> Space[Any]:
    """Where Discrete spaces differ, agents choose an index, and the surplus ones are masked."""
    first, *others = own = list(each.values())
    if all(other == first for other in others):
        return first  # type: ignore[no-any-return]
    if _all(own, spaces.Discrete):
        return spaces.Discrete(max(space.n for space in own))
    raise _refusal(each, "act in", "Discrete actions, since only those can be masked")


def padded(value: Any, space: Any) -> Any:
    """An agent's observation in the common space. With None, an observation of nothing."""
    if isinstance(space, spaces.Dict):
        return {k: padded(None if value is None else value[k], own) for k, own in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(padded(None if value is None else value[n], s) for n, s in enumerate(space))
    if value is None:
        return np.zeros(space.shape, space.dtype) + getattr(space, "start", 0)
    if np.shape(value) == space.shape:
        return value
    whole = np.zeros(space.shape, space.dtype)
    whole[tuple(map(slice, np.shape(value)))] = value
    return whole


def _all(own: list[Any], kind: type) -> bool:
    return all(isinstance(space, kind) for space in own)


def _parts(each: Mapping[Any, Any], key: Any) -> dict[Any, Any]:
    return {agent: space[key] for agent, space in each.items()}


def _refusal(each: Mapping[Any, Any], verb: str, paddable: str) -> UnlikeSpaces:
    one, ours = next(iter(each.items()))
    other, theirs = next(pair for pair in each.items() if pair[1] != ours)
    return UnlikeSpaces(
        f"The agents cannot share a network: '{one}' would {verb} {ours}, and '{other}' {theirs}. "
        f"Cavvy pads only {paddable}. Give each a policy of its own, as in "
        f"--set policies.{one}=first --set policies.{other}=second.",
        "env",
    )
