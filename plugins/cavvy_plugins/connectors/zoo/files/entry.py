"""One entry of a Zoo file while it is translated. Every key must be taken, or it is refused."""

import re
from dataclasses import dataclass, field
from typing import Any

from cavvy import InputError
from cavvy.errors import suggest
from cavvy.inputs import read_value, with_keys_spelled
from cavvy_plugins.connectors.zoo.files.expressions import Name, evaluate


@dataclass
class Translation:
    """What an entry has become so far."""

    settings: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    refusals: list[str] = field(default_factory=list)


def as_meant(entry: dict[Any, Any]) -> dict[str, Any]:
    """With its keys in lower case, and without the quotes around numbers and truth values."""
    return {key: _unquoted(value) for key, value in with_keys_spelled(entry).items()}


def _unquoted(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_unquoted, value))
    is_word = isinstance(value, str) and re.fullmatch(r"\s*[\w.+-]+\s*", value)
    return read if is_word and isinstance(read := read_value(value), int | float) else value


class Keys:
    """An entry, or a mapping inside one such as `policy_kwargs`."""

    def __init__(self, given: dict[Any, Any], result: Translation, prefix: str = "") -> None:
        self.result = result
        self._left = as_meant(given)
        self._prefix = prefix
        self._known: list[str] = []
        self._inner: list[Keys] = []

    def peek(self, key: str) -> Any:
        return self._left.get(key)

    def take(self, key: str, default: Any = None) -> Any:
        self._known.append(key)
        value = self._left.pop(key, None)
        return default if value is None else value

    def flag(self, key: str, default: bool) -> bool:
        value = self.take(key, default)
        if value not in (True, False):
            self.refuse(key, f"should be true or false, not {value!r}")
        return bool(value)

    def number(self, key: str, default: float) -> Any:
        value = self.take(key, default)
        if isinstance(value, int | float):
            return value
        self.refuse(key, f"should be a number, not {value!r}")
        return default

    def name(self, key: str, default: str) -> str:
        """The class that a key names, without its module."""
        value = self.take(key, default)
        return (value if isinstance(value, Name) else Name(str(value))).last

    def inner(self, key: str) -> "Keys":
        """A mapping, which the Zoo also accepts as a Python expression in a string."""
        value = self.take(key, {})
        try:
            value = evaluate(value) if isinstance(value, str) else value
            if not isinstance(value, dict):
                raise InputError(f"should be a mapping, not {value!r}")
            value = as_meant(value)
        except InputError as error:
            self.refuse(key, str(error))
            value = {}
        self._inner.append(Keys(value, self.result, f"{self._prefix}{key}."))
        return self._inner[-1]

    def copy(self, *keys: str) -> None:
        """Take settings that have the same name, meaning and default here."""
        for key in keys:
            value = self.take(key)
            if isinstance(value, int | float | str):
                self.result.settings[key] = value
            elif value is not None:
                self.refuse(key, f"should be a single value, not {value!r}")

    def fixed(self, **ours: Any) -> None:
        """Take keys that can have only one value here."""
        for key, only in ours.items():
            value = self.take(key, only)
            if (tuple(value) if isinstance(value, list) else value) != only:
                self.refuse(key, f"only {only!r} is possible here, not {value!r}")

    def idle(self, key: str, reason: str) -> None:
        """Take a key that cannot change what is learned."""
        if self.take(key):
            self.result.notes.append(f"{self._prefix}{key} is not needed: {reason}.")

    def refuse(self, key: str, reason: str) -> None:
        self._left.pop(key, None)
        self.result.refusals.append(f"{self._prefix}{key}: {reason.rstrip('.')}")

    def close(self) -> None:
        """Refuse every key that nothing took."""
        for key in list(self._left):
            self.refuse(key, f"nothing here corresponds to it.{suggest(str(key), self._known)}")
        for inner in self._inner:
            inner.close()
