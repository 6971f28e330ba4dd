"""`--preset zoo`: an entry of the Zoo's hyperparameter files, or of a file in their format."""

import importlib.util
import re
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

from gymnasium.envs.registration import EnvSpec

from cavvy import InputError
from cavvy.contracts import Preset
from cavvy.errors import suggest
from cavvy.inputs import Document, folded, spelled, user_path
from cavvy.references.objects import Imports
from cavvy_plugins.connectors.gymnasium import is_atari, registration
from cavvy_plugins.connectors.zoo.files.documents import read_document
from cavvy_plugins.connectors.zoo.files.entry import Keys, Translation
from cavvy_plugins.connectors.zoo.settings.algorithms import AGENTS, translate_algorithm
from cavvy_plugins.connectors.zoo.wrappers import (
    ATARI,
    Wrapper,
    clips_rewards,
    plain_arguments,
    translate_wrappers,
)


def read_preset(name: str, agent: str, env: str, imports: Imports) -> Preset:
    """`name` is empty, an algorithm such as `ppo_lstm`, `ALGORITHM/ENTRY`, or a file."""
    path, algorithm, wanted = _source(name, agent)
    spec = _registration(env)
    document, key = read_entry(path, env, spec, wanted)
    entries = document.data
    file = f"the Zoo's {path.name}" if path.parent == zoo_folder() else str(path)
    if key is None:
        return _translate(entries, algorithm, file, imports, spec, document.line)
    if key not in entries:
        hint = suggest(key, map(str, entries))
        raise InputError(f"There is no entry '{key}' in {file}.{hint}")
    is_untuned = folded(key) == "default" and not wanted
    notes = [_untuned(entries, env, algorithm, file)] if is_untuned else []

    def line(inner: str) -> int | None:
        return document.line(f"{key}.{inner}")

    return _translate(entries[key], algorithm, f"'{key}' in {file}", imports, spec, line, notes)


def read_entry(
    path: Path, env: str, spec: EnvSpec | None, wanted: str = ""
) -> tuple[Document, str | None]:
    """A file with only one entry read, and its key. A trained folder's `config.yml` has no key."""

    def choose(keys: Collection[str]) -> str | None:
        key = spelled(wanted, keys) or _look_up(keys, env, spec)
        is_one_entry = key not in keys and {"policy", "n_timesteps"} & {*map(folded, keys)}
        return None if is_one_entry else key

    document = read_document(path, choose)
    if not isinstance(document.data, dict) or not document.data:
        raise InputError(f"{path} should map environment ids to their hyperparameters.")
    entries = {str(key): own for key, own in document.data.items()}
    return replace(document, data=entries), choose(entries)


def _translate(
    given: Any,
    algorithm: str,
    where: str,
    imports: Imports,
    spec: EnvSpec | None,
    line_of: Callable[[str], int | None],
    notes: list[str] | None = None,
) -> Preset:
    """One entry as a preset, or an error that names every key that cannot be honoured."""
    if not isinstance(given, dict):
        raise InputError(f"The entry {where} should be a mapping of hyperparameters.")
    result = Translation(notes=notes or [])
    try:
        entry = Keys(given, result)
    except InputError as error:
        raise InputError(f"{where}, line {line_of(error.key or '')}: {error}") from None
    translate_algorithm(entry, algorithm)
    steps = _steps(entry)
    entry.copy("frame_stack")
    entry.idle("monitor_kwargs", "they change only what is logged")
    if entry.take("callback"):
        entry.refuse("callback", "Cavvy runs no Stable-Baselines3 callbacks")
    if entry.name("vec_env_wrapper", "VecMonitor") != "VecMonitor":
        entry.refuse("vec_env_wrapper", "Cavvy wraps single environments, as env_wrapper does")
    training, scoring = _wrappers(entry, imports)
    arguments = _env_arguments(entry, training, spec)
    entry.close()
    if result.refusals:
        lines = "".join(f"\n  {_with_line(refusal, line_of)}" for refusal in result.refusals)
        raise InputError(
            f"Cavvy cannot honour all of {where}:{lines}\n"
            "To go on, change these keys in a copy of your own, and give --preset FILE.yml."
        )
    own_scoring = None if scoring == training else scoring
    found = {key: line_of(key) or line_of(f"policy_kwargs.{key}") for key in result.settings}
    places = {key: f"{where}, line {line}" for key, line in found.items() if line}
    return Preset(
        result.settings, steps, arguments, training, own_scoring, result.notes, places=places
    )


def _with_line(refusal: str, line_of: Callable[[str], int | None]) -> str:
    """A key inside an expression has no line of its own."""
    key = refusal.partition(":")[0]
    line = line_of(key) or line_of(key.partition(".")[0])
    return f"{refusal} (line {line})" if line else refusal


def zoo_folder() -> Path | None:
    """The Zoo's folder of hyperparameters. Importing the Zoo would take seconds."""
    spec = importlib.util.find_spec("rl_zoo3")
    return Path(spec.origin).parent / "hyperparams" if spec and spec.origin else None


def _source(name: str, agent: str) -> tuple[Path, str, str]:
    """The file, the algorithm that it is for, and the entry if the user named one."""
    algorithm, _, wanted = (name or agent).partition("/")
    algorithm = spelled(algorithm, AGENTS)
    is_file = bool(name) and bool(Path(name).suffix or user_path(name).is_file())
    if is_file or not name:
        algorithm, wanted = agent, ""
    if algorithm not in AGENTS:
        if algorithm == agent:
            raise InputError(
                f"The Zoo has no presets for {agent}. It has them for {', '.join(AGENTS)}. An "
                "agent that extends one of those can use its presets, as in --preset zoo:ppo."
            )
        hint = suggest(algorithm, AGENTS)
        raise InputError(f"'{name}' is neither a file nor a Zoo algorithm that Cavvy has.{hint}")
    if is_file:
        if Path(name).suffix == ".py":
            raise InputError(f"{name} is a program, which Cavvy will not run. Write it as YAML.")
        return user_path(name), algorithm, wanted
    if agent in AGENTS and agent != AGENTS[algorithm]:
        raise InputError(f"The presets of {algorithm} are for {AGENTS[algorithm]}, not {agent}.")
    if (folder := zoo_folder()) is None:
        raise InputError("The Zoo's presets come with rl_zoo3: pip install 'cavvy[zoo]'")
    return folder / f"{algorithm}.yml", algorithm, wanted


def _registration(env: str) -> EnvSpec | None:
    """An environment's registration, if it may be an Atari game's."""
    source, _, name = env.rpartition(":")
    if source == "vector" and name.startswith("ALE/"):
        raise InputError(f"{env} has its own preparation, and not the Zoo's. Use {name}.")
    if source == "envpool" and importlib.util.find_spec("ale_py") and registration(f"ALE/{name}"):
        raise InputError(f"{env} has its own preparation, and not the Zoo's. Use ALE/{name}.")
    may_be_atari = source in ("", "gymnasium", "ale_py")
    return registration(name) if may_be_atari else None


def _look_up(entries: Collection[str], env: str, spec: EnvSpec | None) -> str:
    """The first of these keys that the file has, or else the environment's id."""
    name = env.rpartition(":")[2]
    keys = [env, name, "atari" if spec and is_atari(spec) else "default"]
    return next((own for key in keys if (own := spelled(key, entries)) in entries), name)


def _untuned(entries: dict[Any, Any], env: str, algorithm: str, file: str) -> str:
    name = env.rpartition(":")[2]
    note = f"There is no entry for {name} in {file}, so its 'default' is used."
    family = re.sub(r"-v\d+$", "", name)
    others = [key for key in entries if re.sub(r"-v\d+$", "", str(key)) == family]
    if others and file.startswith("the Zoo's"):
        note += f" For the settings tuned on {others[0]}, give --preset zoo:{algorithm}/{others[0]}"
    return note


def _steps(entry: Keys) -> int | None:
    steps = entry.take("n_timesteps")
    if type(steps) in (int, float) and 1 <= steps < 2**63:
        return int(steps)
    if steps is not None:
        entry.refuse("n_timesteps", f"should be a number from 1 up, not {steps!r}")
    return None


def _wrappers(entry: Keys, imports: Imports) -> tuple[list[Wrapper], list[Wrapper]]:
    """The wrappers to train in, and those to be scored in."""
    given, where = entry.take("env_wrapper"), "the entry"
    try:
        training = translate_wrappers(given, imports, where, training=True)
    except InputError as error:
        entry.refuse("env_wrapper", str(error))
        return [], []
    if clips_rewards(given, where):
        entry.result.settings["reward"] = "clip"
    return training, translate_wrappers(given, imports, where)


def _env_arguments(entry: Keys, wrappers: list[Wrapper], spec: EnvSpec | None) -> dict[str, Any]:
    try:
        arguments = plain_arguments(entry.take("env_kwargs"), "this")
    except InputError as error:
        entry.refuse("env_kwargs", str(error))
        return {}
    skips = any(own[ATARI].get("frame_skip") != 1 for own in wrappers if ATARI in own)
    if skips and spec and spec.kwargs.get("frameskip", 1) != 1 and "frameskip" not in arguments:
        arguments["frameskip"] = 1
        entry.result.notes.append(
            f"{spec.id} gets frameskip=1, because the Atari wrapper skips frames itself."
        )
    return arguments
