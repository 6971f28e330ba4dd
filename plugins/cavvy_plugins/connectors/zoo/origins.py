"""The environment that a Zoo folder was trained in, as it is named today."""

import re
from typing import Any

import gymnasium

from cavvy import InputError
from cavvy.contracts import Origin
from cavvy.references.objects import Imports, load_module
from cavvy_plugins.connectors.gymnasium import registration
from cavvy_plugins.connectors.zoo.files.folders import Folder
from cavvy_plugins.connectors.zoo.wrappers import plain_arguments, translate_wrappers

# The GymV2x ids import whatever their arguments name.
_ID = re.compile(r"(?!GymV2)(\w[\w-]*/)?\w[\w.-]*(?<!\.py)")


def read_origin(
    folder: Folder, imports: Imports, training: bool = False
) -> tuple[Origin | None, list[str]]:
    """The origin, if the files name one, and what the user should know about it."""
    name = _env_id(folder)
    if name is None:
        return None, []
    config, args = (str(folder.details / file) for file in ("config.yml", "args.yml"))
    wrappers = translate_wrappers(folder.config.get("env_wrapper"), imports, config, training)
    given = folder.config.get("env_kwargs") or folder.args.get("env_kwargs")
    arguments = plain_arguments(given, f"env_kwargs in {folder.details}")
    arguments.pop("render_mode", None)
    if not _ID.fullmatch(name):
        imports.require(name, args)
        return Origin(name, arguments, list(wrappers)), []
    packages = folder.args.get("gym_packages")
    for package in map(str, packages if isinstance(packages, list) else []):
        # Workers need the package's name too, so it is kept even if the id is known here by now.
        if _is_built_in(name):
            break
        imports.require(f"{package}:{name}", args)
        load_module(package)
        if name in gymnasium.registry:
            return Origin(f"{package}:{name}", arguments, list(wrappers)), []
    today = _successor(name)
    if today == name:
        return Origin(name, arguments, list(wrappers)), []
    if today == "Ant-v4":
        arguments = {"use_contact_forces": True} | arguments  # Its elders always observed them.
    note = f"{name} no longer exists, so {today} stands in for it. Returns may differ somewhat."
    return Origin(today, arguments, list(wrappers)), [note]


def _env_id(folder: Folder) -> str | None:
    """The id that the Zoo was given."""
    given: Any = folder.args.get("env") or (folder.details != folder.path and folder.details.name)
    if given and not isinstance(given, str):
        raise InputError(f"{folder.details / 'args.yml'} is damaged: its 'env' is not an id.")
    return given or None


def is_available(env: str) -> bool:
    return ":" in env or _works(env)


def _is_built_in(name: str) -> bool:
    today = _successor(name)
    makers = ("gymnasium.", "ale_py.", "minigrid.")
    return _works(today) and str(gymnasium.registry[today].entry_point).startswith(makers)


def _successor(name: str) -> str:
    """The id itself if it works, or else the oldest later version that does."""
    match = re.fullmatch(r"(.+-v)(\d{1,3})", name)
    later = [f"{match[1]}{int(match[2]) + step}" for step in range(1, 6)] if match else []
    return next((version for version in [name, *later] if _works(version)), name)


def _works(name: str) -> bool:
    try:
        spec = registration(name)
    except InputError:
        return False
    # Gymnasium keeps the ids of mujoco-py, with an entry point that only raises an error.
    return spec is not None and "_raise_" not in getattr(spec.entry_point, "__name__", "")
