"""The running statistics of wrappers that normalise. They are learned, so they go with a policy."""

import contextlib
import copy
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from cavvy.engine.envs.layers import Stepped, Wrapper, layers
from cavvy.engine.envs.state import EnvState
from cavvy.stacked import State, pack, unpack

Statistics = dict[str, Any]
"""Values under the paths of their attributes."""

KEY = "env.statistics"
"""Where a policy's weights hold them."""
_SWITCH = "update_running_mean"
_OFF = property(lambda _: False, lambda *_: None)
_NO_STATISTIC = re.compile(f"{_SWITCH}|state_dict|np_random|discounted_reward")
_AVERAGE = re.compile(r"(?<![a-z])(mean|mu|avg|average|var|variance|std|m2|rms)s?(?![a-z])")


def statistics_in(weights: State | None) -> Statistics | None:
    found: Statistics | None = unpack(weights[KEY])[0] if weights and KEY in weights else None
    return found


def as_weights(statistics: Statistics | None) -> State:
    return {KEY: pack([statistics])} if statistics else {}


def find_statistics(
    env: Any, state: EnvState, carried: Collection[str]
) -> tuple[list[str], list[str]]:
    """Among the attributes that outlast a reset, those of wrappers that normalise; and the names
    of the wrappers that do so to rewards. It takes a few steps.

    Gymnasium's have a switch. Others must keep an average, or a float for each number that is
    observed, and be seen to alter the observation or the reward. A vector wrapper with an average
    is taken at its name.
    """
    paths, of_rewards, data = [], [], state.get(state.marks())
    for name, layer in layers(env).items():
        if not isinstance(layer, gymnasium.Wrapper | gymnasium.vector.VectorWrapper):
            continue
        own = {path[len(name) :]: value for path, value in of_layers(data, [name]).items()}
        own = {key: value for key, value in own.items() if not _NO_STATISTIC.search(key)}
        averages = {key for key in own if _AVERAGE.search(key.lower())}
        kept = {key for key in own if name + key in carried}
        if not isinstance(layer, gymnasium.Wrapper):
            if hasattr(type(layer), _SWITCH) or averages & kept:
                counts = {key for key in kept if isinstance(own[key], int | float)}
                paths += [name + key for key in sorted(counts | averages)]
                of_rewards += [name] * bool(re.search("reward|return", name, re.IGNORECASE))
            continue
        shape = layer.observation_space.shape
        has_floats = isinstance(layer, gymnasium.ObservationWrapper) and any(
            np.shape(own[key]) == shape and np.asarray(own[key]).dtype.kind == "f"
            for key in kept
            if isinstance(own[key], np.ndarray | float)
        )
        if hasattr(type(layer), _SWITCH) or averages & kept or has_floats:
            alters_observation, alters_reward = _alters(layer)
            if alters_observation or alters_reward:
                paths += [name + key for key in sorted(kept | averages)]
            of_rewards += [name] * (alters_reward and not alters_observation)
    return paths, of_rewards


def freeze(env: Any, state: EnvState, statistics: Statistics) -> list[Any]:
    """Give the wrappers these statistics for good. Returns what to `thaw` to undo that.

    Most wrappers have no switch, so the objects that hold them get a subclass which ignores writes.
    """
    state.set(statistics)
    held: dict[int, tuple[Any, dict[str, Any]]] = {}
    for path, value in statistics.items():
        if (holder := state.holder(path)) is not None:
            fixed = property(lambda _, own=value: copy.copy(own), lambda *_: None)  # type: ignore[misc]
            held.setdefault(id(holder), (holder, {}))[1][path.rpartition(".")[2]] = fixed
    for name, layer in layers(env).items():
        if of_layers(statistics, [name]) and hasattr(type(layer), _SWITCH):
            held.setdefault(id(layer), (layer, {}))[1][f"_{_SWITCH}"] = _OFF
    for holder, fields in held.values():
        kind = type(holder)
        holder.__class__ = type(kind.__name__, (kind,), fields | {"__module__": kind.__module__})
    return [holder for holder, _ in held.values()]


def thaw(frozen: Iterable[Any]) -> None:
    for holder in frozen:
        holder.__class__ = type(holder).__base__


def of_layers(statistics: Mapping[str, Any], names: Iterable[str]) -> Statistics:
    prefixes = tuple(f"{name}." for name in names)
    return {path: value for path, value in statistics.items() if path.startswith(prefixes)}


class _Spy(Wrapper):
    """Keeps what it last observed, and pays a reward that no normaliser leaves as it is."""

    REWARD = 1234.5

    def step(self, action: Any) -> Stepped:
        self.seen, _, terminated, truncated, info = self.env.step(action)
        return self.seen, self.REWARD, terminated, truncated, info


def _alters(layer: Wrapper) -> tuple[bool, bool]:
    """Whether a wrapper changes the observation, and whether it changes the reward."""
    inner, layer.env = layer.env, (spy := _Spy(layer.env))
    try:
        with contextlib.suppress(Exception):
            layer.reset(seed=3)
            layer.action_space.seed(0)
            observation, reward, *_ = layer.step(layer.action_space.sample())
            is_same = data_equivalence(observation, spy.seen, True)
            return not is_same, bool(np.any(reward != spy.REWARD))
    finally:
        layer.env = inner
    return False, False
