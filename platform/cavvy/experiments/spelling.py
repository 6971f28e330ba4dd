"""An experiment as somebody wrote it, in Cavvy's own spelling. Error keys are paths in it."""

import contextlib
import functools
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from cavvy.errors import InputError
from cavvy.inputs import folded, read_value, spelled, with_keys_spelled
from cavvy.inputs.names import composed
from cavvy.references.objects import strings_in
from cavvy.references.parsing import Reference
from cavvy.registry.catalog import Catalog
from cavvy.specs.paths import LABELS, anchored
from cavvy.specs.spelling import respelled_options

MOST_STAGES = 256
_OUR_KEYS = ("settings", "search", "resources", "slurm", "matrix")
_THEIR_KEYS = ("env_args", "eval_env_args", "references")


class SpelledExperiment:
    """`defaults` has the top-level keys, and `overrides` maps `STAGE.KEY` to a value."""

    def __init__(self, data: Mapping[str, Any], overrides: Mapping[str, Any], folder: Path) -> None:
        self._folder, self._catalog = folder, functools.cache(_catalog)
        top = _keys(_accents(dict(data), folder), "")
        stages = top.pop("stages", None)
        stages = stages if isinstance(stages, dict) else {}
        if len(stages) > MOST_STAGES:
            message = f"There are {len(stages):,} stages, and {MOST_STAGES} is the most."
            raise InputError(message, "stages")
        self._names = list(stages := _keys(stages, "stages", composed))
        self.defaults = self._options(top, "", ())
        plugins = self._plugins(top, ())
        self.stages = {
            name: self._options(own, f"stages.{name}", plugins) for name, own in stages.items()
        }
        self.overrides = {}
        try:
            for path, value in with_keys_spelled(overrides, self._override).items():
                key = path.partition(".")[2]
                [self.overrides[path]] = self._options({key: value}, "", plugins).values()
        except InputError as error:
            raise InputError(str(error)) from None

    def _override(self, path: str) -> str:
        stage, dot, key = composed(path).partition(".")
        return spelled(stage, self._names) + dot + _option(key)

    def _plugins(self, options: dict[str, Any], above: tuple[str, ...]) -> tuple[str, ...]:
        own = strings_in(anchored({"plugins": options.get("plugins")}, self._folder))
        return tuple(dict.fromkeys([*above, *own]))

    def _options(self, given: Any, path: str, plugins: tuple[str, ...]) -> Any:
        """Whatever has the wrong shape stays, for the checks that follow to explain."""
        if not isinstance(given, dict):
            return given
        own = _keys(given, path, _option)
        plugins = self._plugins(own, plugins)
        for key, value in respelled_options(own, self._catalog(plugins)).items():
            own[key] = self._value(key, value, f"{path}.{key}".lstrip("."), plugins)
        return own

    def _value(self, key: str, value: Any, path: str, plugins: tuple[str, ...]) -> Any:
        head, _, rest = key.partition(".")
        if key in _OUR_KEYS and isinstance(value, dict):
            return {
                name: self._value(f"{key}.{name}", own, f"{path}.{name}", plugins)
                for name, own in _keys(value, path).items()
            }
        if head == "matrix" and rest:
            return self._axis(rest, value, path, plugins)
        if head in (*LABELS, *_THEIR_KEYS, "to", "slurm"):
            return value
        if isinstance(value, list):
            return [self._value(key, item, path, plugins) for item in value]
        if not isinstance(value, str):
            return value
        if head == "resources" and value.strip().isdecimal():
            return read_value(value)
        if (found := Reference.parse(value)).prefix == "stage":
            return f"stage:{spelled(found.name, self._names)}{found.selector}"
        return spelled(value, self._catalog(plugins).names("job")) if key == "job" else value

    def _axis(self, axis: str, given: Any, path: str, plugins: tuple[str, ...]) -> Any:
        def spell(value: Any) -> Any:
            return respelled_options({axis: value}, self._catalog(plugins))[axis]

        if not isinstance(given, dict):
            return spell(given)
        return {
            name: self._options(own, f"{path}.{name}", plugins)
            for name, own in _keys(given, path, spell).items()
        }


def _catalog(plugins: tuple[str, ...]) -> Catalog:
    with contextlib.suppress(InputError):  # The stage's own check reports it, with its line.
        return Catalog(plugins)
    return Catalog()


def _option(key: str) -> str:
    """The names of an environment's arguments are not Cavvy's to spell."""
    head, dot, rest = key.partition(".")
    return folded(head) + dot + (rest if folded(head) in _THEIR_KEYS else folded(rest))


def _keys(given: dict[str, Any], path: str, spell: Callable[[str], str] = folded) -> dict[str, Any]:
    try:
        return with_keys_spelled(given, spell)
    except InputError as error:
        raise InputError(str(error), f"{path}.{error.key}".lstrip(".")) from None


def _accents(value: Any, folder: Path) -> Any:
    """Composed, except in the path of a file that exists."""
    if isinstance(value, dict):
        return {key: _accents(item, folder) for key, item in value.items()}
    if isinstance(value, list):
        return [_accents(item, folder) for item in value]
    if not isinstance(value, str) or value.isascii():
        return value
    parts = re.split("([:@])", value)
    return "".join(own if os.path.lexists(folder / own) else composed(own) for own in parts)
