"""An environment's wrappers as tensor operations, so that an exported policy can do without them.

A wrapper is tried on made-up values. It folds if it scales, shifts and clips each number by itself,
flattens the observation, or looks a discrete action up.
"""

import contextlib
import copy
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from torch import Tensor

from cavvy.engine.envs.layers import Stepped, Wrapper, layers
from cavvy.spaces import Leaf, Observation, Observations

_SAMPLES = 64
_LADDER = np.geomspace(1e-3, 1e10, 96)
_MOST_OPTIONS = 10_000


@dataclass
class Folding:
    """What lies between a policy and the spaces in which its export works."""

    observation_space: gymnasium.Space[Any]
    action_space: gymnasium.Space[Any]
    inward: list[Callable[[Observation], Observation]] = field(default_factory=list)
    """What is done to an observation, outermost wrapper first."""
    outward: list[Callable[[Tensor], Tensor]] = field(default_factory=list)
    observed_through: list[str] = field(default_factory=list)
    """The wrappers that an observation must still pass through, innermost first."""
    acted_through: list[str] = field(default_factory=list)


def fold(env: Any) -> Folding:
    """From the outside in, each side as far as it goes. The environment is of no use afterwards."""
    folding = Folding(env.observation_space, env.action_space)
    for name, layer in reversed(layers(env).items()):
        if not isinstance(layer, gymnasium.Wrapper):
            continue
        inner = layer.env
        layer.env = _Stage(inner)
        sees, acts = (_attempt(find, layer) for find in (_inward, _outward))
        layer.env = inner
        if sees is None or (sees and folding.observed_through):
            folding.observed_through.insert(0, name)
        elif not folding.observed_through:
            folding.observation_space = inner.observation_space
            folding.inward += sees
        if acts is None or (acts and folding.acted_through):
            folding.acted_through.insert(0, name)
        elif not folding.acted_through:
            folding.action_space = inner.action_space
            folding.outward += acts
    return folding


class _Stage(Wrapper):
    """Stands in for what a wrapper wraps: shows what it is told to, and notes the actions."""

    shown: Any = None

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        super().__init__(env)
        self.actions: list[Any] = []

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        return copy.deepcopy(self.shown), {}

    def step(self, action: Any) -> Stepped:
        self.actions.append(copy.deepcopy(action))
        return copy.deepcopy(self.shown), 0.0, False, False, {}


def _attempt(find: Callable[[Any], list[Any]], layer: Any) -> list[Any] | None:
    """No operation if the wrapper changes nothing, and None if it does not fold."""
    with contextlib.suppress(Exception), np.errstate(all="ignore"):
        return find(layer)
    return None


def _passed(layer: Any, observations: Sequence[Any], actions: Any) -> tuple[Any, Any]:
    """What comes out on each side, if one step of the wrapper is one step beneath it."""
    stage, seen = layer.env, []
    stage.shown = observations[0]
    layer.reset(seed=0)
    stage.actions = []
    for stage.shown, action in zip(observations, actions, strict=True):
        seen.append(copy.deepcopy(layer.step(action)[0]))
    if len(stage.actions) != len(actions):
        raise ValueError("it repeats or skips steps")
    return seen, stage.actions


def _inward(layer: Any) -> list[Callable[[Observation], Observation]]:
    inner, outer = (Observations(own.observation_space) for own in (layer.env, layer))
    count = _SAMPLES + 2 * len(_LADDER) * any(leaf.dtype.kind == "f" for leaf in inner.leaves)
    given = {leaf.key: _points(leaf.space, count) for leaf in inner.leaves}
    shown = [inner.unpack(given, row) for row in range(count)]
    seen, _ = _passed(layer, shown, _points(layer.action_space, count))
    found = {leaf.key: np.array([leaf.read(own) for own in seen]) for leaf in outer.leaves}
    if isinstance(layer, gymnasium.wrappers.FlattenObservation):
        return [functools.partial(_flatten, inner, outer.leaves[0])]
    sources = {leaf.key: leaf for leaf in inner.leaves}
    if len(sources) == len(found) == 1:
        sources = {outer.leaves[0].key: inner.leaves[0]}
    maps = {own.key: _affine(given[sources[own.key].key], found[own.key]) for own in outer.leaves}
    if not any(maps.values()) and _layout(inner) == _layout(outer):
        return []

    def apply(raw: Observation) -> Observation:
        return {
            leaf.key: _mapped(raw[sources[leaf.key].key], sources[leaf.key], maps[leaf.key], leaf)
            for leaf in outer.leaves
        }

    return [apply]


def _outward(layer: Any) -> list[Callable[[Tensor], Tensor]]:
    outer, inner = Leaf((), layer.action_space), Leaf((), layer.env.action_space)
    space: Any = outer.space
    count = _SAMPLES + 2 * len(_LADDER) * (outer.dtype.kind == "f")
    is_table = isinstance(space, spaces.Discrete) and space.n <= _MOST_OPTIONS
    given = _points(space, count)
    if is_table:  # Each one twice, after different others.
        given = np.arange(space.n) + space.start
        given = np.concatenate([given, given[::-1], given[:1], given[-1:]] * 8)
    layer.env.observation_space.seed(0)
    shown = [layer.env.observation_space.sample() for _ in range(2)]
    sent = np.array(_passed(layer, [shown[row % 2] for row in range(len(given))], given)[1])
    if sent.shape == given.shape and (sent == given).all():
        return []
    if not is_table:
        return [functools.partial(_mapped, source=outer, line=_affine(given, sent), target=inner)]
    table = torch.from_numpy(sent[: space.n].astype(inner.space.dtype))
    if not np.array_equal(sent[given - given[0]], sent):
        raise ValueError("it has a memory")
    return [lambda action: table[action.long() - int(given[0])]]


def _layout(observations: Observations) -> list[Any]:
    return [(leaf.key, leaf.shape, leaf.dtype) for leaf in observations.leaves]


def _points(space: Any, count: int) -> NDArray[Any]:
    """Samples and, for floats, numbers of every size. Each number has an order of its own."""
    space = copy.deepcopy(space)
    space.seed(0)
    points = np.array([space.sample() for _ in range(count)])
    if points.dtype.kind == "f" and count > _SAMPLES:
        points[_SAMPLES:] = np.concatenate([_LADDER, -_LADDER]).reshape(-1, *[1] * len(space.shape))
    return np.random.default_rng(0).permuted(points, axis=0)


def _affine(given: NDArray[Any], found: NDArray[Any]) -> list[Tensor] | None:
    """Each number's centre, slope, value at the centre and limits, or None for no change."""
    x, y = (own.reshape(len(own), -1).astype(float) for own in (given, found))
    if x.shape != y.shape:
        raise ValueError("it changes the size")
    if np.allclose(x, y, rtol=1e-6, atol=0):
        return None
    low, high = y.min(0), y.max(0)

    def is_limit(value: NDArray[Any]) -> NDArray[Any]:
        there = np.where(y == value, x, np.nan)
        return np.asarray(np.nanmax(there, 0) > np.nanmin(there, 0))

    low, high = np.where(is_limit(low), low, -np.inf), np.where(is_limit(high), high, np.inf)
    weight = ((y > low) & (y < high) | (low == high)) / (1 + np.abs(y)) ** 2
    centre, level = ((weight * own).sum(0) / weight.sum(0) for own in (x, y))
    spread = (weight * (x - centre) ** 2).sum(0)
    slope = np.where(spread > 0, (weight * (x - centre) * (y - level)).sum(0) / spread, 0)
    fitted = (level + slope * (x - centre)).clip(low, high)
    rounding = 1e-6 * np.abs(slope * centre) * (given.dtype == np.float32)
    if not (np.abs(fitted - y) <= 1e-4 * (1 + np.abs(y)) + rounding).all():
        raise ValueError("it is no straight line")
    return [torch.from_numpy(own) for own in (centre, slope, level, low, high)]


def _mapped(value: Tensor, source: Leaf, line: list[Tensor] | None, target: Leaf) -> Tensor:
    batch = value.shape[: value.dim() - len(source.shape)]
    if line:
        centre, slope, level, low, high = line
        value = level + slope * (value.reshape(*batch, math.prod(source.shape)).double() - centre)
        value = value.maximum(low).minimum(high)
        value = value if target.dtype.kind == "f" else value.round()
    return value.reshape(*batch, *target.shape).to(getattr(torch, target.dtype.name))


def _flatten(inner: Observations, target: Leaf, raw: Observation) -> Observation:
    """In the order of the space's own keys, as Gymnasium does."""
    by_path, parts = {leaf.path: leaf for leaf in inner.leaves}, []
    dtype = getattr(torch, target.dtype.name)
    for path in _paths(inner.space, ()):
        leaf: Any = by_path[path]
        value = raw[leaf.key]
        value = value.reshape(*value.shape[: value.dim() - len(leaf.shape)], math.prod(leaf.shape))
        if not isinstance(leaf.space, spaces.Discrete | spaces.MultiDiscrete):
            parts.append(value.to(dtype))
            continue
        sizes = np.ravel(getattr(leaf.space, "nvec" if leaf.shape else "n"))
        for place, (size, start) in enumerate(zip(sizes, np.ravel(leaf.space.start), strict=True)):
            options = torch.arange(int(start), int(start + size))
            parts.append((value[..., place : place + 1] == options).to(dtype))
    return {target.key: torch.cat(parts, dim=-1)}


def _paths(space: Any, path: tuple[Any, ...]) -> list[tuple[Any, ...]]:
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return [path]
    parts = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
    return [own for key, part in parts for own in _paths(part, (*path, key))]
