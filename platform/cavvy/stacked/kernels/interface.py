"""What the kernels and their callers agree on."""

import ctypes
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
