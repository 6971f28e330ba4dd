"""What the Zoo's trainer is to be given: its own entry, the user's values on top, and no code."""

import copy
import inspect
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from cavvy import InputError
from cavvy.errors import suggest
from cavvy.inputs import folded, user_path
from cavvy.references.objects import Imports, load_object
from cavvy_plugins.connectors.zoo.files.classes import to_plain
from cavvy_plugins.connectors.zoo.files.entry import as_meant
from cavvy_plugins.connectors.zoo.files.expressions import Name, evaluate
from cavvy_plugins.connectors.zoo.files.folders import Folder
from cavvy_plugins.connectors.zoo.settings.presets import read_entry, zoo_folder
from cavvy_plugins.connectors.zoo.wrappers import plain_arguments, translate_wrappers

# The Zoo has this table too, but importing the Zoo would replace Gymnasium's `TimeLimit` here.
_ALGORITHMS = {
    **{n.lower(): f"stable_baselines3:{n}" for n in ("A2C", "DDPG", "DQN", "PPO", "SAC", "TD3")},
    **{n.lower(): f"sb3_contrib:{n}" for n in ("ARS", "CrossQ", "QRDQN", "TQC", "TRPO")},
    "ppo_lstm": "sb3_contrib:RecurrentPPO",
}
# The Zoo passes each of these to `eval` if it is text.
_EVALUATED = ("normalize", "policy_kwargs", "monitor_kwargs", "replay_buffer_kwargs")
_ZOO_KEYS = """n_envs n_timesteps normalize frame_stack env_wrapper vec_env_wrapper env_kwargs
    monitor_kwargs callback noise_type noise_std"""
_ACTS_IN: dict[str, Any] = {
    **dict.fromkeys(("crossq", "ddpg", "sac", "td3", "tqc"), gymnasium.spaces.Box),
    **dict.fromkeys(("dqn", "qrdqn"), gymnasium.spaces.Discrete),
}
_NOT_SETTABLE = ("self", "env", "seed", "device", "verbose", "tensorboard_log", "action_noise")


def choose(
    agent: str,
    spec: EnvSpec,
    env: gymnasium.Env[Any, Any],
    preset: str | None,
    settings: Mapping[str, Any],
    imports: Imports,
) -> tuple[dict[str, Any], list[str]]:
    """Plain data for `from_plain`, and notes. No text among it is one that the Zoo evaluates."""
    if agent not in _ALGORITHMS:
        hint = suggest(agent, _ALGORITHMS)
        raise InputError(f"The Zoo has no algorithm '{agent}'.{hint}", "agent")
    if not isinstance(env.action_space, _ACTS_IN.get(agent, gymnasium.Space)):
        raise InputError(f"The Zoo's {agent} cannot act in {env.action_space}.", "agent")
    entry, notes = _entry(agent, spec, preset)
    aliases = load_object(_ALGORITHMS[agent]).policy_aliases
    is_dict = isinstance(env.observation_space, gymnasium.spaces.Dict)
    usual = [name for name in aliases if name.startswith("MultiInput" if is_dict else "Mlp")]
    entry.setdefault("policy", [*usual, *aliases][0])
    try:
        for key, value in settings.items():
            _assign(entry, key, copy.deepcopy(value))
        for key in [key for key in entry if key in _EVALUATED]:
            entry[key] = _evaluated(key, entry[key])
        _check(agent, entry, imports)
        chosen = {key: to_plain(_with_names(key, own), imports, key) for key, own in entry.items()}
    except InputError as error:
        raise InputError(str(error), "settings") from error
    return chosen, notes


def _entry(agent: str, spec: EnvSpec, preset: str | None) -> tuple[dict[str, Any], list[str]]:
    own = (zoo_folder() or Path()) / f"{agent}.yml"
    path = user_path(preset.removeprefix("zoo:")) if preset and preset != "zoo" else own
    document, key = read_entry(path, spec.id, spec)
    if key is None:
        return as_meant(document.data), []
    entries = document.data
    if key not in entries and path == own:
        return {}, [
            f"The Zoo has no {agent} entry for {spec.id}, so it uses the library's defaults."
        ]
    if not isinstance(entries.get(key), dict):
        raise InputError(f"{path} has no entry for {spec.id}.", "preset")
    note = f"{path.name} has no entry for {spec.id}, so its 'default' is used."
    return as_meant(entries[key]), [note] if folded(key) == "default" else []


def _assign(entry: dict[str, Any], dotted: str, value: Any) -> None:
    head, *rest = dotted.split(".")
    *owners, last = [folded(head), *rest]
    for owner in owners:
        inner = _evaluated(owner, entry.get(owner))
        entry[owner] = inner if isinstance(inner, dict) else {}
        entry = entry[owner]
    entry[last] = value


def _evaluated(key: str, value: Any) -> Any:
    value = evaluate(value) if isinstance(value, str) and key in _EVALUATED else value
    if key in _EVALUATED and not isinstance(value, dict | bool | None):
        raise InputError(f"'{key}' should be a mapping, not {value!r}.")
    return value


def _with_names(key: str, value: Any) -> Any:
    """Where a class belongs, text such as `nn.ReLU` is its name."""
    if isinstance(value, dict) and key in _EVALUATED:
        return {inner: _with_names(str(inner), item) for inner, item in value.items()}
    is_class = key == "activation_fn" or key.endswith("_class")
    return Name(value) if is_class and isinstance(value, str) else value


def _check(agent: str, entry: dict[str, Any], imports: Imports) -> None:
    algorithm = load_object(_ALGORITHMS[agent])
    known = [*inspect.signature(algorithm).parameters, *_ZOO_KEYS.split()]
    known = [key for key in known if key not in _NOT_SETTABLE and not key.startswith("_")]
    for key in entry:
        if key not in known:
            raise InputError(f"The Zoo's {agent} has no setting '{key}'.{suggest(str(key), known)}")
    policy = str(entry["policy"])
    if "." in policy:
        imports.require(policy, "'policy'")
    elif policy not in algorithm.policy_aliases:
        hint = suggest(policy, algorithm.policy_aliases)
        raise InputError(f"The Zoo's {agent} has no policy '{policy}'.{hint}")
    translate_wrappers(entry.get("env_wrapper"), imports, "'env_wrapper'")
    plain_arguments(entry.get("env_kwargs"), "'env_kwargs'")
    Folder(Path(), Path(), entry, {}).frames()
    for key in ("env_wrapper", "vec_env_wrapper", "callback"):
        given = entry.get(key) or []
        for each in given if isinstance(given, list) else [given]:
            name = str(next(iter(each), "") if isinstance(each, dict) else each)
            arguments = each.get(name) if isinstance(each, dict) else None
            if name.endswith("Monitor") and isinstance(arguments, dict) and "filename" in arguments:
                raise InputError(f"'{key}' gives {name} a filename. The run keeps its own logs.")
            # Today's names only: the trainer would import an old one, such as `utils.wrappers`.
            libraries = r"(gymnasium|minigrid|rl_zoo3|sb3_contrib|stable_baselines3)\..+"
            if key == "callback" or not re.fullmatch(libraries, name):
                imports.require(name, f"'{key}'")
