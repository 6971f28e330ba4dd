"""Episodes as the folder of Arrow files that `imitation` loads."""

import hashlib
import json
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cavvy import InputError
from cavvy.contracts import Dataset, Episode, new_path
from cavvy_plugins.connectors.recordings import (
    ending,
    plain,
    required,
)

_SHARD = "data-00000-of-00001.arrow"


def write_demonstrations(dataset: Dataset, target: str) -> None:
    with new_path(target) as folder:
        folder.mkdir()
        schema = _row(dataset, dataset[0]).schema
        with pa.ipc.new_stream(folder / _SHARD, schema) as stream:
            for episode in dataset:
                row = _row(dataset, episode)
                if row.schema.names != schema.names:
                    message = f"Only some episodes of '{dataset.name}' have rewards."
                    raise InputError(f"{message} imitation needs all or none to.", "to")
                stream.write_batch(row.cast(schema))
        with (folder / _SHARD).open("rb") as shard:
            fingerprint = hashlib.file_digest(shard, "sha256").hexdigest()[:16]
        state = dict.fromkeys(("_format_columns", "_format_type", "_split")) | {
            "_data_files": [{"filename": _SHARD}],
            "_fingerprint": fingerprint,
            "_format_kwargs": {},
            "_output_all_columns": False,
        }
        (folder / "state.json").write_text(json.dumps(state, indent=2))
        # With no features listed, `datasets` takes them from the schema, in its own spelling.
        (folder / "dataset_info.json").write_text(json.dumps({"description": dataset.name}))


def _row(dataset: Dataset, episode: Episode) -> Any:
    assert episode.observations is not None
    leaves = {
        leaf.path: _from_numpy(episode.observations[leaf.key])
        for leaf in dataset.spaces.observations.leaves
    }
    infos = [_untagged(plain(info)) for info in episode.infos] or [{} for _ in range(len(episode))]
    infos[-1] |= ending(dataset, episode)
    stepwise = {
        "obs": _nested(leaves),
        "acts": _from_numpy(required(dataset, episode, "actions", "imitation")),
        "infos": pa.array([json.dumps(info) for info in infos]),
    }
    if episode.rewards is not None:
        stepwise["rews"] = pa.array(episode.rewards.astype(float))
    columns = {
        name: pa.ListArray.from_arrays([0, len(values)], values)
        for name, values in stepwise.items()
    }
    return pa.record_batch(columns | {"terminal": [episode.terminated or episode.truncated]})


def _untagged(value: Any) -> Any:
    """Without the keys that jsonpickle, in imitation, would take as an order to run code."""
    if isinstance(value, dict):
        return {key: _untagged(item) for key, item in value.items() if not key.startswith("py/")}
    return [_untagged(item) for item in value] if isinstance(value, list) else value


def _nested(leaves: dict[tuple[Any, ...], Any]) -> Any:
    if () in leaves:
        return leaves[()]
    heads = list(dict.fromkeys(path[0] for path in leaves))
    parts = [
        _nested({path[1:]: leaf for path, leaf in leaves.items() if path[0] == head})
        for head in heads
    ]
    return pa.StructArray.from_arrays(parts, names=list(map(str, heads)))


def _from_numpy(array: NDArray[Any]) -> Any:
    values = pa.array(array.ravel())
    for size in reversed(array.shape[1:]):
        values = pa.ListArray.from_arrays(np.arange(0, len(values) + 1, size), values)
    return values
