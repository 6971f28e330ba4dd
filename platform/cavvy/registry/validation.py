"""Between what people write and pydantic: values on the way in, and errors on the way out."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic_core import ErrorDetails

from cavvy.inputs import read_value, spelled, with_keys_spelled


def as_meant(model: type[BaseModel], given: Mapping[str, Any]) -> dict[str, Any]:
    """With keys and choices in the model's letter case, and a count such as "1e6" as a number."""
    fields = model.model_fields
    meant = with_keys_spelled(given, lambda key: spelled(key, fields))
    for key, value in meant.items():
        if key in fields and isinstance(value, str):
            takes = _taken_by(fields[key].annotation)
            meant[key] = spelled(value, [word for word in takes if isinstance(word, str)])
            if int in takes and str not in takes and value.strip()[:1].isdecimal():
                meant[key] = count if type(count := read_value(value)) is int else value
    return meant


def _taken_by(annotation: Any) -> list[Any]:
    """The types and the literal values in an annotation."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return list(arguments)
    inner = arguments[:1] if origin is Annotated else arguments
    return [found for own in inner for found in _taken_by(own)] or [annotation]


def explain(problem: ErrorDetails, key: str) -> str:
    """What is wrong with the value of `key`."""
    if problem["type"] == "missing":
        return f"'{key}' is needed."
    message = problem["msg"].removeprefix("Value error, ").rstrip(".")
    if not problem["loc"]:
        return f"{message}."
    if message.startswith("Input should"):
        wanted = message.removeprefix("Input ").replace("a valid tuple", "a list")
        return f"'{key}' {wanted.partition(', unable')[0]}, not {problem['input']!r}."
    return f"'{key}': {message}."
