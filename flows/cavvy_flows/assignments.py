"""`KEY=VALUE` on the command line."""

from collections.abc import Iterable
from typing import Any

from cavvy import InputError
from cavvy.inputs import read_value


def read_assignments(flag: str, texts: Iterable[str]) -> dict[str, Any]:
    """The values of a repeated flag by key. Keys keep their dots, and values are read as YAML."""
    values: dict[str, Any] = {}
    for text in texts:
        key, equals, value = (part.strip() for part in text.partition("="))
        if not (key and equals and value):
            raise InputError(f"{flag} takes KEY=VALUE, but got '{text}'.")
        if key in values:
            raise InputError(f"{flag} gives '{key}' twice.")
        values[key] = read_value(value)
    return values
