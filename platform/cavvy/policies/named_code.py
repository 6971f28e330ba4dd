"""The code that a policy file names: found on this machine, and used only with permission."""

import os
import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from importlib import machinery, metadata
from pathlib import Path
from typing import Any

import gymnasium

from cavvy.contracts import Origin
from cavvy.contracts.tap import TAP
from cavvy.errors import InputError
from cavvy.references.objects import (
    LIVE,
    Imports,
    display_name,
    file_of,
    load_object,
    rebind,
    strings_in,
    with_file,
)
from cavvy.registry.catalog import Catalog

_WRITES_FILES = ("RecordVideo",)
_MODULE_ENDINGS = ("", *machinery.all_suffixes())
_REGISTRARS = ("ale_py", "minigrid")
"""Packages of Cavvy's own extras, whose import registers environments."""
_OWN_GAMES = re.compile(r"(mpe2|pettingzoo\.[a-z]+)\.[a-z][a-z0-9_]*_v\d+")


class NamedCode:
    """Each method returns its argument as it should be used here, or raises `InputError`."""

    def __init__(self, file: Path, plugins: Sequence[str], imports: Imports) -> None:
        self._file, self._given = file, list(plugins)
        # What the user names with --plugin runs anyway.
        own = [name for name in plugins if not name.startswith(LIVE)]
        self._imports = Imports([*imports.allowed, *own])

    def plugins(self, names: list[str], everything: Any) -> list[str]:
        """The user's plugins, and those of the file's that none of them stands in for."""
        objects = [load_object(name) for name in self._given if name.startswith(LIVE)]
        rebind(strings_in(everything), objects)
        given = set(map(display_name, self._given))
        return self._given + [
            self._permitted(name) for name in names if display_name(name) not in given
        ]

    def setting(self, value: Any) -> Any:
        """An agent's name or a setting."""
        if isinstance(value, dict):
            return {key: self.setting(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(self.setting, value))
        return self._permitted(value) if _could_be_code(value) else value

    def origin(self, origin: Origin, catalog: Catalog) -> Origin:
        return replace(
            origin,
            env=self._environment(origin.env, catalog),
            env_args=self._argument(origin.env_args),
            wrappers=self.wrappers(origin.wrappers),
        )

    def wrappers(self, stored: list[dict[str, Any]]) -> list[dict[str, Any]]:
        return [
            {
                "wrapper": self._wrapper(one["wrapper"]),
                "arguments": self._argument(one["arguments"]),
            }
            for one in stored
        ]

    def _environment(self, reference: str, catalog: Catalog) -> str:
        prefix, colon, name = reference.partition(":")
        if prefix == "pettingzoo":  # Whatever follows is imported, even a bare name.
            return reference if _OWN_GAMES.fullmatch(name) else f"{prefix}:{self._game(name)}"
        if prefix in catalog.names("connector"):
            return f"{prefix}:{self._permitted(name)}" if {*name} & {*":."} else reference
        if not colon or (prefix in _REGISTRARS and re.fullmatch(r"[\w/-]+-v\d+", name)):
            return reference
        return self._permitted(reference)

    def _game(self, name: str) -> str:
        """A module or file stands for its `parallel_env`."""
        if ":" in name:
            return self._permitted(name)
        return self._permitted(f"{name}:parallel_env").removesuffix(":parallel_env")

    def _wrapper(self, reference: str) -> str:
        if reference == TAP:
            return reference
        module, _, name = reference.rpartition(":" if ":" in reference else ".")
        package = module.partition(".")[0]
        if not module or re.fullmatch(r"gymnasium\.wrappers(\.[a-z_]+)?", module):
            is_harmless = name in gymnasium.wrappers.__all__ and name not in _WRITES_FILES
            return name if is_harmless else self._permitted(f"gymnasium.wrappers:{name}")
        installed = {p.module.partition(".")[0] for p in metadata.entry_points(group="cavvy")}
        if package in installed and name.isidentifier() and not file_of(reference):
            found = load_object(f"{module}:{name}")
            is_wrapper = isinstance(found, type) and issubclass(found, gymnasium.Wrapper)
            if is_wrapper and found.__module__.partition(".")[0] == package:
                return reference
        return self._permitted(f"{module}:{name}")

    def _argument(self, value: Any, is_object: bool = False) -> Any:
        if isinstance(value, dict):
            return {k: self._argument(item, k == f"{LIVE}object") for k, item in value.items()}
        if isinstance(value, list):
            return list(map(self._argument, value))
        return self._permitted(value) if is_object or _could_be_code(value) else value

    def _permitted(self, reference: str) -> str:
        if reference.startswith(LIVE):  # Only an object that this process already has.
            return reference
        if (path := file_of(reference)) is not None:
            reference = with_file(reference, self._nearest(path))
        try:
            self._imports.require(reference, str(self._file))
        except InputError as error:
            raise InputError(str(error), "allow_import") from None
        return reference

    def _nearest(self, path: Path) -> Path:
        """The user's file of that name, or else the original, or else one beside the policy."""
        given = [file for name in self._imports.allowed if (file := file_of(name))]
        namesakes = [file for file in given if file.name == path.name]
        if namesakes and path not in namesakes:
            return namesakes[0]
        return path if namesakes or path.exists() else (self._file.parent / path.name).resolve()


def _could_be_code(value: Any) -> bool:
    """Text such as `{'a': 1}` or `12:30` is not, unless a file here has been named to match."""
    source, _, name = value.rpartition(":") if isinstance(value, str) else ("", "", "")
    if not source or not name:
        return False
    module = source.partition(".")[0]
    if module.isidentifier() or file_of(source):
        return True
    folders = [Path.cwd(), *map(Path, sys.path)]
    return any(os.path.exists(f"{at}/{module}{end}") for at in folders for end in _MODULE_ENDINGS)  # noqa: PTH110
