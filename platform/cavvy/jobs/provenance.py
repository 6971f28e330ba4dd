"""What it takes to reproduce a run: versions, the commit, and local files."""

import hashlib
import platform
import subprocess
from importlib import metadata
from pathlib import Path
from typing import Any

from cavvy.registry.carried import located, original
from cavvy.registry.catalog import Catalog
from cavvy.registry.objects import file_of, search_in, searched_folders, strings_in
from cavvy.store.artifacts import Artifact

_LIBRARIES = ("cavvy", "torch", "numpy", "numba", "gymnasium")


def record(catalog: Catalog, references: Any) -> dict[str, Any]:
    versions = {name: metadata.version(name) for name in _LIBRARIES}
    versions |= {e.package: e.version for e in catalog.entries.values() if e.version}
    named = [file_of(text) for text in strings_in(references)]
    files = {file for file in named if file and located(file).is_file()}
    return {
        "versions": {"python": platform.python_version()} | versions,
        "git_commit": _commit(),
        "directory": str(Path.cwd()),
        "import_from": [str(original(folder)) for folder in searched_folders()],
        "files": {str(file): _digest(file) for file in sorted(files)},
    }


def keep_files(provenance: dict[str, Any], folder: Artifact) -> None:
    """Copy the local files into the run's folder, for people to read. Cavvy never runs a copy."""
    for path, digest in provenance["files"].items():
        copy = folder / "files" / f"{digest[:12]}-{Path(path).name}"
        copy.write(located(Path(path)).read_bytes())


def revisit(provenance: dict[str, Any]) -> list[str]:
    """Make the run's own modules importable again, and describe the files that have changed."""
    for folder in (provenance["directory"], *provenance["import_from"]):
        search_in(Path(folder))
    return [
        f"{path} has changed since the run was made."
        for path, digest in provenance["files"].items()
        if located(Path(path)).is_file() and _digest(Path(path)) != digest
    ]


def _digest(file: Path) -> str:
    return hashlib.sha256(located(file).read_bytes()).hexdigest()


def _commit() -> str | None:
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        return (
            subprocess.run(command, capture_output=True, text=True, timeout=5).stdout.strip()
            or None
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
