"""Copies of a user's files that have travelled here, which stand in for the paths they had."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from cavvy.files import write_whole

_COPY = re.compile(r".*/carried/[0-9a-f]{16}(/.+)")
_ROOT = "_CAVVY_CARRIED"  # In the environment, so that child processes find the copies too.


def located(path: Path) -> Path:
    """Where to read a file or folder: its copy, if one was carried here."""
    if (root := os.environ.get(_ROOT)) and path.is_absolute():
        copy = Path(root, *path.parts[1:])
        if os.path.exists(copy):  # noqa: PTH110
            return copy
    return path


def data_file(text: str, may_be_folder: bool = False) -> str:
    """The copy of a data file that some text names, or else the text.

    A stored spec may name another machine's copy. A folder above some copies is not itself one, so
    it stands in only where `may_be_folder` says so, or the real one is missing.
    """
    if not text.startswith("/") or text.endswith(".py"):
        return text
    path = elsewhere[1] if (elsewhere := _COPY.fullmatch(text)) else text
    copy = located(Path(path))
    is_copy = copy != Path(path) and (may_be_folder or copy.is_file() or not os.path.exists(path))  # noqa: PTH110
    return str(copy) if is_copy else text


def original(path: Path) -> Path:
    """The path that a copy stands in for."""
    root = os.environ.get(_ROOT)
    return "/" / path.relative_to(root) if root and path.is_relative_to(root) else path


def copies() -> list[Path]:
    root = os.environ.get(_ROOT)
    found = Path(root).rglob("*") if root else ()
    return [file for file in found if file.is_file() and file.suffix not in (".pyc", ".partial")]


def unpack(files: Mapping[str, bytes], root: Path) -> None:
    """Lay files out under `root` as they lay at home, and use them from now on."""
    for path, data in files.items():
        copy = Path(root, *Path(os.path.normpath(f"/{path}")).parts[1:])
        if not copy.is_file() or copy.read_bytes() != data:
            copy.parent.mkdir(parents=True, exist_ok=True)
            write_whole(copy, data)
    os.environ[_ROOT] = str(root)
