"""Keyword arguments as JSON, without turning a tuple or an array into a list on the way."""

from pathlib import PurePath
from typing import Any

from pydantic_core import to_jsonable_python

from cavvy.references.copies import data_file
from cavvy.references.objects import LIVE, load_object, name_object

_TUPLE, _ARRAY, _ITEMS, _OBJECT = (f"{LIVE}{tag}" for tag in ("tuple", "array", "items", "object"))


def encode_arguments(value: Any) -> Any:
    if type(value).__module__ == "numpy" and hasattr(value, "dtype"):
        return {_ARRAY: [value.tolist(), value.dtype.str]} if value.ndim else value.item()
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, PurePath):
        return str(value)
    if isinstance(value, list):
        return [encode_arguments(item) for item in value]
    if type(value) is tuple:
        return {_TUPLE: encode_arguments(list(value))}
    if isinstance(value, dict):
        if all(isinstance(key, str) for key in value):
            return {key: encode_arguments(item) for key, item in value.items()}
        return {_ITEMS: encode_arguments([list(pair) for pair in value.items()])}
    return {_OBJECT: name_object(value)}


def decode_arguments(value: Any) -> Any:
    if isinstance(value, list):
        return [decode_arguments(item) for item in value]
    if not isinstance(value, dict):
        return data_file(value) if isinstance(value, str) else value
    if _ARRAY in value:
        import numpy as np

        return np.array(*value[_ARRAY])
    if _TUPLE in value:
        return tuple(decode_arguments(value[_TUPLE]))
    if _ITEMS in value:
        return dict(decode_arguments(value[_ITEMS]))
    if _OBJECT in value:
        return load_object(value[_OBJECT])
    return {key: decode_arguments(item) for key, item in value.items()}


def as_json(value: Any) -> Any:
    """What JSON can say of any value. Arrays become lists, and other objects their type's name."""

    def fallback(item: Any) -> Any:
        return item.tolist() if hasattr(item, "tolist") else f"<{type(item).__name__}>"

    try:
        return to_jsonable_python(value, bytes_mode="hex", fallback=fallback)
    except (ValueError, TypeError):
        if isinstance(value, dict) and not any(item is value for item in value.values()):
            return {str(key): as_json(item) for key, item in value.items()}
        return f"<{type(value).__name__}>"
