"""Gymnasium environments: an id, a module with an id, or a class or factory."""

import dataclasses
import sys
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from cavvy import InputError
from cavvy.contracts import Connector, load_module, load_object, suggest

Env = gymnasium.Env[Any, Any]


class Gymnasium(Connector):
    """Any Gymnasium environment. References with no other connector's prefix come here."""

    def environment(self, name: str, arguments: Mapping[str, Any]) -> Env:
        source, _, last = name.rpartition(":")
        if source and source != "python":
            load_module(source)
        is_id = not source or last in gymnasium.registry or "-" in last
        env = _registered(last, arguments) if is_id else load_object(name)(**arguments)
        if isinstance(env, gymnasium.vector.VectorEnv):
            raise InputError(
                f"{last} is a vector environment. Give a single one, and set n_envs for copies."
            )
        if not isinstance(env, gymnasium.Env):
            raise InputError(f"{last} made a {type(env).__name__}, not a gymnasium.Env.")
        return env

    def adapt(self, env: Env) -> Env:
        minigrid = sys.modules.get("minigrid.minigrid_env")
        is_minigrid = minigrid is not None and isinstance(env.unwrapped, minigrid.MiniGridEnv)
        return _from_minigrid(env) if is_minigrid else env


def _registered(name: str, arguments: Mapping[str, Any]) -> Env:
    if name not in gymnasium.registry:
        versions = [spec for spec in gymnasium.registry.values() if spec.name == name]
        newest = max(versions, key=lambda spec: spec.version or 0).id if versions else name
        hint = suggest(newest, gymnasium.registry) or (
            f" If a package registers it, name that too: package:{name}"
        )
        raise InputError(f"There is no environment '{name}'.{hint}")
    # The collector always resets first and checks what comes back, so these two wrappers would
    # only cost time.
    spec = dataclasses.replace(gymnasium.spec(name), order_enforce=False, disable_env_checker=True)
    try:
        return gymnasium.make(spec, **arguments)
    except gymnasium.error.DependencyNotInstalled as error:
        raise InputError(f"{name} needs a package that is missing: {error}") from error


def _from_minigrid(env: Env) -> Env:
    """MiniGrid declares its cell ids as pixels, and has a mission text that no network can read."""
    constants = sys.modules["minigrid.core.constants"]
    grid: Any = env.unwrapped
    views = [(grid.agent_view_size, grid.agent_view_size, 3), (grid.width, grid.height, 3)]
    # A cell's third number is a door's state, or the agent's direction in a full view.
    counts = [len(constants.OBJECT_TO_IDX), len(constants.COLOR_TO_IDX), 4]

    def redeclare(space: Any) -> Any:
        if space.shape not in views or space.dtype != np.uint8:
            return space
        return spaces.MultiDiscrete(np.broadcast_to(counts, space.shape), dtype=np.uint8)

    given = env.observation_space
    if not isinstance(given, spaces.Dict):
        return gymnasium.wrappers.TransformObservation(env, lambda seen: seen, redeclare(given))
    text = sys.modules["minigrid.core.mission"].MissionSpace
    kept = {key: redeclare(space) for key, space in given.items() if not isinstance(space, text)}
    return gymnasium.wrappers.TransformObservation(
        env, lambda seen: {key: seen[key] for key in kept}, spaces.Dict(kept)
    )
