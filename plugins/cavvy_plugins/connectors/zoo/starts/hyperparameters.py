"""How a model was trained, from its zip, as far as that holds plain values and not code."""

from typing import Any

import numpy as np

from cavvy_plugins.connectors.pickles import StandIn
from cavvy_plugins.connectors.zoo.files.entry import Keys, Translation
from cavvy_plugins.connectors.zoo.files.expressions import Name
from cavvy_plugins.connectors.zoo.files.saved import SavedModel
from cavvy_plugins.connectors.zoo.settings.algorithms import translate_algorithm

_SCHEDULES = ("learning_rate", "clip_range", "clip_range_vf")
_NOISES = {"NormalActionNoise": "normal", "OrnsteinUhlenbeckActionNoise": "ornstein-uhlenbeck"}


def read_hyperparameters(
    saved: SavedModel, config: dict[str, Any]
) -> tuple[dict[str, Any], list[str]]:
    """The settings of the agent of its algorithm's name, and why any is not among them."""
    given, result = saved.hyperparameters, Translation()
    entry: dict[str, Any] = {k: v for k, v in given.items() if isinstance(v, int | float | str)}
    for key in _SCHEDULES:
        if isinstance(given.get(key), StandIn):
            entry[key] = _schedule(given[key])
            if entry[key] is None and config:  # What that leaves out was at its default.
                entry[key] = config.get(key)
            elif entry[key] is None:
                result.refusals.append(f"{key}: it is code")
    match given.get("train_freq"):  # Before Python 3.11.4, its unit is pickled by name.
        case StandIn(args=(int(count), StandIn(args=("step",) | (_, "STEP")))):
            entry["train_freq"] = count
        case StandIn(args=(_, StandIn(args=("episode",) | (_, "EPISODE")))):
            entry["gradient_steps"] = -1
            result.refusals.append("train_freq: members update together, so in steps, not episodes")
    if isinstance(buffer := given.get("replay_buffer_class"), StandIn):
        entry["replay_buffer_class"] = buffer.name
        if buffer.name.endswith("HerReplayBuffer"):
            entry["replay_buffer_kwargs"] = _hindsight(given.get("replay_buffer_kwargs"))
    if entry.get("target_entropy") == -np.prod(saved.action_space.shape or ()):
        del entry["target_entropy"]
    entry |= _action_noise(given.get("action_noise"), result) | _optimizer(saved.arguments)
    translate_algorithm(Keys(entry, result), saved.algorithm)
    settings = {k: own for k, own in result.settings.items() if k.partition(".")[0] != "network"}
    return settings, result.refusals


def _schedule(saved: Any) -> Any:
    """The value of one of the schedules that are objects, as the Zoo would write it."""
    match getattr(saved, "state", None):
        case {"value_schedule": inner}:
            return _schedule(inner)
        case {"val": int() | float() as value}:
            return value
        case {"initial_value": int() | float() as first}:
            return f"lin_{first}"
        case {"start": int() | float() as first, "end": 0, "end_fraction": 1}:
            return f"lin_{first}"
    return None


def _hindsight(saved: Any) -> dict[str, Any]:
    """The strategy is text in any case, or an enumeration's member, by value or by name."""
    options = dict(saved) if isinstance(saved, dict) else {}
    match options.get("goal_selection_strategy"):
        case StandIn(args=(0 | 1 | 2 as number,)):
            options["goal_selection_strategy"] = ("future", "final", "episode")[number]
        case (str() as name) | StandIn(name="builtins.getattr", args=(_, str() as name)):
            options["goal_selection_strategy"] = name.lower()
    return options


def _action_noise(saved: Any, result: Translation) -> dict[str, Any]:
    match saved:
        case None:
            return {}
        case StandIn(state={"_base_noise": inner}):
            return _action_noise(inner, result)
        case StandIn(name=name, state={"_sigma": np.ndarray() | float() as sigma}):
            if kind := _NOISES.get(name.rpartition(".")[2]):
                return {"noise_type": kind, "noise_std": round(float(np.mean(sigma)), 6)}
    result.refusals.append("action_noise: it is code")
    return {}


def _optimizer(arguments: dict[str, Any]) -> dict[str, Any]:
    """A2C writes its RMSprop among the policy's arguments, so a policy without one had Adam."""
    own = {"optimizer_kwargs": arguments.get("optimizer_kwargs")}
    if isinstance(kind := arguments.get("optimizer_class"), StandIn):
        own["optimizer_class"] = Name(kind.name)
    return {"policy_kwargs": own, "use_rms_prop": "optimizer_class" in own}
