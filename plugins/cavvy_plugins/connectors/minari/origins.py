"""Between the environment spec in Minari's metadata and an `Origin`, with nothing imported."""

import dataclasses
import importlib.util
import json
import re
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, WrapperSpec

from cavvy import InputError
from cavvy.contracts import Origin
from cavvy.references.objects import Imports, load_module

_REFERENCE = re.compile(r'"(python:[^"]*|[A-Za-z_][\w.]*:[A-Za-z_][\w.-]*)"')
# Packages that Cavvy's own extras install, by the start of the ids that they register.
_KNOWN = {"MiniGrid-": "minigrid", "BabyAI-": "minigrid", "ALE/": "ale_py"}
_ONLOOKERS = {
    *("DataCollector", "DataCollectorV0", "HumanRendering", "OrderEnforcing"),
    *("PassiveEnvChecker", "RecordEpisodeStatistics", "RecordVideo", "RenderCollection"),
}
"""Wrappers that change nothing in an episode."""


def origin_of(spec: dict[str, Any], imports: Imports) -> Origin:
    """Raises InputError if making the environment would run code that is not allowed."""
    name, where = spec["id"], "Its environment spec"
    arguments = {k: v for k, v in (spec.get("kwargs") or {}).items() if k != "render_mode"}
    package = next((_KNOWN[start] for start in _KNOWN if name.startswith(start)), None)
    if ":" in name or name.startswith("GymV2"):  # Those import what their arguments name.
        imports.require(name, where)
    elif package:
        if importlib.util.find_spec(package) is None:
            raise InputError(f"{name} needs {package}, which is not installed.")
        load_module(package)
    elif name not in gymnasium.registry:
        imports.require(entry := spec.get("entry_point") or name, where)
        load_module(package := re.split(r"[.:]", entry)[0])
    if (registered := gymnasium.registry.get(name)) is not None:
        usual = json.loads(json.dumps(registered.kwargs, default=repr))
        arguments = {k: v for k, v in arguments.items() if k not in usual or usual[k] != v}
        if spec.get("max_episode_steps") not in (None, registered.max_episode_steps):
            arguments["max_episode_steps"] = spec["max_episode_steps"]
    elif ":" not in name:
        raise InputError(f"No installed package registers {name}.")
    built_in = {wrapper.name for wrapper in getattr(registered, "additional_wrappers", ())}
    wrappers = [
        (_wrapper(wrapper["entry_point"], imports, where), wrapper.get("kwargs") or {})
        for wrapper in spec.get("additional_wrappers") or ()
        if wrapper["name"] not in _ONLOOKERS | built_in
    ]
    for text in _REFERENCE.findall(json.dumps([arguments, *(own for _, own in wrappers)])):
        imports.require(text, where)
    if name.startswith("BabyAI-"):
        return Origin(f"babyai:{name.removeprefix('BabyAI-')}", arguments, wrappers)
    return Origin(f"{package}:{name}" if package else name, arguments, wrappers)


def spec_of(origin: Origin | None) -> EnvSpec | None:
    """What Minari needs to make the environment again, if Gymnasium alone can."""
    if origin is None:
        return None
    prefix, _, name = origin.env.rpartition(":")
    if prefix == "babyai" and importlib.util.find_spec("minigrid"):
        load_module("minigrid")
        level = re.compile(rf"(BabyAI-)?{re.escape(name)}(-v\d+)?", re.IGNORECASE)
        name = max(filter(level.fullmatch, gymnasium.registry), default=name)
    elif prefix in _KNOWN.values() and importlib.util.find_spec(prefix):
        load_module(prefix)
    elif prefix == "envpool":
        return None
    if name not in gymnasium.registry:
        return None
    spec, arguments = gymnasium.registry[name], dict(origin.env_args)
    try:
        spec = dataclasses.replace(
            spec,
            max_episode_steps=arguments.pop("max_episode_steps", spec.max_episode_steps),
            kwargs=spec.kwargs | arguments,
            additional_wrappers=(*spec.additional_wrappers, *map(_wrapper_spec, origin.wrappers)),
        )
        return None if '"python:' in spec.to_json() else spec
    except (TypeError, ValueError):
        return None


def _wrapper(entry_point: str, imports: Imports, where: str) -> str:
    module, _, name = entry_point.partition(":")
    if module.startswith("gymnasium.wrappers") and name[:1].isupper():
        if name not in gymnasium.wrappers.__all__ or name in _ONLOOKERS:
            raise InputError(f"This release of Gymnasium has no wrapper {name} to use here.")
        return name
    imports.require(entry_point, where)
    return entry_point


def _wrapper_spec(wrapper: Any) -> WrapperSpec:
    if not (isinstance(wrapper, dict) and wrapper.keys() == {"wrapper", "arguments"}):
        raise TypeError("only a stored wrapper has a spec")
    module, name = re.fullmatch(r"(?:(.+)[.:])?(.+)", wrapper["wrapper"]).groups()  # type: ignore[union-attr]
    if (module or "").endswith(".py"):
        raise ValueError("Gymnasium cannot load a wrapper from a file")
    return WrapperSpec(name, f"{module or 'gymnasium.wrappers'}:{name}", wrapper["arguments"])
