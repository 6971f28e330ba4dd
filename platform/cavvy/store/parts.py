"""Episodes as Parquet files, called parts, with a row for each episode.

An array is a list with an item for each step. Its column's metadata has the item's type and shape.
Every file is named by its SHA-256, which is how damage is found.
"""

import hashlib
import io
import json
import math
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from cavvy.contracts import Episode
from cavvy.errors import newer_version
from cavvy.registry.arguments import as_json
from cavvy.store.artifacts import Artifact
from cavvy.store.datasets import EpisodeRecord

FORMAT = 1
_ARRAYS = ("actions", "rewards", "masks", "probabilities", "entropies", "values", "features")
_SCALARS = {
    "terminated": pa.bool_(),
    "truncated": pa.bool_(),
    "is_piece": pa.bool_(),
    "gamma": pa.float64(),
    "seed": pa.int64(),
    "member": pa.int64(),
    "step": pa.int64(),
    "agent": pa.string(),
}
_LEAF, _CRITIC = "observations.", "critic_observations."
_PART_BYTES = 2 * 2**20
_BYTES_AS_ONE = 64  # From this size, a step's bytes are one value, which is many times faster.


class PartWriter:
    """Holds a few megabytes of episodes at most. A row is ready to commit after `flush`."""

    def __init__(self, folder: Artifact) -> None:
        self._folder = folder
        self._held: list[tuple[Episode, EpisodeRecord]] = []
        self._layout: dict[str, Any] = {}
        self._bytes = 0

    def add(self, episode: Episode) -> EpisodeRecord:
        arrays = _arrays(episode)
        layout = {name: [own.dtype.name, own.shape[1:]] for name, own in arrays.items()}
        if layout != self._layout or self._bytes >= _PART_BYTES:
            self.flush()
        row = EpisodeRecord(
            row=len(self._held),
            length=len(episode),
            total_reward=episode.total_reward,
            terminated=episode.terminated,
            capped=False,
            member=episode.member,
            step=episode.step,
            agent=episode.agent,
            video=self._write(episode.video, "mp4") if episode.video else None,
        )
        self._layout = layout
        self._held.append((episode, row))
        self._bytes += sum(own.nbytes for own in arrays.values()) + len(episode.video or b"")
        self._bytes += 2048 + 256 * len(episode.infos)
        return row

    def flush(self) -> None:
        if not self._held:
            return
        episodes, rows = zip(*self._held, strict=True)
        each = [_arrays(episode) for episode in episodes]
        columns = {name: _column([own[name] for own in each]) for name in self._layout}
        for name, kind in _SCALARS.items():
            columns[name] = pa.array([getattr(episode, name) for episode in episodes], kind)
        infos = [[json.dumps(as_json(info)) for info in episode.infos] for episode in episodes]
        columns["infos"] = pa.array(infos, pa.list_(pa.string()))
        manifest = json.dumps({"format": FORMAT, "arrays": self._layout})
        file = io.BytesIO()
        table = pa.table(columns, metadata={"cavvy": manifest})
        pq.write_table(table, file, compression="zstd", use_dictionary=False)
        part = self._write(file.getvalue(), "parquet")
        for row in rows:
            row.part = part
        self._held, self._bytes = [], 0

    def _write(self, data: bytes, suffix: str) -> str:
        name = f"{hashlib.sha256(data).hexdigest()}.{suffix}"
        (self._folder / name).write(data)
        return name


class Part:
    """One file, in memory."""

    def __init__(self, folder: Artifact, name: str) -> None:
        self._folder = folder
        file = pq.ParquetFile(pa.BufferReader(_read(folder, name)))
        manifest = json.loads(file.schema_arrow.metadata[b"cavvy"])
        if manifest["format"] > FORMAT:
            raise newer_version(folder / name)
        self._table, self._layout = file.read(use_threads=False), manifest["arrays"]

    def episode(self, record: EpisodeRecord) -> Episode:
        cells = {name: self._table[name][record.row] for name in self._table.column_names}
        arrays = {name: _array(cells[name].values, *own) for name, own in self._layout.items()}
        leaves = {n.removeprefix(_LEAF): own for n, own in arrays.items() if n.startswith(_LEAF)}
        seen = {n.removeprefix(_CRITIC): own for n, own in arrays.items() if n.startswith(_CRITIC)}
        fields: dict[str, Any] = {name: arrays.get(name) for name in _ARRAYS}
        return Episode(
            observations=leaves,
            critic_observations=seen or None,
            infos=[json.loads(text) for text in cells["infos"].as_py()],
            video=_read(self._folder, record.video) if record.video else None,
            **fields | {name: cells[name].as_py() for name in _SCALARS if name in cells},
        )


def _read(folder: Artifact, name: str) -> bytes:
    return (folder / name).read_checked(name.partition(".")[0], "dataset")


def _arrays(episode: Episode) -> dict[str, NDArray[Any]]:
    arrays = {_LEAF + key: leaf for key, leaf in (episode.observations or {}).items()}
    arrays |= {_CRITIC + key: leaf for key, leaf in (episode.critic_observations or {}).items()}
    return arrays | {name: own for name in _ARRAYS if (own := getattr(episode, name)) is not None}


def _column(arrays: list[NDArray[Any]]) -> Any:
    joined = np.ascontiguousarray(np.concatenate(arrays))
    size = math.prod(joined.shape[1:])
    if joined.dtype == np.uint8 and size >= _BYTES_AS_ONE:
        items = pa.Array.from_buffers(pa.binary(size), len(joined), [None, pa.py_buffer(joined)])
    elif joined.ndim > 1:
        items = pa.FixedSizeListArray.from_arrays(pa.array(joined.ravel()), size)
    else:
        items = pa.array(joined)
    return pa.LargeListArray.from_arrays(np.cumsum([0, *map(len, arrays)]), items)


def _array(items: Any, dtype: str, shape: list[int]) -> NDArray[Any]:
    if pa.types.is_fixed_size_binary(items.type):
        size = math.prod(shape)
        flat = np.frombuffer(items.buffers()[1], np.uint8, len(items) * size, items.offset * size)
    else:
        flat = (items.flatten() if shape else items).to_numpy(zero_copy_only=False)
    return np.array(flat, dtype).reshape(-1, *shape)
