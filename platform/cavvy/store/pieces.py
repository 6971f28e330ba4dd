"""State of any size in the artifact store, written and read a few megabytes at a time.

Small tensors are in one safetensors file. Each large one is cut into pieces, which are files of
raw values, named `NUMBER-SHA256`. The safetensors file lists them under `_INDEX`.
"""

import functools
import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from cavvy.store.artifacts import Artifact

if TYPE_CHECKING:
    from torch import Tensor

    from cavvy.stacked import State

Join = Callable[[Iterator["Tensor"], Sequence[int]], "Tensor"]
"""Makes a tensor of some shape from its pieces."""
_INDEX = "cavvy.pieces"
_AT_ONCE = 4


class StoredState(NamedTuple):
    digest: str
    pieces: list[str]


@dataclass(frozen=True)
class StateFile:
    file: Artifact
    pieces: Artifact
    """The folder that holds them."""
    number: int = 0
    """Begins the name of each new piece."""
    stored: Sequence[str] = ()
    """Pieces that are there already, and need not be written again."""

    def write(self, state: "State") -> StoredState:
        import torch

        from cavvy.stacked.pages import PIECE_BYTES, pieces

        put = functools.partial(self._put, {name.partition("-")[2]: name for name in self.stored})
        large = {k: own for k, own in state.items() if own.dim() > 1 and own.nbytes > PIECE_BYTES}
        if not large:
            return StoredState(self.file.write_tensors(state), [])
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            names = {key: list(pool.map(put, pieces(own.detach()))) for key, own in large.items()}
        index = {key: [own.shape, names[key]] for key, own in large.items()}
        # What is left of a large tensor gives its type.
        small = state | {key: own[:, :0] for key, own in large.items()}
        small[_INDEX] = torch.frombuffer(bytearray(json.dumps(index).encode()), dtype=torch.uint8)
        return StoredState(self.file.write_tensors(small), sorted(set().union(*names.values())))

    def read(self, join: Join | None = None) -> "State":
        """By default, large tensors are given up: whoever moves them frees them."""
        state = self.file.read_tensors()
        index = json.loads(state.pop(_INDEX).numpy().tobytes()) if _INDEX in state else {}
        for key, (shape, names) in index.items():
            each = map(functools.partial(self._get, state[key]), names)
            state[key] = (join or _in_memory)(each, shape)
        return state

    def _put(self, stored: dict[str, str], piece: "Tensor") -> str:
        import torch

        from cavvy.stacked.spools import forget

        data = piece.cpu().contiguous().flatten().view(torch.uint8).numpy().data
        digest = hashlib.sha256(data).hexdigest()
        if digest not in stored:
            stored[digest] = f"{self.number}-{digest}"
            (self.pieces / stored[digest]).write(data.tobytes())
        forget(piece)
        return stored[digest]

    def _get(self, like: "Tensor", name: str) -> "Tensor":
        import torch

        data = bytearray(_sound(self.pieces, name))
        return torch.frombuffer(data, dtype=like.dtype).view(len(like), -1, *like.shape[2:])


def require_sound(folder: Artifact, names: Iterable[str]) -> None:
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        list(pool.map(lambda name: len(_sound(folder, name)), names))


def _sound(folder: Artifact, name: str) -> bytes:
    return (folder / name).read_checked(name.partition("-")[2], "stored")


def _in_memory(pieces: Iterator["Tensor"], shape: Sequence[int]) -> "Tensor":
    from cavvy.stacked.pages import give_up, reserve

    whole, start = None, 0
    for piece in pieces:
        whole = reserve(shape, piece.dtype) if whole is None else whole
        whole[:, start : start + piece.shape[1]] = piece
        start += piece.shape[1]
    assert whole is not None
    return give_up(whole)
