"""Tensors that lie in a nameless file, so that they may be larger than memory."""

import mmap
import os
import tempfile
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import torch
from torch import Tensor

from cavvy.stacked.pages import release

_HELD_BYTES = 16 * 2**20

_files = weakref.WeakKeyDictionary[torch.UntypedStorage, int]()
"""The descriptor of the file behind each spooled tensor."""


class Spool:
    """Joins tensors `[1, time, ...]` along time. Past a few megabytes they go to a file."""

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder
        self._held: list[Tensor] = []
        self._file: IO[bytes] | None = None
        self._times = self._bytes = 0

    def append(self, tensor: Tensor) -> None:
        self._held.append(tensor)
        self._like = tensor.shape[2:], tensor.dtype
        self._times += tensor.shape[1]
        self._bytes += tensor.nbytes
        if self._bytes > _HELD_BYTES:
            self._file = self._file or tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
            while self._held:
                self._file.write(self._held.pop(0).contiguous().numpy().data)

    def joined(self) -> Tensor:
        if self._file is None:
            return torch.cat(self._held, dim=1)
        with self._file as file:
            file.flush()
            return _mapped(os.dup(file.fileno()), (1, self._times, *self._like[0]), self._like[1])


def is_spooled(tensor: Tensor) -> bool:
    return tensor.untyped_storage() in _files


def forget(tensor: Tensor) -> None:
    """Let go of the pages that were read, if the tensor is spooled. Its values stay."""
    if is_spooled(tensor):
        release(torch.empty(0, dtype=torch.uint8).set_(tensor.untyped_storage()))


def by_name(tensor: Tensor) -> Any:
    """What to pickle in place of a whole spooled tensor, for a process on this machine."""
    if not is_spooled(tensor):
        return tensor
    path = Path(f"/proc/{os.getpid()}/fd/{_files[tensor.untyped_storage()]}")
    return _Named(path, tensor.shape, tensor.dtype) if path.exists() else tensor


@dataclass(frozen=True)
class _Named:
    path: Path
    shape: torch.Size
    dtype: torch.dtype

    def __reduce__(self) -> tuple[Any, ...]:
        return _opened, (self.path, self.shape, self.dtype)


def _opened(path: Path, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    return _mapped(os.open(path, os.O_RDWR), shape, dtype)


def _mapped(descriptor: int, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    tensor = torch.frombuffer(mmap.mmap(descriptor, 0), dtype=dtype).view(*shape)
    _files[tensor.untyped_storage()] = descriptor
    weakref.finalize(tensor.untyped_storage(), os.close, descriptor)
    return tensor
