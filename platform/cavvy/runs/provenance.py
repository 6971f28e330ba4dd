"""What it takes to reproduce a run: versions, the commit, and local files."""

import functools
import hashlib
import platform
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

from cavvy.references.copies import located, original
from cavvy.references.objects import (
    LIVE,
    file_of,
    load_object,
    name_object,
    rebind,
    search_in,
    searched_folders,
    strings_in,
)
from cavvy.references.parsing import STORED, Reference
from cavvy.registry.catalog import Catalog
from cavvy.registry.user_code import OBJECT, named_files, user_files
from cavvy.store.artifacts import Artifact
from cavvy.store.models import Run

_LIBRARIES = ("cavvy", "torch", "numpy", "numba", "gymnasium")
_NO_CODE = ("name", "tags", "labels")
_version = functools.cache(metadata.version)


def record(catalog: Catalog, data: Any) -> dict[str, Any]:
    """`data` is plain data that has every reference which the run loads."""
    versions = {name: _version(name) for name in _LIBRARIES}
    versions |= {e.package: e.version for e in catalog.entries.values() if e.version}
    found = references(catalog, data)
    return {
        "versions": {"python": platform.python_version()} | versions,
        "git_commit": _commit(),
        "directory": str(Path.cwd()),
        "import_from": [str(original(folder)) for folder in searched_folders()],
        "references": [text for text in found if named_files([text])],
        "files": digests(user_files(found)),
    }


def references(catalog: Catalog, data: Any) -> list[str]:
    """The text in plain data that may name the user's code."""
    return sorted(set(_references(data, "", {*catalog.names("connector"), *STORED, "npz"})))


def digests(files: Iterable[str | Path]) -> dict[str, str]:
    """Of those that exist."""
    copies = {str(file): located(Path(file)) for file in files}
    return {
        path: hashlib.sha256(copy.read_bytes()).hexdigest()
        for path, copy in sorted(copies.items())
        if copy.is_file()
    }


def keep_files(provenance: dict[str, Any], folder: Artifact) -> None:
    """Copy the local files into the run's folder, for people to read. Cavvy never runs a copy."""
    for path, digest in provenance["files"].items():
        copy = folder / "files" / f"{digest[:12]}-{Path(path).name}"
        copy.write(located(Path(path)).read_bytes())


def revisit(provenance: dict[str, Any]) -> None:
    """Make the run's own modules importable again."""
    for folder in (*provenance["import_from"], provenance["directory"]):
        search_in(Path(folder))


def take_again(run: Run, given: Sequence[str]) -> list[str]:
    """Let objects from this process stand in for the run's, and return all of its plugins."""
    stored = strings_in([run.spec, run.layout, [member.settings for member in run.members]])
    rebind(stored, [load_object(reference) for reference in given if reference.startswith(LIVE)])
    own: list[str] = run.spec["plugins"]
    objects: list[Any] = [load_object(name) for name in own if name.startswith(LIVE)]
    return own + [
        name
        for name in given
        if name not in own and not (name.startswith(LIVE) and load_object(name) in objects)
    ]


def edited(provenance: dict[str, Any]) -> list[str]:
    """The run's files that are still there, with other contents."""
    then = provenance.get("files", {})
    return [path for path, digest in digests(then).items() if digest != then[path]]


def _references(data: Any, key: str, prefixes: set[str]) -> Iterator[str]:
    if isinstance(data, dict):
        for inner, value in data.items():
            yield from () if inner in _NO_CODE else _references(value, inner, prefixes)
    elif isinstance(data, list | tuple):
        for value in data:
            yield from _references(value, key, prefixes)
    elif isinstance(data, str):
        found = Reference.parse(data)
        prefix, rest = found.prefix, found.name
        if prefix in ("gymnasium", "vector", "pettingzoo"):
            yield from _references(rest, "plugins" if prefix == "pettingzoo" else key, prefixes)
        elif data.startswith(LIVE) or file_of(data) or key in ("plugins", "wrapper", "callback"):
            yield data
        elif prefix not in prefixes:
            yield from [data] if OBJECT.fullmatch(data) else []
            yield from _entry_point(rest) if key in ("env", "eval_env") else ()


def _entry_point(env: str) -> list[str]:
    spec = getattr(sys.modules.get("gymnasium"), "registry", {}).get(env)
    return [name_object(spec.entry_point)] if spec and spec.entry_point else []


def _commit() -> str | None:
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        return (
            subprocess.run(command, capture_output=True, text=True, timeout=5).stdout.strip()
            or None
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
