"""An environment's two spaces, and their stored form."""

from typing import Any, Self

import numpy as np
from gymnasium import Space, spaces

from cavvy.spaces.actions import Actions
from cavvy.spaces.observations import Observations


class Spaces:
    """What a policy sees and does. `masked` says that the environment names its legal actions."""

    def __init__(self, observation: Space[Any], action: Space[Any], masked: bool = False) -> None:
        self.observations = Observations(observation)
        self.actions = Actions(action)
        self.masked = masked and not self.actions.is_continuous
        self.action_names: list[str] | None = None
        self.time_limit: int | None = None

    def to_json(self) -> dict[str, Any]:
        return {
            "observation": _describe(self.observations.space),
            "action": _describe(self.actions.space),
            "masked": self.masked,
            "action_names": self.action_names,
            "time_limit": self.time_limit,
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        made = cls(_rebuild(stored["observation"]), _rebuild(stored["action"]), stored["masked"])
        made.action_names, made.time_limit = stored.get("action_names"), stored.get("time_limit")
        return made

    def mismatch(self, other: "Spaces") -> str | None:
        """Why a policy for these spaces cannot act in `other`. Observation bounds may differ."""
        ours, theirs = (
            [(leaf.key, type(leaf.space), leaf.shape, leaf.encoded_shape) for leaf in side.leaves]
            for side in (self.observations, other.observations)
        )
        if ours != theirs:
            return f"it observes {self.observations.space}, not {other.observations.space}"
        if _describe(self.actions.space, typed=False) != _describe(other.actions.space, False):
            return f"it acts in {self.actions.space}, not {other.actions.space}"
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
