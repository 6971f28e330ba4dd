"""What Stable-Baselines3 writes: a model's zip and a `VecNormalize` pickle, as inert data."""

import base64
import contextlib
import io
import json
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from numpy.typing import NDArray
from torch import Tensor

from cavvy import InputError
from cavvy.inputs import Archive
from cavvy_plugins.connectors.damage import reading
from cavvy_plugins.connectors.pickles import StandIn, load, loads

PLAIN = "observation"
"""The key of an observation that is no Dict."""
_VERSION = "_stable_baselines3_version"
_VARIABLES = "pytorch_variables.pth"
_OBJECTS = """learning_rate clip_range clip_range_vf train_freq action_noise replay_buffer_class
    replay_buffer_kwargs"""
_SIGNS = {
    "cg_max_steps": "trpo",
    "n_delta": "ars",
    "top_quantiles_to_drop_per_net": "tqc",
    "clip_range": "ppo",
    "gae_lambda": "a2c",
    "target_policy_noise": "td3",
}


@dataclass(frozen=True)
class SavedModel:
    where: str
    policy_class: StandIn
    arguments: dict[str, Any]
    observation_space: Space[Any]
    action_space: Space[Any]
    tensors: dict[str, Tensor]
    gamma: float | None = None
    steps: int = 0
    seed: int | None = None
    exploration_rate: float = 0.0
    was_normalized: bool | None = None
    """Whether it trained behind a `VecNormalize`, where the zip can tell."""
    algorithm: str = "sb3"
    version: str | None = None
    last_seen: dict[str, NDArray[Any]] = field(default_factory=dict)
    """Its last input in training, with a row for each environment."""
    last_raw: dict[str, NDArray[Any]] = field(default_factory=dict)
    """An observation as the environments gave it."""
    hyperparameters: dict[str, Any] = field(default_factory=dict)
    """The algorithm's attributes that are plain values, and stand-ins for a few that are not."""


@dataclass(frozen=True)
class Normalizer:
    moments: dict[str, tuple[NDArray[Any], NDArray[Any]]] = field(default_factory=dict)
    """The mean and deviation of each part of the observation that is normalised."""
    clip: float = 10.0
    scales_rewards: bool = False
    spaces: tuple[Space[Any], Space[Any]] | None = None
    """What its environment observed and did."""
    counts: dict[str, float] = field(default_factory=dict)
    """How many observations each part's moments are of."""
    returns: tuple[Any, Any, float] | None = None
    """The mean, deviation and count of the discounted returns that rewards were scaled by."""


def read_model(path: Path) -> SavedModel:
    archive = Archive(path, "a Stable-Baselines3 zip")
    if "parameter_list" in archive.names:
        raise InputError(f"{path} is from the TensorFlow Stable Baselines, not Stable-Baselines3.")
    with reading(path, "a Stable-Baselines3 model"):
        data = json.loads(archive.read("data"))

        def stored(key: str) -> Any:
            value = data[key]
            if isinstance(value, dict) and ":serialized:" in value:
                return loads(base64.b64decode(value[":serialized:"]), f"'{key}' in {path}")
            return value

        def number(key: str, default: Any = None) -> Any:
            return default if data.get(key) is None else stored(key)

        def leaves(key: str) -> dict[str, NDArray[Any]]:
            """Only a clue, so a model does without it if it cannot be read."""
            with contextlib.suppress(InputError, LookupError):
                value = stored(key)
                each = value if isinstance(value, dict) else {PLAIN: value}
                return {name: own for name, own in each.items() if _is_numbers(own)}
            return {}

        hyperparameters = {k: v for k, v in data.items() if isinstance(v, int | float | str)}
        for key in _OBJECTS.split():
            with contextlib.suppress(InputError, LookupError):
                hyperparameters[key] = stored(key)
        policy_class, arguments = stored("policy_class"), dict(stored("policy_kwargs") or {})
        if not isinstance(policy_class, StandIn):
            raise ValueError("its 'policy_class' is no class")
        if data.get("use_sde"):
            arguments["use_sde"] = True
        steps, gamma, seed = int(number("num_timesteps", 0)), number("gamma"), data.get("seed")
        if not 0 <= steps < 2**62 or not 0 <= (gamma or 0) <= 1:
            raise ValueError("its 'num_timesteps' or 'gamma' is out of range")
        # Off-policy algorithms keep the original observation whether or not it differs.
        can_tell = steps and "_last_original_obs" in data and "buffer_size" not in data
        version = (
            archive.read(_VERSION)[:20].decode().strip() if _VERSION in archive.names else None
        )
        return SavedModel(
            str(path),
            policy_class,
            arguments,
            read_space(stored("observation_space")),
            read_space(stored("action_space")),
            _read_tensors(archive),
            None if gamma is None else float(gamma),
            steps,
            seed if isinstance(seed, int) else None,
            float(number("exploration_rate", 0.0)),
            data["_last_original_obs"] is not None if can_tell else None,
            _algorithm(policy_class.name, data),
            version,
            leaves("_last_obs"),
            leaves("_last_original_obs"),
            hyperparameters,
        )


def read_log_ent_coef(path: Path) -> Tensor | None:
    """SAC's, if it was learned."""
    archive = Archive(path, "a Stable-Baselines3 zip")
    variables = _read_tensors(archive, _VARIABLES) if _VARIABLES in archive.names else {}
    return variables.get("log_ent_coef")


def read_normalizer(path: Path) -> Normalizer:
    with reading(path, "a saved VecNormalize"):
        state = load(path).state
        each = state["obs_rms"] if state["norm_obs"] else {}
        moments, counts = {}, {}
        for key, own in each.items() if isinstance(each, dict) else [(PLAIN, each)]:
            mean, deviation, count = _moments(own.state, float(state["epsilon"]))
            if key in (state.get("norm_obs_keys") or [key]):
                moments[str(key)], counts[str(key)] = (mean, deviation), count
        clip = min(float(state["clip_obs"]), float(np.finfo(np.float32).max))
        seen, done = (read_space(state[f"{name}_space"]) for name in ("observation", "action"))
        returns = None
        with contextlib.suppress(AttributeError, LookupError, ValueError):  # Playing needs none.
            returns = _moments(state["ret_rms"].state, float(state["epsilon"]))
        return Normalizer(moments, clip, bool(state["norm_reward"]), (seen, done), counts, returns)


def _moments(state: dict[str, Any], epsilon: float) -> tuple[NDArray[Any], NDArray[Any], float]:
    """The mean, deviation and count of a `RunningMeanStd`."""
    mean, variance = (np.array(state[name], np.float64) for name in ("mean", "var"))
    deviation, count = np.asarray(np.sqrt(np.abs(variance) + epsilon)), float(state["count"])
    usable = np.isfinite(mean).all() and (variance >= 0).all() and (deviation > 0).all()
    if mean.shape != variance.shape or not usable or not 0 <= count < np.inf:
        raise ValueError("its mean or variance is impossible")
    return mean, deviation, count


def read_space(saved: Any) -> Space[Any]:
    """A space of Gym or Gymnasium, or of a subclass, known by what it saved."""
    state = saved.state
    if np.any(state.get("start", 0)):
        raise ValueError("Stable-Baselines3 cannot use a space that does not start at 0")
    if "spaces" in state:
        return spaces.Dict([(key, read_space(part)) for key, part in state["spaces"].items()])
    if "low" in state:
        dtype = np.dtype(state["dtype"])
        low, high = (np.asarray(state[name], dtype) for name in ("low", "high"))
        return spaces.Box(low, high, dtype=dtype.type)
    if "nvec" in state:
        return spaces.MultiDiscrete(state["nvec"])
    if saved.name.endswith("MultiBinary"):
        return spaces.MultiBinary(state["n"])
    return spaces.Discrete(int(state["n"]))


def _is_numbers(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "iuf" and value.size > 0


def _read_tensors(archive: Archive, file: str = "policy.pth") -> dict[str, Tensor]:
    data, where = archive.read(file), archive.path / file
    if data.startswith(b"PK"):
        Archive(where, "a torch file", data)
    try:
        with warnings.catch_warnings(action="ignore"):
            tensors = torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
    except Exception as error:
        raise InputError(f"{where} is damaged, or holds something other than tensors.") from error
    tensors = {name: tensor for name, tensor in tensors.items() if tensor is not None}
    for name, tensor in tensors.items():
        if not isinstance(name, str) or not isinstance(tensor, Tensor) or tensor.nbytes > len(data):
            raise ValueError(f"'{name}' in {file} is not a weight")
    return tensors


def _algorithm(policy_class: str, data: dict[str, Any]) -> str:
    """The Zoo's name for it. A zip does not say, but its settings and its policy's module do."""
    for word, name in {"recurrent": "ppo_lstm", "maskable": "ppo_mask"}.items():
        if f".{word}." in policy_class:
            return name
    module = policy_class.split(".")[-3:][0]
    signed = next((name for sign, name in _SIGNS.items() if sign in data), None)
    if signed == "td3" and data.get("policy_delay") == 1 and not data.get("target_noise_clip"):
        return "ddpg"
    return signed or (module if module in ("dqn", "qrdqn", "sac", "crossq") else "sb3")
