"""What the kernels and their callers agree on."""

import ctypes
import os
from typing import Any

TILE = 64
TANH, RELU = range(2)

_INTEGER, _INTEGERS, _REAL = ctypes.c_int64, ctypes.c_void_p, ctypes.c_double
SIGNATURES: dict[str, list[Any]] = {
    "forward": [_INTEGERS, *[_INTEGER] * 6],
    "forward_few": [_INTEGERS, *[_INTEGER] * 5],
    "backward": [_INTEGERS, *[_INTEGER] * 7],
    "step": [*[_INTEGERS, _INTEGER, _INTEGER] * 2, _INTEGER, _INTEGER, *[_REAL] * 3],
    "blend": [_INTEGER] * 5,
}


def processor() -> tuple[str, str]:
    """The name and features of the CPU to compile for. numba's variables can name another."""
    from llvmlite import binding as llvm

    if name := os.environ.get("NUMBA_CPU_NAME"):
        return name, os.environ.get("NUMBA_CPU_FEATURES", "")
    try:
        return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot list the features on every system.
        return llvm.get_host_cpu_name(), ""
