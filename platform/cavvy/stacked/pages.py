"""Tensors too large to have twice. Their pages are taken as they fill, and given back in turn."""

import ctypes
import math
import mmap
import platform
import weakref
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3
PIECE_BYTES = 2 * 2**20

_is_given_up = weakref.WeakKeyDictionary[torch.UntypedStorage, bool]()
"""For all that `reserve` made. Other memory may have owners that nobody here knows of."""


def reserve(shape: Sequence[int], dtype: torch.dtype, device: torch.device | str = "cpu") -> Tensor:
    """Zeros, which on the CPU take no memory until they are written to."""
    size = math.prod(shape) * dtype.itemsize
    if size < PIECE_BYTES or torch.device(device).type != "cpu":
        return torch.zeros(tuple(shape), dtype=dtype, device=device)
    # Not from malloc, which may hand out used pages and write zeros over all of them.
    pages = np.frombuffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE), np.uint8)
    tensor = torch.from_numpy(pages).view(dtype).view(*shape)
    _is_given_up[tensor.untyped_storage()] = False
    return tensor


def give_up(tensor: Tensor) -> Tensor:
    """Say that a tensor from `reserve` will be read only once more. Others are left alone."""
    if tensor.untyped_storage() in _is_given_up:
        _is_given_up[tensor.untyped_storage()] = True
    return tensor


def move(source: Tensor, target: Tensor, rows: Sequence[int] | None = None) -> Tensor:
    """Copy members, `[member, slot, ...]`, into the first slots of `target`, and return that.

    A source that was given up is freed on the way.
    """
    is_spent = _is_given_up.get(source.untyped_storage(), False)
    if not is_spent:
        target[:, : source.shape[1]] = source if rows is None else source[list(rows)]
        return target
    for twin, row in zip(target, range(len(source)) if rows is None else rows, strict=True):
        start = 0
        for piece in pieces(source[row : row + 1]):
            twin[start : start + piece.shape[1]] = piece[0]
            start += piece.shape[1]
            release(piece)
    return target


def pieces(tensor: Tensor) -> tuple[Tensor, ...]:
    """Views of a few megabytes, cut along the axis after the members'."""
    return torch.split(tensor, max(1, PIECE_BYTES // max(1, tensor[:, :1].nbytes)), dim=1)


def release(tensor: Tensor) -> None:
    """Give back the pages within a tensor. Unless a file is behind them, their values are lost."""
    start = -(-tensor.data_ptr() // mmap.PAGESIZE) * mmap.PAGESIZE
    size = (tensor.data_ptr() + tensor.nbytes - start) // mmap.PAGESIZE * mmap.PAGESIZE
    if size > 0 and tensor.is_contiguous():
        _LIBC.madvise(ctypes.c_void_p(start), ctypes.c_size_t(size), mmap.MADV_DONTNEED)


_LIBC = ctypes.CDLL(None)


def reuse_freed_memory() -> None:
    """Have glibc keep freed blocks of up to 32 MB, such as pictures and activations.

    It would give each back to the system, and faulting in the next takes a third of an update.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_MMAP_THRESHOLD, 32 * 2**20)
        mallopt(_TRIM_THRESHOLD, 256 * 2**20)
