"""Random numbers as a function of a key and a place, which any device works out by itself."""

from typing import Any

# SplitMix64's constants (Steele et al., 2014), as signed integers.
_STRIDE = 0x9E3779B97F4A7C15 - 2**64
_ROUNDS = (30, 0xBF58476D1CE4E5B9 - 2**64), (27, 0x94D049BB133111EB - 2**64)
_BITS = 24


def uniform_at(keys: Any, places: Any) -> Any:
    """Numbers in [0, 1) that float32 holds exactly, for int64 tensors or arrays that broadcast."""
    mixed = keys + (places + 1) * _STRIDE
    for shift, factor in _ROUNDS:
        mixed = (mixed ^ _top(mixed, 64 - shift)) * factor
    return _top(mixed, _BITS) * 2.0**-_BITS


def _top(values: Any, bits: int) -> Any:
    return (values >> 64 - bits) & (1 << bits) - 1
