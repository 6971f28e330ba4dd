"""Gymnasium environments: an id, a module with an id, or a class or factory."""

import dataclasses
import importlib.util
import logging
import re
import sys
import warnings
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

from cavvy import InputError
from cavvy.contracts import Connector, TeamEnv
from cavvy.errors import suggest
from cavvy.inputs import spelled
from cavvy.references.objects import load_module, load_object
from cavvy_plugins.connectors import hidden_velocities, vectors

Env = gymnasium.Env[Any, Any]

# Ids that need no `module:` before them, with the module that registers them and its extra.
_FAMILIES = {
    r"ALE/.+|\w+NoFrameskip-v\d": ("ale_py", "atari"),
    r"(MiniGrid|BabyAI)-.+": ("minigrid", "babyai"),
}
_OLD_ATARI = re.compile(r"\w+-[vV][045]")
"""Atari's older ids, such as Pong-v4, which look like any others."""


class Gymnasium(Connector):
    """Any Gymnasium environment. References with no other connector's prefix come here."""

    def vector(self, name: str, arguments: Mapping[str, Any], count: int, device: str) -> Any:
        if type(self).environment is not Gymnasium.environment:  # Its names are of another kind.
            return None
        if registered := _id_in(name):
            spec = registration(registered)
            if spec is None or spec.entry_point is not None:
                return None
            return vectors.registered(spec, arguments, count, device)
        return vectors.from_factory(load_object(name), arguments, count, device)

    def environment(self, name: str, arguments: Mapping[str, Any]) -> Any:
        registered, last = _id_in(name), name.rpartition(":")[2]
        env = _registered(registered, arguments) if registered else load_object(name)(**arguments)
        if vectors.is_vector(env):
            env.close()
            raise InputError(
                f"{last} made a vector environment. Let it take num_envs, the number of copies."
            )
        if not (isinstance(env, gymnasium.Env) or _is_pettingzoo(env)):
            raise InputError(f"{last} made a {type(env).__name__}, not a gymnasium.Env.")
        return env

    def spelling(self, name: str) -> str:
        source, colon, last = name.rpartition(":")
        if source and (name.startswith("python:") or "-" not in last):
            return name
        if source:
            load_module(source)
        return source + colon + _spelled_id(last)

    def set_time_limit(self, env: Any, steps: int) -> None:
        if _is_pettingzoo(env):
            _pettingzoo().set_time_limit(env, steps)

    def adapt(self, env: Any) -> Env | TeamEnv:
        if _is_pettingzoo(env):
            return _pettingzoo().adapt(env)
        _restore_time_limit(env)
        minigrid = sys.modules.get("minigrid.minigrid_env")
        is_minigrid = minigrid is not None and isinstance(env.unwrapped, minigrid.MiniGridEnv)
        return _from_minigrid(env) if is_minigrid else env


class Vector(Gymnasium):
    """A registered environment as `gymnasium.make_vec` makes it: `vector:CartPole-v1`."""

    def vector(self, name: str, arguments: Mapping[str, Any], count: int, device: str) -> Any:
        if registered := _id_in(name):
            return vectors.registered(_spec(registered), arguments, count, device)
        if (env := super().vector(name, arguments, count, device)) is None:
            raise InputError(f"{name} should take num_envs and make a vector environment.")
        return env


def _id_in(name: str) -> str | None:
    """The id that a name ends with, once its module is imported. None if it names an object."""
    source, _, last = name.rpartition(":")
    if source and not name.startswith("python:"):
        load_module(source)
    return _spelled_id(last) if not source or last in gymnasium.registry or "-" in last else None


def registration(name: str) -> EnvSpec | None:
    """How to make an id. If it belongs to a well-known package, that is imported first."""
    if name in gymnasium.registry:
        return gymnasium.registry[name]
    if "NoVel-" in name:
        hidden_velocities.register(name)
        return gymnasium.registry.get(name)
    for pattern, (module, extra) in _FAMILIES.items():
        if re.fullmatch(pattern, name, re.IGNORECASE):
            if importlib.util.find_spec(package := module.partition(".")[0]) is None:
                raise InputError(f"{name} needs {package}: pip install 'cavvy[{extra}]'")
            importlib.import_module(module)
            break
    else:
        if _OLD_ATARI.fullmatch(name) and importlib.util.find_spec("ale_py"):
            importlib.import_module("ale_py")
    return gymnasium.registry.get(name)


def _spelled_id(name: str) -> str:
    if spelled(name, gymnasium.registry) not in gymnasium.registry:
        registration(name)
    return spelled(name, gymnasium.registry)


def is_atari(spec: EnvSpec) -> bool:
    return "AtariEnv" in str(spec.entry_point)


def _is_pettingzoo(env: Any) -> bool:
    library = sys.modules.get("pettingzoo")
    return library is not None and isinstance(env, library.ParallelEnv | library.AECEnv)


def _pettingzoo() -> Connector:
    from cavvy_plugins.connectors.pettingzoo.connector import PettingZoo

    return PettingZoo()


def _spec(name: str) -> EnvSpec:
    if registration(name) is None:
        versions = [spec for spec in gymnasium.registry.values() if spec.name == name]
        newest = max(versions, key=lambda spec: spec.version or 0).id if versions else name
        hint = suggest(newest, gymnasium.registry) or (
            f" If a package registers it, name that too: package:{name}"
        )
        if _OLD_ATARI.fullmatch(name) and not importlib.util.find_spec("ale_py"):
            hint = f" Atari games need: pip install 'cavvy[atari]'.{hint}"
        raise InputError(f"There is no environment '{name}'.{hint}")
    # The collector always resets first and checks what comes back, so these two wrappers would
    # only cost time.
    spec = dataclasses.replace(gymnasium.spec(name), order_enforce=False, disable_env_checker=True)
    _import_again(spec)
    if str(spec.entry_point).startswith("gymnasium.envs.mujoco"):
        _log_mujoco_warnings()
    return spec


def _registered(name: str, arguments: Mapping[str, Any]) -> Env:
    spec = _spec(name)
    try:
        return (_make_atari if is_atari(spec) else gymnasium.make)(spec, **arguments)
    except gymnasium.error.DependencyNotInstalled as error:
        extra = re.match(r"gymnasium\.envs\.(box2d|mujoco)", str(spec.entry_point))
        advice = f"pip install 'cavvy[{extra[1]}]'" if extra else error
        raise InputError(f"{name} needs a package that is missing: {advice}") from error


def _import_again(spec: EnvSpec) -> None:
    """A worker is handed an id's registration, and would warn when the package repeats it."""
    package = re.split("[.:]", str(spec.entry_point))[0]
    if package in ("ale_py", "minigrid") and package not in sys.modules:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            importlib.import_module(package)


def _log_mujoco_warnings() -> None:
    """Left to itself, MuJoCo writes them to MUJOCO_LOG.TXT in the working folder."""
    if importlib.util.find_spec("mujoco"):
        mujoco = importlib.import_module("mujoco")
        if mujoco.get_mju_user_warning() is None:
            mujoco.set_mju_user_warning(logging.getLogger("mujoco").warning)


def _restore_time_limit(env: Any) -> None:
    """Importing one of the Zoo's wrappers replaces Gymnasium's `TimeLimit` for the process."""
    library: Any = gymnasium.wrappers
    while isinstance(env, gymnasium.Wrapper):
        if all(kind.__module__.startswith("rl_zoo3.") for kind in (type(env), library.TimeLimit)):
            library.TimeLimit = library.common.TimeLimit = library.TimeLimit.__base__
        env = env.env


def _make_atari(spec: EnvSpec, **arguments: Any) -> Env:
    """The emulator has its own time limit. Declared, it keeps evaluation from cutting games."""
    ale_py = importlib.import_module("ale_py")
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)  # Or every process prints a banner.
    env = gymnasium.make(spec, **arguments)
    game: Any = env.unwrapped
    if frames := game.ale.getInt("max_num_frames_per_episode"):
        fewest = np.min((spec.kwargs | arguments).get("frameskip", 1))
        game._max_episode_steps = -(-frames // int(fewest))
    return env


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
