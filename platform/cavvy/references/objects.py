"""Text that names a Python object, so that a spec can be stored and sent to another process.

`package.module:Name` and `folder/file.py:Name` work in any process. An object that cannot be
imported, such as a class in a notebook, gets a `python:` name that only its own process knows.
"""

import functools
import hashlib
import importlib
import os
import pkgutil
import re
import secrets
import shlex
import sys
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from cavvy.errors import InputError, suggest
from cavvy.inputs import user_path
from cavvy.references.copies import located, original

LIVE = "python:"
_FILE = re.compile(r"\A(?!\w+:)(.+\.py)(:[^/]+)?\Z")
_FILE_MODULE = "_cavvy_file_"
_live: dict[str, Any] = {}
_NAMES_CODE = "pettingzoo:"
"""The prefix of references in which a module or a file follows."""
_folders: list[Path] = []
_files: dict[Path, tuple[bytes, ModuleType]] = {}


def name_object(value: Any) -> str:
    """The reference for an object. A reference stays as it is, but with an absolute path."""
    if isinstance(value, Path):
        value = str(value)
    if isinstance(value, str) and value.startswith(_NAMES_CODE):
        return _NAMES_CODE + name_object(value.removeprefix(_NAMES_CODE))
    if isinstance(value, str):
        path = file_of(value)
        return value if path is None else with_file(value, path)
    module = sys.modules.get(getattr(value, "__module__", None) or "__main__")
    name = getattr(value, "__qualname__", None) or type(value).__qualname__
    if module and module.__name__ != "__main__" and _find(module, name) is value:
        is_file = module.__name__.startswith(_FILE_MODULE)
        return f"{original(Path(str(module.__file__))) if is_file else module.__name__}:{name}"
    for reference, known in _live.items():
        if known is value:
            return reference
    reference = f"{LIVE}{_short_name(value)}#{secrets.token_hex(4)}"
    _live[reference] = value
    return reference


def display_name(reference: str) -> str:
    """A reference as it should appear in a table."""
    if reference.startswith(_NAMES_CODE):
        return _NAMES_CODE + display_name(reference.removeprefix(_NAMES_CODE))
    if reference.startswith(LIVE):
        return reference.removeprefix(LIVE).partition("#")[0]
    return Path(reference).name if file_of(reference) else reference


def load_object(reference: str) -> Any:
    """The object that a reference names."""
    if reference.startswith(LIVE):
        if reference not in _live:
            raise InputError(
                f"'{display_name(reference)}' was defined in a script or notebook, so Cavvy cannot "
                "import it. Pass it again from Python: an environment as env=..., and anything "
                "else in plugins=[...]."
            )
        return _live[reference]
    source, _, name = reference.rpartition(":")
    if not source or not name:
        raise InputError(f"'{reference}' should look like file.py:Name or package.module:Name.")
    module = load_module(source)
    found = _find(module, name)
    if found is None:
        public = [key for key in vars(module) if not key.startswith("_")]
        raise InputError(f"{source} has no '{name}'.{suggest(name, public)}")
    return found


def load_module(source: str) -> ModuleType:
    """A module by name, from the working folder too, or a file, run again only if it changed."""
    try:
        path = file_of(source)
        if path is not None:
            return _load_file(path)
        search_in(Path.cwd())
        return importlib.import_module(source)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"Could not import {source}: {type(error).__name__}: {error}") from error


def unload(files: Collection[str]) -> None:
    """Forget the modules of these files, so that the next use runs them again."""
    names = {os.path.basename(file) for file in files}  # noqa: PTH119
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if name == "__main__" or not isinstance(file, str):
            continue
        # Resolving the paths of thousands of modules would take a second.
        may_be = os.path.basename(file) in names or os.path.islink(file)  # noqa: PTH114, PTH119
        if may_be and os.path.realpath(file) in files:
            del sys.modules[name]
            package, _, last = name.rpartition(".")
            getattr(sys.modules.get(package), "__dict__", {}).pop(last, None)
    for path in [path for path in _files if os.path.realpath(located(path)) in files]:
        del _files[path]
    importlib.invalidate_caches()


def search_in(folder: Path) -> None:
    """Let imports fall back on a folder."""
    folder = located(folder)
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
        _folders.append(folder)


def searched_folders() -> list[Path]:
    """The folders that `search_in` has added."""
    return list(_folders)


def file_of(reference: str) -> Path | None:
    """The file in `file.py` or `file.py:Name`."""
    found = _FILE.fullmatch(reference)
    return Path(os.path.realpath(user_path(found[1]))) if found else None


def with_file(reference: str, path: Path) -> str:
    """The reference, with another path for its file."""
    return _FILE.sub(lambda found: f"{path}{found[2] or ''}", reference)


def strings_in(data: Any) -> list[str]:
    """Every string among the values of nested plain data, without a prefix that hides a file."""
    if isinstance(data, dict):
        data = list(data.values())
    if isinstance(data, list | tuple):
        return [text for item in data for text in strings_in(item)]
    return [data.removeprefix(_NAMES_CODE)] if isinstance(data, str) else []


def rebind(references: Iterable[str], values: Iterable[Any]) -> None:
    """Let objects stand in for the stored `python:` references that have their names."""
    by_name = {_short_name(value): value for value in values}
    for reference in references:
        if reference.startswith(LIVE) and display_name(reference) in by_name:
            _live[reference] = by_name[display_name(reference)]


@dataclass(frozen=True)
class Imports:
    """The modules and files that the user lets a data file name. `*` stands for any."""

    allowed: Sequence[str] = ()

    def require(self, reference: str, where: str) -> None:
        """Refuse `module.Name`, `module:Name` or `file.py:Name`, unless its source is allowed."""
        file = file_of(reference)
        dotted = reference.replace(":", ".") + "."
        for name in self.allowed:
            if name == "*" or (file_of(name) == file if file else dotted.startswith(f"{name}.")):
                return
        separator = ":" if ":" in reference else "."
        source = str(file or reference.rpartition(separator)[0] or reference)
        raise InputError(
            f"{where} names '{reference}', and importing that would run its code. If you trust "
            f"it, add: --allow-import {shlex.quote(source)}"
        )


@dataclass(frozen=True)
class ImportContext:
    """What a worker needs before it can load the objects that some plain data names."""

    path: list[str]
    files: list[Path]
    live: bytes

    @classmethod
    def pack(cls, data: Any) -> "ImportContext":
        wanted = {text: _live[text] for text in strings_in(data) if text in _live}
        try:
            live = cloudpickle.dumps(wanted)
        except Exception as error:
            names = ", ".join(map(display_name, wanted))
            raise InputError(
                f"Could not send {names} to a worker process: {error}. Use workers=1 to train in "
                "this process."
            ) from error
        files = [path for path, (_, module) in _files.items() if module.__name__.encode() in live]
        return cls(list(sys.path), files, live)

    def unpack(self) -> None:
        sys.path[:] = self.path
        for path in self.files:
            _load_file(path)
        _live.update(cloudpickle.loads(self.live))


def _load_file(path: Path) -> ModuleType:
    if not located(path).is_file():
        siblings = [file.name for file in path.parent.glob("*.py")]
        raise InputError(f"There is no file {path}.{suggest(path.name, siblings)}")
    source = located(path).read_bytes()
    search_first(path.parent)
    if path not in _files or _files[path][0] != source:
        name = _FILE_MODULE + hashlib.sha256(bytes(path)).hexdigest()[:12]
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(located(path))
        exec(compile(source, located(path), "exec"), vars(module))
        _files[path] = (source, module)
    return _files[path][1]


def search_first(folder: Path) -> None:
    """Let a file import its own neighbours, though another project's have the same names."""
    search_in(folder)
    folder = located(folder)
    added = [place for place, own in enumerate(sys.path) if Path(own) in _folders]
    if folder not in _folders or sys.path[added[0]] == str(folder):
        return
    sys.path.remove(str(folder))
    sys.path.insert(added[0], str(folder))
    neighbours = {module.name for module in pkgutil.iter_modules([str(folder)])}
    hidden = {name for name in neighbours if _home(name) in {*_folders} - {folder}}
    for name in [name for name in sys.modules if name.partition(".")[0] in hidden]:
        del sys.modules[name]


def _home(name: str) -> Path | None:
    """The folder from which a module at the top level was imported."""
    file = getattr(sys.modules.get(name), "__file__", None)
    return Path(file).parents[Path(file).stem == "__init__"] if file else None


def _find(module: Any, name: str) -> Any:
    return functools.reduce(lambda owner, part: getattr(owner, part, None), name.split("."), module)


def _short_name(value: Any) -> str:
    return str(getattr(value, "__name__", None) or type(value).__name__)
