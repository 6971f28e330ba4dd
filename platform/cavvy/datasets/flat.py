"""Datasets as flat arrays with the episodes end to end, in memory or in an `.npz` file."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from cavvy.contracts import Dataset, DatasetSource, Episode
from cavvy.datasets.fitting import flat_leaves
from cavvy.datasets.transitions import Transitions
from cavvy.errors import InputError, suggest
from cavvy.files import new_path
from cavvy.inputs import Archive, user_path
from cavvy.spaces import Spaces

_PER_STEP = ("actions", "rewards", "masks", "probabilities", "entropies", "values", "features")
_ENDINGS = ("terminated", "truncated", "dones", "episode_lengths")
_KEYS = ("observations", "next_observations", *_PER_STEP, *_ENDINGS, "pieces", "infos", "spaces")
_SPELLINGS = {
    "obs": "observations",
    "next_obs": "next_observations",
    "acts": "actions",
    "rews": "rewards",
    "terminals": "terminated",
    "terminations": "terminated",
    "truncations": "truncated",
    "timeouts": "truncated",
}


def read_flat(path: str) -> DatasetSource:
    archive = Archive(user_path(path), "an .npz file")
    entries = {entry.removesuffix(".npy"): entry for entry in archive.names}
    for key, prefix in (("indices", "imitation"), ("renders", "blender")):
        if key in entries:
            raise InputError(f"{path} is in another tool's format. Write {prefix}:{path}")

    def refuse(data: bytes, where: str) -> NoReturn:
        raise InputError(f"{path} holds pickled objects. It should hold only plain arrays.")

    return from_flat({name: archive.array(entry, refuse) for name, entry in entries.items()}, path)


def from_flat(given: Mapping[str, Any], where: str) -> DatasetSource:
    try:
        return _split(_sorted_out(given))
    except (ValueError, TypeError, LookupError) as error:
        raise InputError(f"{where}: {str(error).rstrip('.')}.".replace("?.", "?")) from None


def write_flat(dataset: Dataset, path: str | Path) -> None:
    """Arrays that some episode lacks are left out, and so is video."""
    episodes = list(dataset)
    lengths = np.array([len(episode) for episode in episodes])
    arrays: dict[str, Any] = {"episode_lengths": lengths}
    for key in episodes[0].observations or {}:
        name = "observations" if key == "observation" else f"observations.{key}"
        arrays[name] = np.concatenate([(own.observations or {})[key] for own in episodes])
    for name in _PER_STEP:
        each = [getattr(episode, name) for episode in episodes]
        if all(own is not None and own.shape[1:] == each[0].shape[1:] for own in each):
            arrays[name] = np.concatenate(each)
    for name in ("terminated", "truncated"):
        arrays[name] = np.zeros(lengths.sum(), bool)
        arrays[name][lengths.cumsum() - 1] = [getattr(episode, name) for episode in episodes]
    if any(pieces := [episode.is_piece for episode in episodes]):
        arrays["pieces"] = np.array(pieces)
    if any(any(episode.infos) for episode in episodes):
        infos = [info for own in episodes for info in own.infos]
        arrays["infos"] = np.array([json.dumps(info, default=str).encode() for info in infos])
    arrays["spaces"] = np.array(json.dumps(dataset.spaces.to_json()))
    with new_path(path) as partial, partial.open("wb") as file:
        np.savez_compressed(file, **arrays)


def _sorted_out(given: Mapping[str, Any]) -> dict[str, Any]:
    """The arrays under their own names, with both kinds of observations as leaves."""
    arrays: dict[str, Any] = {}
    for written, value in given.items():
        head, _, leaf = str(written).partition(".")
        name = _SPELLINGS.get(head.lower(), head.lower())
        if name not in _KEYS or (leaf and not name.endswith("observations")):
            raise ValueError(f"there is no array '{written}'.{suggest(name, _KEYS)}")
        if value is None:
            continue
        if name.endswith("observations"):
            leaves = flat_leaves({leaf: value} if leaf else value)
            arrays.setdefault(name, {}).update({k: np.asarray(v) for k, v in leaves.items()})
        else:
            arrays[name] = np.asarray(value)
    if "observations" not in arrays:
        raise ValueError("'observations' is missing")
    return arrays


def _split(arrays: dict[str, Any]) -> DatasetSource:
    rows = len(next(iter(arrays["observations"].values())))
    per_step = {k: v for k, v in arrays.items() if k in (*_PER_STEP, *_ENDINGS[:3], "infos")}
    per_step |= {
        f"next_observations.{k}": v for k, v in arrays.get("next_observations", {}).items()
    }
    if len({len(own) for own in per_step.values()}) > 1:
        counts = ", ".join(f"{name} {len(own)}" for name, own in per_step.items())
        raise ValueError(f"the arrays should have a row for each step, but have: {counts}")
    steps = len(next(iter(per_step.values()))) if per_step else None
    flags = {k: arrays[k].reshape(steps).astype(bool) for k in _ENDINGS[:3] if k in arrays}
    lengths = _lengths(arrays.get("episode_lengths"), flags, rows if steps is None else steps)
    if steps is not None and lengths.sum() != steps:
        raise ValueError(f"'episode_lengths' adds up to {lengths.sum()}, not to {steps} steps")
    steps = int(lengths.sum())
    if any(len(own) != rows for own in arrays["observations"].values()):
        raise ValueError("the parts of 'observations' differ in length")
    if rows not in (steps, steps + len(lengths)):
        raise ValueError(
            f"{steps} steps in {len(lengths)} episodes need {steps} observations, or "
            f"{steps + len(lengths)} with the final ones, but there are {rows}"
        )
    terminated = flags.get("terminated", flags.get("dones", np.zeros(steps, bool)))
    truncated = flags.get("truncated", np.zeros(steps, bool))
    if "terminated" not in flags:
        terminated = terminated & ~truncated
    transitions = Transitions.of(arrays["observations"], arrays.get("next_observations"), lengths)
    marked = arrays.get("pieces", np.zeros(len(lengths))).astype(bool)
    if marked.shape != lengths.shape:
        raise ValueError(f"'pieces' should have a row for each of the {len(lengths)} episodes")
    has_ended = "episode_lengths" in arrays or bool((terminated | truncated)[-1:].any())
    episodes = []
    for span, is_piece in transitions.spans(marked, has_ended):
        infos = arrays["infos"][span] if "infos" in arrays else ()
        episodes.append(
            Episode(
                observations=transitions.observations(span),
                terminated=bool(terminated[span.stop - 1]),
                truncated=bool(truncated[span.stop - 1]),
                is_piece=is_piece,
                infos=[dict(own if isinstance(own, dict) else json.loads(own)) for own in infos],
                **{name: arrays[name][span] for name in _PER_STEP if name in arrays},
            )
        )
    spaces = Spaces.from_json(json.loads(arrays["spaces"].item())) if "spaces" in arrays else None
    marks_truncation = "dones" not in flags or len(flags) > 1
    notes = []
    if count := sum(len(own) for own in episodes if own.is_piece):
        notes.append(
            f"{count:,} of the {steps:,} steps do not chain into whole episodes. They are kept as "
            "pieces, which have no returns."
        )
    return DatasetSource(episodes, spaces, marks_truncation=marks_truncation, notes=notes)


def _lengths(
    given: NDArray[Any] | None, flags: dict[str, NDArray[Any]], steps: int
) -> NDArray[np.int64]:
    if given is not None:
        if given.ndim != 1 or (given < 1).any() or (given != given.astype(np.int64)).any():
            raise ValueError("'episode_lengths' should be whole numbers above 0")
        return given.astype(np.int64)
    if not flags:
        raise ValueError(f"nothing says where episodes end. Give one of: {', '.join(_ENDINGS)}")
    ends = np.flatnonzero(np.logical_or.reduce(list(flags.values()))) + 1
    return np.diff(np.unique([0, *ends, steps])).astype(np.int64)
