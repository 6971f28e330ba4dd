"""`zoo:PATH` as a policy: a trained folder or a bare zip, with all that it needs to act."""

import math
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from cavvy import InputError
from cavvy.contracts import PolicySource
from cavvy.inputs import user_path
from cavvy.references.objects import Imports
from cavvy_plugins.connectors.zoo.conversion import convert
from cavvy_plugins.connectors.zoo.files.folders import Folder
from cavvy_plugins.connectors.zoo.files.normalizers import find_normalizer, split_reference
from cavvy_plugins.connectors.zoo.files.saved import SavedModel, read_model
from cavvy_plugins.connectors.zoo.origins import read_origin
from cavvy_plugins.connectors.zoo.wrappers import clips_rewards, translate_wrappers


def read_policy(name: str, imports: Imports) -> PolicySource:
    return describe(*find_model(name), imports)


def find_model(name: str) -> tuple[SavedModel, Folder]:
    """`name` is a path, which may end in `@best`, `@last` or `@STEP`, and `@normalizer=FILE`."""
    name, normalizer = split_reference(name)
    path, when = user_path(name), None
    if not path.exists() and (match := re.fullmatch(r"(.+)@([^/]*)", name)):
        path, when = Path(match[1]).expanduser(), match[2]
    if not path.exists() and Path(f"{path}.zip").is_file():
        path = Path(f"{path}.zip")
    if not name or not path.exists():
        raise InputError(f"There is no trained folder or zip '{name}'.")
    path = path.absolute()
    folder = Folder.read(path if path.is_dir() else path.parent, normalizer)
    file = folder.model(when) if path.is_dir() or when is not None else path
    return read_model(file), folder


def describe(saved: SavedModel, folder: Folder, imports: Imports) -> PolicySource:
    """A model with what the files around it add."""
    origin, notes = read_origin(folder, imports)
    normalizer = find_normalizer(saved, folder, notes)
    source = convert(saved, imports, normalizer, folder.frames())
    settings = dict(source.settings)
    if folder.config:
        settings["hyperparameters"] = {str(k): _record(v) for k, v in folder.config.items()}
    # Its values are of other rewards than the scored ones, and these settings say so.
    given, where = folder.config.get("env_wrapper"), str(folder.details / "config.yml")
    if clips_rewards(given, where):
        settings["reward"] = "clip"
    elif translate_wrappers(given, imports, where, True) != translate_wrappers(
        given, imports, where
    ):
        settings["scale_rewards"] = "deviation"
    # How a picture is laid out is a guess, and not needed where there is an environment to ask.
    leaves = source.spaces.observations.leaves if source.spaces else []
    spaces = None if origin and any(len(leaf.shape) == 3 for leaf in leaves) else source.spaces
    return replace(source, settings=settings, spaces=spaces, origin=origin, notes=notes)


def _record(value: Any) -> Any:
    """A number, or text with no colon, since a setting that has one may be taken for code."""
    is_number = isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))
    return value if is_number else str(value).replace(": ", "=").replace(":", "=")
