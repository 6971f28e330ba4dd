"""Ask an environment what its steps would have been worth, had they been taken for other goals."""

import itertools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cavvy import InputError
from cavvy.errors import describe

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"
Array = NDArray[Any]


def judge(achieved: Array, desired: Array, infos: Array, env: Any) -> tuple[Array, Array | None]:
    """Each step's reward, and whether it terminates if the environment can say."""
    if not env.has_wrapper_attr("compute_reward"):
        raise InputError(
            "buffer=her needs the environment to have a method "
            "compute_reward(achieved_goal, desired_goal, info).",
            "env",
        )
    own = getattr(env.unwrapped.observation_space, "spaces", {}).get(DESIRED)
    if own is not None and own.shape and desired.shape[2:] == own.shape:
        raise InputError(
            "buffer=her cannot use stacked goals. Leave frame_stack at 1, and give the agent a "
            "memory with network=gru.",
            "settings.frame_stack",
        )
    steps = achieved, desired, infos
    try:
        reward = _at_once(env.get_wrapper_attr("compute_reward"), *steps)
    except Exception:  # Written for one step, it fails on a batch or answers in another shape.
        reward = _each(env, "compute_reward", *steps).astype(np.float32)
    if not np.isfinite(reward).all():
        raise InputError("The environment's compute_reward gave NaN or infinity.", "env")
    if not env.has_wrapper_attr("compute_terminated"):
        return reward, None
    return reward, _each(env, "compute_terminated", *steps).astype(bool)


def _at_once(method: Any, achieved: Array, desired: Array, infos: Array) -> Array:
    """Steps are repeated until no axis of a goal is as long as theirs, to be mistaken for it."""
    count = len(infos)
    size = next(n for n in itertools.count(max(count, 2)) if n not in desired.shape[1:])
    rows = np.arange(size) % count
    rewards = np.asarray(method(achieved[rows], desired[rows], infos[rows]), np.float32)
    return rewards.reshape(size)[:count]


def _each(env: Any, name: str, achieved: Array, desired: Array, infos: Array) -> Array:
    method = env.get_wrapper_attr(name)
    try:
        return np.array(list(map(method, achieved, desired, infos))).reshape(len(infos))
    except Exception as error:
        hint = " It gets infos only with copy_info_dict, and only their plain data."
        raise InputError(
            f"The environment's {name} should give one value for a step's achieved goal, desired "
            f"goal and info, but: {describe(error)}.{hint if isinstance(error, KeyError) else ''}",
            "env",
        ) from error
