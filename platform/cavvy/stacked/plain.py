"""Plain Python data as state: a row of bytes for each member, which never runs code when read.

Plain data is None, numbers, text, bytes, arrays and tensors, and tuples, lists, sets, deques and
dicts of those. A row is JSON, so the zeros that pad it to a common length are never part of it.
"""

import base64
import collections
import json
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

_SEQUENCES: dict[str, type] = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}
_MAPPINGS: dict[str, Callable[[], Any]] = {
    "dict": dict,
    "defaultdict": dict,
    "OrderedDict": collections.OrderedDict,
    "Counter": collections.Counter,
}


def is_plain(value: Any) -> bool:
    """Whether `pack` can store a value."""
    try:
        _encode(value)
    except (TypeError, RecursionError):
        return False
    return True


def pack(values: Sequence[Any]) -> Tensor:
    """One value for each member, as uint8 `[member, bytes]`. Raises TypeError if not plain."""
    texts = [json.dumps(_encode(value), separators=(",", ":")).encode() for value in values]
    rows = np.zeros((len(texts), max(map(len, texts))), np.uint8)
    for row, text in zip(rows, texts, strict=True):
        row[: len(text)] = np.frombuffer(text, np.uint8)
    return torch.from_numpy(rows)


def unpack(rows: Tensor, *, like: Sequence[Any] | None = None) -> list[Any]:
    """The inverse of `pack`. A row of zeros is None.

    A defaultdict's factory is code, so it is not stored. It is taken from the defaultdict in the
    same place in `like`, and without one the result is an ordinary dict.
    """
    texts = [row.tobytes().rstrip(b"\0") or b"null" for row in rows.cpu().numpy()]
    models = like or [None] * len(texts)
    return [_decode(json.loads(text), model) for text, model in zip(texts, models, strict=True)]


def _encode(value: Any) -> Any:
    kind = type(value).__name__
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufcSU":
        tag = "array" if isinstance(value, np.ndarray) else "scalar"
        return [tag, value.dtype.str, value.shape, base64.b64encode(value.tobytes()).decode()]
    if value is None or isinstance(value, float) or type(value) in (bool, int, str):
        return value
    if isinstance(value, Tensor):
        return ["tensor", _encode(value.detach().cpu().numpy())]
    if type(value) is bytes:
        return ["bytes", base64.b64encode(value).decode()]
    if type(value) is collections.deque:
        return ["deque", [_encode(item) for item in value], value.maxlen]
    if type(value) in _SEQUENCES.values():
        items = [_encode(item) for item in value]
        # A set's order changes from one process to the next, and equal state must be equal bytes.
        return [kind, sorted(items, key=repr) if isinstance(value, set | frozenset) else items]
    if isinstance(value, dict) and kind in _MAPPINGS:
        return [kind, [[_encode(key), _encode(item)] for key, item in value.items()]]
    raise TypeError(f"a {kind} is not plain data")


def _decode(stored: Any, like: Any = None) -> Any:
    match stored:
        case ["array" | "scalar" as tag, dtype, shape, text]:
            array = np.frombuffer(base64.b64decode(text), dtype).reshape(shape).copy()
            return array if tag == "array" else array[()]
        case ["tensor", array]:
            return torch.from_numpy(_decode(array))
        case ["bytes", text]:
            return base64.b64decode(text)
        case ["deque", items, longest]:
            return collections.deque(map(_decode, items), longest)
        case [kind, items] if kind in _SEQUENCES:
            models = like if isinstance(like, list | tuple) and len(like) == len(items) else None
            return _SEQUENCES[kind](map(_decode, items, models or [None] * len(items)))
        case [kind, pairs] if kind in _MAPPINGS:
            return _decode_mapping(_MAPPINGS[kind](), pairs, like)
        case list() | dict():
            raise ValueError("the saved state holds something other than plain data")
    return stored


def _decode_mapping(mapping: Any, pairs: list[Any], like: Any) -> Any:
    blank = None
    if isinstance(like, collections.defaultdict) and like.default_factory:
        mapping, blank = collections.defaultdict(like.default_factory), like.default_factory()
    models = like if isinstance(like, dict) else {}
    for stored_key, stored in pairs:
        key = _decode(stored_key)
        mapping[key] = _decode(stored, models.get(key, blank))
    return mapping
