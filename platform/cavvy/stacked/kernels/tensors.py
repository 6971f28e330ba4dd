"""Which tensors a kernel may touch, and memory for kernels to work in."""

import functools
import math
import os
import weakref

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.autograd import forward_ad

from cavvy.stacked.compiler.tracing import is_tracing

TURNED_OFF = os.environ.get("CAVVY_KERNELS") == "0"
_PLAIN = (Tensor, nn.Parameter)
_POOLED = range(2**14, 2**24)
_CACHE_LINE = 64


def enabled(in_a_trace: bool = False) -> bool:
    """False if kernels are turned off, or if torch has to see each operation to transform it.

    A kernel that notes its calls can be used `in_a_trace` too.
    """
    return not (
        TURNED_OFF
        or torch.compiler.is_compiling()
        or torch._C._is_tracing()
        or torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack() > (in_a_trace and is_tracing())
        or torch.is_autocast_enabled("cpu")
        or forward_ad._current_level >= 0
    )


def address(tensor: Tensor, dtype: torch.dtype = torch.float32) -> int:
    """Where the tensor's values lie, or 0 unless they lie in order in the CPU's memory."""
    plain = type(tensor) in _PLAIN and tensor.dtype is dtype and tensor.is_cpu
    try:
        return tensor.data_ptr() if plain and tensor.is_contiguous() else 0
    except RuntimeError:  # A batch of gradients looks plain, but has no storage.
        return 0


def aligned(size: int) -> NDArray[np.float32]:
    """`size` zeros that start on a cache line."""
    block = np.zeros(size + _CACHE_LINE // 4, np.float32)
    return block[-block.ctypes.data % _CACHE_LINE // 4 :][:size]


def recycled(*shape: int) -> Tensor:
    """An uninitialised tensor whose memory is used again once torch lets go of it.

    The system takes large blocks back when they are freed, and faulting their pages in again can
    cost more than the arithmetic done on them.
    """
    size = math.prod(shape)
    if size not in _POOLED or is_tracing():
        return torch.empty(shape, dtype=torch.float32, device="cpu")
    spares = _spares(size)
    try:
        block = spares.pop()
    except IndexError:
        block = aligned(size)
    loan = block.reshape(shape)
    weakref.finalize(loan, spares.append, block)
    return torch.from_numpy(loan)


@functools.lru_cache(maxsize=16)
def _spares(size: int) -> list[NDArray[np.float32]]:
    return []
