"""What the wrappers of a vector environment would otherwise hide or spoil."""

import copy
from collections.abc import Collection, Mapping
from typing import Any

from gymnasium.vector import VectorWrapper
from gymnasium.wrappers.vector import NormalizeObservation, NormalizeReward, RecordEpisodeStatistics

from cavvy.engine.envs.layers import layers
from cavvy.engine.envs.vector import arrays
from cavvy.engine.envs.vector.arrays import FINAL_INFO, FINAL_OBSERVATIONS, final_observation
from cavvy.errors import InputError

NORMALIZING = "To normalise, use the settings normalize_observations and scale_rewards."


class VectorTap(VectorWrapper):
    """What `RewardTap` is for a single environment."""

    total: Any = None

    def step(self, actions: Any) -> Any:
        result = self.env.step(actions)
        reward = arrays.as_tensor(result[1]).clone()
        self.total = reward if self.total is None else self.total + reward
        return result


class Beneath:
    """Watches the bare environment, since few wrappers think of a reset within the step."""

    def __init__(self, bare: Any) -> None:
        step = bare.step

        def watched(actions: Any) -> Any:
            result = step(actions)
            self._observation = copy.copy(result[0]) if type(result[0]) is dict else result[0]
            self._info = dict(result[4]) if isinstance(result[4], Mapping) else {}
            return result

        bare.step = watched

    def mended(self, observation: Any, info: Mapping[str, Any]) -> dict[str, Any]:
        """With what wrappers added in `final_info`, and no final observation that they missed."""
        added = {key: own for key, own in info.items() if own is not self._info.get(key)}
        mended = dict(info)
        if FINAL_INFO in info and FINAL_INFO not in added:
            mended[FINAL_INFO] = _with(info[FINAL_INFO], added)
        if not _is_same(observation, self._observation) and final_observation(added) is None:
            return {key: own for key, own in mended.items() if key not in FINAL_OBSERVATIONS}
        return mended


def tapped(env: Any, normalizers: Collection[str]) -> VectorTap | None:
    """Scores are taken beneath the innermost tap or reward normaliser."""
    for name, layer in layers(env).items():
        if isinstance(layer, VectorTap):
            return layer
        if name in normalizers or isinstance(layer, NormalizeReward):
            layer.env = tap = VectorTap(layer.env)
            return tap
    return None


def refuse_numpy_wrappers(env: Any) -> None:
    """For an environment that gives tensors, as seen from outside."""
    for layer in reversed(layers(env).values()):
        if type(layer).__name__.endswith(("ToTorch", "ArrayConversion")):
            return
        if isinstance(layer, NormalizeObservation | NormalizeReward | RecordEpisodeStatistics):
            message = f"Gymnasium's {type(layer).__name__} takes no tensors. {NORMALIZING}"
            raise InputError(message, "wrappers")


def _with(info: Any, added: dict[str, Any]) -> Any:
    """A key that is replaced loses its old marks."""
    if not isinstance(info, Mapping):
        return info
    return {key: own for key, own in info.items() if str(key)[1:] not in added} | added


def _is_same(first: Any, second: Any) -> bool:
    if type(first) is dict is type(second) and first.keys() == second.keys():
        return all(first[key] is second[key] for key in first)
    return first is second
