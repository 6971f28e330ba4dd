"""One group of an HDF5 file as nested arrays. Nothing outside that file is ever read."""

import math
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from cavvy import InputError
from cavvy.inputs import memory_limit, require_memory

_MOST_DEPTH = 40


def read_attributes(path: Path) -> dict[str, Any]:
    with h5py.File(path) as file:
        return dict(file.attrs)


def read_group(path: Path, name: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """Its arrays and its attributes. All is checked before any array is read."""
    with h5py.File(path) as file:
        reader = _Reader(path)
        tree = reader.open(file, name, 0)
        return reader.read(tree), dict(file[name].attrs)


class _Reader:
    def __init__(self, path: Path) -> None:
        self._path, self._size = path, 0
        self._groups: set[Any] = set()

    def open(self, owner: Any, name: str, depth: int) -> Any:
        """Nested dictionaries of datasets."""
        if (link := owner.get(name, getlink=True)) is None:
            raise KeyError(name)
        if not isinstance(link, h5py.HardLink):  # A soft link can lead through an external one.
            raise self._outside(owner, name, "a link")
        node = owner[name]
        if isinstance(node, h5py.Group):
            if node.id in self._groups or depth > _MOST_DEPTH:
                raise ValueError("its groups hold one another, or are nested too deeply")
            self._groups.add(node.id)
            return {key.removeprefix("_index_"): self.open(node, key, depth + 1) for key in node}
        if node.external or node.is_virtual:
            raise self._outside(owner, name, "stored in another file")
        # A chunk is unpacked whole, however little of it is in use.
        self._spend(max(node.size or 0, math.prod(node.chunks or ())) * node.dtype.itemsize)
        return node

    def read(self, node: Any) -> Any:
        if isinstance(node, dict):
            return {key: self.read(part) for key, part in node.items()}
        is_text = h5py.check_string_dtype(node.dtype)
        if not is_text and not h5py.check_vlen_dtype(node.dtype):
            return node[()]
        if not node.shape:
            return np.array(node.asstr()[()] if is_text else node[()])
        # Rows of varying length may all share their bytes, and each is padded to the longest.
        rows: list[Any] = []
        each = self._path.stat().st_size * max(1, math.prod(node.shape[1:]))
        block, longest = max(1, memory_limit() // each), 0
        for start in range(0, len(node), block):
            part = (node.asstr() if is_text else node)[start : start + block]
            sizes = (4 * len(own) if is_text else own.nbytes for own in part.flat)
            longer = max(longest, max(sizes, default=0))
            self._spend((longer - longest) * node.size)
            longest = longer
            rows += part.tolist() if is_text else [row.tobytes() for row in part]
        return np.array(rows, str if is_text else bytes)

    def _spend(self, size: int) -> None:
        self._size += size
        require_memory(self._size, f"An episode of {self._path}")

    def _outside(self, owner: Any, name: str, what: str) -> InputError:
        return InputError(
            f"'{owner.name.rstrip('/')}/{name}' in {self._path} is {what}. Minari never writes "
            "that, and Cavvy reads only what the dataset's own file holds.",
            "dataset",
        )
