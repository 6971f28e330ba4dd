"""Which saved `VecNormalize` belongs to a model."""

import os
import re
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from cavvy import InputError
from cavvy.inputs import user_path
from cavvy.spaces import Spaces
from cavvy_plugins.connectors.zoo.files.folders import Folder
from cavvy_plugins.connectors.zoo.files.saved import PLAIN, Normalizer, SavedModel, read_normalizer
from cavvy_plugins.connectors.zoo.inputs import misfit

_SUFFIX = "@normalizer="
_PICKLE, _SIGN = b"\x80", re.compile(rb"VecNormalize|obs_rms")
_SAME = 0.05
"""How far, in deviations, the statistics may have moved between saving a model and saving them."""


def split_reference(name: str) -> tuple[str, str | None]:
    """A reference without its `@normalizer=FILE`, and that file."""
    rest, suffix, named = name.rpartition(_SUFFIX)
    return (rest, named) if suffix else (name, None)


def find_normalizer(saved: SavedModel, folder: Folder, notes: list[str]) -> Normalizer:
    """The one that the user named, the one with the usual name, or the only one that fits."""
    observations, rewards = folder.normalizes()
    expected = observations or rewards if folder.config else saved.was_normalized
    without = Normalizer(scales_rewards=bool(expected))
    if (named := folder.named_normalizer) is not None:
        return without if named.lower() == "none" else read_normalizer(_named(named, folder))
    file, is_own = folder.normalizer(Path(saved.where))
    if expected is False:
        notes += [f"Left out {file}: this model was trained with no VecNormalize."] * bool(file)
        return without
    if file is not None:
        normalizer = read_normalizer(file)
        if folder.config or _fits(normalizer, saved, folder):
            if normalizer.moments and not is_own:
                notes.append(f"{_name(saved)} has no normaliser of its own, and uses {file}.")
            elif expected is None:
                notes.append(f"Using the normaliser {file}.")
            return normalizer
    if folder.config and not observations:
        return without
    if found := _only_fitting(saved, folder, bool(expected)):
        notes.append(f"Using {found[0]}, the only normaliser there that fits {_name(saved)}.")
        return found[1]
    if observations or _saw_other_units(saved):
        usual = folder.details / "vecnormalize.pkl"
        fault = f"{file} does not go with it" if file else f"{usual} is missing"
        problem = f"{saved.where} was trained on normalised observations, but {fault}."
        raise _refusal(problem, "FILE")
    if file is not None:
        notes.append(f"Left out {file}, which does not fit {_name(saved)}.")
    if expected:
        notes.append(
            f"{saved.where} was trained behind a VecNormalize. If that changed observations, "
            "the model will play badly until its vecnormalize.pkl lies beside it."
        )
    return without


def _named(name: str, folder: Folder) -> Path:
    for file in (folder.path / user_path(name), user_path(name)):
        if file.is_file():
            return file
    raise InputError(f"There is no normaliser '{name}', in {folder.path} or here.")


def _only_fitting(
    saved: SavedModel, folder: Folder, is_expected: bool
) -> tuple[Path, Normalizer] | None:
    model = Path(saved.where)
    files = sorted({file for place in folder.places(model) for file in place.glob("*")})
    found = {file: read_normalizer(file) for file in files if _is_normalizer(file)}
    found = {file: own for file, own in found.items() if _fits(own, saved, folder)}
    if not found:
        return None
    others = [other for other in folder.path.glob("*.zip") if other != model]
    taken = {file for other in others for file, is_own in [folder.normalizer(other)] if is_own}
    free = [file for file in found if file not in taken]
    names = [str(file.relative_to(folder.path)) for file in free or found]
    if len(free) > 1:
        problem = f"Several normalisers fit {model}: {', '.join(names[:10])}."
    elif not free and folder.config:
        return None
    elif free and (is_expected or _was_used(found[free[0]], saved, is_alone=not others)):
        return free[0], found[free[0]]
    else:
        problem = f"{names[0]} fits {model}, but may belong to another model."
    raise _refusal(problem, names[0])


def _is_normalizer(file: Path) -> bool:
    """By its first bytes, since a replay buffer of gigabytes may lie there too."""
    if not (file.is_file() and os.access(file, os.R_OK)):
        return False
    with file.open("rb") as opened:
        return opened.read(1) == _PICKLE and bool(_SIGN.search(opened.read(2**16)))


def _fits(normalizer: Normalizer, saved: SavedModel, folder: Folder) -> bool:
    """In its spaces, and in that the model last saw nothing which it would have clipped."""
    trained = Spaces(saved.observation_space, saved.action_space)
    shapes = {key: mean.shape for key, (mean, _) in normalizer.moments.items()}
    if normalizer.spaces:
        own = Spaces(*normalizer.spaces)
        # It may lie beneath the frame stack or above it.
        if all(misfit(trained, own, stack, shapes) for stack in (folder.frames(), None)):
            return False
    seen = [saved.last_seen[key] for key in shapes if key in saved.last_seen]
    return all(np.abs(own).max() <= normalizer.clip * 1.001 for own in seen)


def _was_used(normalizer: Normalizer, saved: SavedModel, is_alone: bool) -> bool:
    """An off-policy zip does not say whether it had one, but it holds two observations.

    Behind a normaliser they are the same one, with and without it. Otherwise they are neighbours.
    """
    as_one, as_neighbours = [0.0], [0.0]
    for key, (mean, deviation) in normalizer.moments.items():
        seen, raw = saved.last_seen.get(key), saved.last_raw.get(key)
        if seen is None or raw is None or not seen.shape[1:] == raw.shape[1:] == mean.shape:
            return is_alone
        scaled = ((np.stack([raw, seen]) - mean) / deviation).clip(
            -normalizer.clip, normalizer.clip
        )
        as_one.append(np.abs(scaled[0] - seen).max())
        as_neighbours.append(np.abs(scaled[0] - scaled[1]).max())
    return max(as_one) <= max(as_neighbours) and (is_alone or max(as_one) < _SAME)


def _saw_other_units(saved: SavedModel) -> bool:
    """Whether its last input lay outside the bounds that the environment's observation kept to."""
    space: Any = saved.observation_space
    for key, part in space.items() if isinstance(space, spaces.Dict) else [(PLAIN, space)]:
        pair = [own.get(key, np.zeros(0)) for own in (saved.last_raw, saved.last_seen)]
        if isinstance(part, spaces.Box) and all(own.shape[1:] == part.shape for own in pair):
            inside = [bool(np.all((part.low <= own) & (own <= part.high))) for own in pair]
            if inside == [True, False]:
                return True
    return False


def _name(saved: SavedModel) -> str:
    return Path(saved.where).name


def _refusal(problem: str, example: str) -> InputError:
    return InputError(
        f"{problem} To name its normaliser, end the reference with {_SUFFIX}{example}. To use "
        f"none, end it with {_SUFFIX}none"
    )
