"""A Minari dataset as episodes."""

import io
import json
import math
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

from cavvy import InputError
from cavvy.contracts import DatasetSource, Episode, Origin
from cavvy.inputs import require_memory
from cavvy.references.objects import Imports
from cavvy.spaces import Spaces
from cavvy_plugins.connectors.babyai import vocabulary
from cavvy_plugins.connectors.damage import reading
from cavvy_plugins.connectors.minari.infos import infos_from
from cavvy_plugins.connectors.minari.origins import origin_of
from cavvy_plugins.connectors.minari.storage import Stored, read_episode, read_metadata
from cavvy_plugins.connectors.recordings import (
    OnDemand,
    is_mission,
    text_left_out,
    tokens_of,
)

_CELL = (11, 6, 4)
"""How many objects, colours and states a MiniGrid cell has. MiniGrid declares them as pixels."""
_SMALLEST_PICTURE = 32


def read_dataset(folder: Path, imports: Imports) -> DatasetSource:
    from minari.serialization import deserialize_space

    notes: list[str] = []
    with reading(f"The metadata in {folder}"):
        metadata = read_metadata(folder)
        count, storage = int(metadata["total_episodes"]), metadata.get("data_format", "hdf5")
        spec = json.loads(metadata.get("env_spec") or "{}")
        origin = _origin(spec, imports, notes)
        seen, done = (
            deserialize_space(metadata[key]) for key in ("observation_space", "action_space")
        )
    if count < 1:
        raise InputError(f"{folder} holds no episodes.", "dataset")
    try:
        Spaces(spaces.Discrete(1), done)
    except InputError:
        message = f"{folder} has actions in {done}, which Cavvy cannot take."
        raise InputError(message, "dataset") from None
    with reading(f"Episode 0 of {folder}"):
        first = read_episode(folder, storage, 0)
        name = spec.get("id", "")
        seen = _as_cavvy_sees(seen, "", first, name, notes)
        if seen is None:
            raise InputError(f"{folder} observes only text, which Cavvy cannot read.", "dataset")
        declared = Spaces(seen, done, _masks(first, Spaces(seen, done)) is not None)

    def read(index: int) -> Episode:
        return _episode(read_episode(folder, storage, index), declared)

    return DatasetSource(OnDemand(folder, count, read), declared, origin, notes=notes)


def _origin(spec: dict[str, Any], imports: Imports, notes: list[str]) -> Origin | None:
    try:
        return origin_of(spec, imports) if spec else None
    except InputError as error:
        notes.append(f"Read without its environment. {error}")
        return None


def _as_cavvy_sees(space: Any, key: str, first: Stored, env: str, notes: list[str]) -> Any:
    """With a grid's cells as categories, BabyAI's mission as tokens, and no other text."""
    if isinstance(space, spaces.Box) and space.dtype == np.uint8 and space.shape[2:] == (3,):
        mission = first.observations.get("mission", np.zeros(0))
        is_grid = env.startswith(("BabyAI-", "MiniGrid-")) or mission.dtype.kind == "U"
        if is_grid and space.shape[0] < _SMALLEST_PICTURE:
            return spaces.MultiDiscrete(np.broadcast_to(_CELL, space.shape), np.uint8)
    if isinstance(space, spaces.Text):
        texts = first.observations[key or "observation"]
        if not env.startswith("MiniGrid-") and is_mission(key, texts):
            return vocabulary.SPACE
        notes.append(text_left_out(key))
        return None
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return space
    named = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
    parts = {
        name: _as_cavvy_sees(part, f"{key}.{name}" if key else str(name), first, env, notes)
        for name, part in named
    }
    kept: dict[Any, Any] = {name: part for name, part in parts.items() if part is not None}
    if not kept:
        return None
    if isinstance(space, spaces.Tuple) and list(kept) == list(range(len(kept))):
        return spaces.Tuple(kept.values())
    return spaces.Dict({str(name): part for name, part in kept.items()})


def _episode(stored: Stored, declared: Spaces) -> Episode:
    rewards = np.ravel(stored.rewards)
    steps = len(rewards)
    terminated = bool(np.ravel(stored.terminations)[-1])
    infos = infos_from(stored.infos, steps)
    return Episode(
        observations={
            leaf.key: _shaped(stored.observations[leaf.key], leaf.space, steps + 1, leaf.key)
            for leaf in declared.observations.leaves
        },
        actions=_shaped(stored.actions, declared.actions.space, steps, "actions"),
        rewards=rewards,
        terminated=terminated,
        truncated=bool(np.ravel(stored.truncations)[-1]) or not terminated,
        infos=infos if any(infos) else [],
        masks=_masks(stored, declared) if declared.masked else None,
        seed=int(stored.seed) if isinstance(stored.seed, int | np.integer) else None,
    )


def _shaped(array: NDArray[Any], space: Space[Any], rows: int, key: str) -> NDArray[Any]:
    shape = space.shape or ()
    if len(array) != rows:
        raise ValueError(f"'{key}' has {len(array)} rows, not {rows}")
    if array.dtype.kind == "U":
        return tokens_of(array)
    is_bytes = array.dtype == np.uint8 and array.ndim == 2 and array.shape[1] != np.prod(shape)
    if len(shape) > 1 and (array.dtype.kind == "S" or is_bytes):
        array = _pictures(array, shape, key)
    if array.size != rows * np.prod(shape, dtype=int):
        raise ValueError(f"'{key}' has shape {array.shape[1:]}, and its space has {shape}")
    return array.reshape(rows, *shape)


def _pictures(jpegs: NDArray[Any], shape: tuple[int, ...], key: str) -> NDArray[Any]:
    from PIL import Image

    require_memory(len(jpegs) * math.prod(shape), f"The pictures in '{key}'")
    pictures = []
    for row in jpegs:
        image = Image.open(io.BytesIO(bytes(row)), formats=["JPEG"])
        if (found := (image.height, image.width)) != shape[:2]:
            raise ValueError(f"'{key}' has shape {found}, and its space has {shape}")
        pictures.append(np.asarray(image))
    return np.stack(pictures)


def _masks(stored: Stored, declared: Spaces) -> NDArray[Any] | None:
    """The mask before each step, which needs the reset's info."""
    masks, options = stored.infos.get("action_mask"), sum(declared.actions.choices)
    if isinstance(masks, np.ndarray) and masks.shape == (np.size(stored.rewards) + 1, options):
        return masks[:-1].astype(bool)
    return None
