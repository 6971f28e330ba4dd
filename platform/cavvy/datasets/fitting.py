"""Whether episodes from outside fit some spaces, and which spaces they suggest."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

from cavvy.contracts import Episode
from cavvy.spaces import Leaf, Spaces

_PER_STEP = ("actions", "rewards", "masks", "probabilities", "entropies", "values", "features")
_MOST_OPTIONS = 100_000


def well_formed(episode: Episode) -> Episode:
    """The episode with arrays of numbers and one ending. Raises ValueError with the cause."""
    given: Any = episode.observations
    if given is None or (isinstance(given, dict) and not given):
        raise ValueError("it has no observations")
    leaves = {key: _numbers(f"'{key}'", own) for key, own in flat_leaves(given).items()}
    rows = {len(own) for own in leaves.values()}
    if len(rows) > 1:
        raise ValueError("the parts of its observations differ in length")
    length = rows.pop() - 1
    if length < 1:
        raise ValueError("it has no step")
    arrays: dict[str, Any] = {
        name: _numbers(name, own)
        for name in _PER_STEP
        if (own := getattr(episode, name)) is not None
    }
    arrays["infos"] = episode.infos or [{} for _ in range(length)]
    for name, own in arrays.items():
        if len(own) != length:
            raise ValueError(
                f"it has {length + 1} observations, so it needs {length} {name}, not {len(own)}"
            )
    for name in {"rewards", "entropies", "values"} & arrays.keys():
        if arrays[name].size != length:
            raise ValueError(f"{name} should be one number for each step")
        arrays[name] = arrays[name].reshape(length).astype(float if name == "rewards" else "f")
    terminated = bool(episode.terminated)
    arrays |= {"terminated": terminated, "truncated": bool(episode.truncated) or not terminated}
    return replace(episode, observations=leaves, **arrays)


def flat_leaves(observations: Any, path: tuple[str, ...] = ()) -> dict[str, Any]:
    """Nested dictionaries of arrays under the keys that `Leaf` gives them."""
    if not isinstance(observations, dict):
        return {".".join(path) or "observation": observations}
    return {
        key: leaf
        for name, own in observations.items()
        for key, leaf in flat_leaves(own, (*path, str(name))).items()
    }


def fitted(episode: Episode, into: Spaces) -> Episode:
    """A well-formed episode, with its actions in the space's shape. Raises ValueError."""
    assert episode.observations is not None
    leaves, actions = into.observations.leaves, into.actions
    if set(episode.observations) != {leaf.key for leaf in leaves}:
        keys = ", ".join(sorted(episode.observations))
        raise ValueError(f"its observations have {keys}, and not {into.observations.space}")
    observations = {
        leaf.key: _fitted_leaf(leaf, episode.observations[leaf.key], episode.terminated)
        for leaf in leaves
    }
    if episode.actions is None:
        return replace(episode, observations=observations)
    if episode.actions.size != len(episode) * actions.size:
        shape = episode.actions.shape[1:]
        raise ValueError(f"its actions have shape {shape}, so they are not from {actions.space}")
    for name in ("masks", "probabilities"):
        own = getattr(episode, name)
        if own is not None and actions.choices and own.shape[1:] != (sum(actions.choices),):
            raise ValueError(f"its {name} do not have a column for each of {actions.space}")
    actions.from_env(episode.actions)
    shaped = episode.actions.reshape(len(episode), *(actions.space.shape or ()))
    if not actions.is_continuous:
        shaped = shaped.astype(actions.space.dtype)
    return replace(episode, observations=observations, actions=shaped)


def guess_spaces(episodes: Iterable[Episode]) -> Spaces:
    """Whole numbers are taken for choices, bytes for pixels, and the rest for unbounded."""
    extremes: dict[str | None, NDArray[Any]] = {}
    options = 0
    for episode in episodes:
        for own in (episode.masks, episode.probabilities):
            options = max(options, 0 if own is None else own.shape[-1])
        for key, own in [*(episode.observations or {}).items(), (None, episode.actions)]:
            if own is not None and own.shape[1:] == extremes.setdefault(key, own).shape[1:]:
                both = np.concatenate([extremes[key], own])
                extremes[key] = np.stack([both.min(0), both.max(0)])
    actions = extremes.pop(None, np.zeros(2, int))
    if options and actions.ndim == 1 and actions.dtype.kind != "f":
        actions = np.array([actions[0], max(actions[1], min(actions[0], 0) + options - 1)])
    leaves = {str(key): _space(own, is_action=False) for key, own in extremes.items()}
    seen = leaves["observation"] if list(leaves) == ["observation"] else spaces.Dict(leaves)
    return Spaces(seen, _space(actions, is_action=True))


def _space(extremes: NDArray[Any], is_action: bool) -> Space[Any]:
    shape, dtype = extremes.shape[1:], extremes.dtype
    if dtype.kind == "f":
        return spaces.Box(-np.inf, np.inf, shape, np.float64 if dtype.itemsize > 4 else np.float32)
    if dtype.kind == "b" and shape:
        return spaces.MultiBinary(shape)
    low, high = np.minimum(extremes[0].astype(int), 0), extremes[1].astype(int)
    if (is_action or not shape) and (high - low).max() < _MOST_OPTIONS:
        if not shape:
            return spaces.Discrete(int(high - low + 1), start=int(low))
        return spaces.MultiDiscrete(high - low + 1, start=low)
    return spaces.Box(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype.type)


def _fitted_leaf(leaf: Leaf, array: NDArray[Any], terminated: bool) -> NDArray[Any]:
    if not leaf.shape and array.size == len(array):
        array = array.reshape(len(array))
    if array.shape[1:] != leaf.shape:
        raise ValueError(f"its '{leaf.key}' has shape {array.shape[1:]}, and not {leaf.shape}")
    try:
        problem = leaf.outsider(leaf.exactly(array)[: -1 if terminated else None])
    except ValueError as error:
        problem = str(error)
    if problem:
        raise ValueError(f"its {problem}")
    return array


def _numbers(name: str, given: Any) -> NDArray[Any]:
    try:
        array = np.asarray(given)
    except ValueError:
        raise ValueError(f"the rows of {name} differ in shape") from None
    if array.dtype.kind not in "biuf" or not array.ndim or (len(array) and not array.size):
        raise ValueError(f"{name} should be an array of numbers with a row for each step")
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        raise ValueError(f"there is a NaN or an infinity in {name}")
    return array.astype(array.dtype.newbyteorder("="), copy=False)
