"""Minari's files as plain arrays.

Minari's own reader makes the environment that a dataset names, which runs code, and it refuses
datasets from releases that it does not list. So the files are opened directly.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from cavvy import InputError
from cavvy_plugins.connectors.arrow_files import read_arrow, read_parquet
from cavvy_plugins.connectors.recordings import Leaves, leaves_of

_HDF5, _METADATA = "main_data.hdf5", "metadata.json"
_STEPWISE = ("actions", "rewards", "terminations", "truncations")


@dataclass(frozen=True)
class Stored:
    """An episode before its spaces are applied: images may be JPEG bytes, and arrays flat."""

    observations: Leaves
    actions: Any
    rewards: Any
    terminations: Any
    truncations: Any
    infos: dict[str, Any]
    seed: Any


def is_data_folder(folder: Path) -> bool:
    return (folder / _METADATA).is_file() or (folder / _HDF5).is_file()


def read_metadata(folder: Path) -> dict[str, Any]:
    if (folder / _METADATA).exists():
        return dict(json.loads((folder / _METADATA).read_bytes()))
    from cavvy_plugins.connectors.minari.hdf5 import read_attributes

    return read_attributes(folder / _HDF5)  # Where releases before 0.5 keep it.


def read_episode(folder: Path, storage: str, index: int) -> Stored:
    if storage == "hdf5":
        return _from_hdf5(folder / _HDF5, index)
    if storage not in ("arrow", "parquet"):
        message = f"{folder} is stored as '{storage}'. Cavvy reads hdf5, arrow and parquet."
        raise InputError(message, "dataset")
    return _from_arrow(folder / str(index), storage)


def _from_hdf5(path: Path, index: int) -> Stored:
    from cavvy_plugins.connectors.minari.hdf5 import read_group

    found, attributes = read_group(path, f"episode_{index}")
    seed = attributes.get("seed")
    stepwise = {name: found[name] for name in _STEPWISE}
    return Stored(
        leaves_of(found["observations"]), **stepwise, infos=found.get("infos", {}), seed=seed
    )


def _from_arrow(folder: Path, storage: str) -> Stored:
    def tree(values: Any, field: Any) -> Any:
        if pa.types.is_struct(values.type):
            parts = zip(values.type, values.flatten(), strict=True)
            return {own.name: tree(part, own) for own, part in parts}
        if pa.types.is_fixed_size_list(values.type):
            sizes = (field.metadata or {}).get(b"shape", b"-1").split(b",")
            flat = values.flatten().to_numpy(zero_copy_only=False, writable=True)
            return flat.reshape(len(values), *map(int, filter(None, sizes)))
        if pa.types.is_string(values.type):
            return np.array(values.fill_null("").to_pylist(), str)
        return values.to_numpy(zero_copy_only=False, writable=True)

    files = sorted(folder.glob(f"*.{storage}"))
    if not files:
        raise FileNotFoundError(f"there is no .{storage} file in {folder}")
    table = (read_arrow if storage == "arrow" else read_parquet)(files, folder)
    found = {field.name: tree(table[field.name].combine_chunks(), field) for field in table.schema}
    # These columns are padded to the length of the observations.
    stepwise = {name: found[name][:-1] for name in _STEPWISE}
    own = read_metadata(folder) if is_data_folder(folder) else {}
    observations = leaves_of(found["observations"])
    return Stored(observations, **stepwise, infos=found.get("infos", {}), seed=own.get("seed"))
