"""Random numbers as a function of a key and a place, which any device works out by itself."""

import torch
from torch import Tensor

# SplitMix64's constants (Steele et al., 2014), as signed integers.
_STRIDE = 0x9E3779B97F4A7C15 - 2**64
_ROUNDS = (30, 0xBF58476D1CE4E5B9 - 2**64), (27, 0x94D049BB133111EB - 2**64)
_BITS = 23


def uniform_at(keys: Tensor, places: Tensor) -> Tensor:
    """float32 in (0, 1), for int64 `keys` and `places` that broadcast against each other."""
    mixed = keys + (places + 1) * _STRIDE
    for shift, factor in _ROUNDS:
        mixed = (mixed ^ _top(mixed, 64 - shift)) * factor
    return (_top(mixed, _BITS).to(torch.float32) + 0.5) * 2.0**-_BITS


def _top(values: Tensor, bits: int) -> Tensor:
    return (values >> 64 - bits) & (1 << bits) - 1
