"""The user's own files behind some references, with the modules that those import."""

import ast
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from cavvy.references.objects import file_of


def local_files(texts: Iterable[str], folder: Path) -> set[Path]:
    """`folder` is where the user's own modules are."""
    files = [file for text in texts for file in _files_named(text, folder)]
    found: set[Path] = set()
    while files:
        if (file := files.pop()) not in found:
            found.add(file)
            files += [own for name in _imports(file) for own in _module_files(name, file.parent)]
            if file.is_relative_to(folder) and file.parent != folder:
                files += [own for name in _imports(file) for own in _module_files(name, folder)]
    return found


def _files_named(text: str, folder: Path) -> list[Path]:
    file = file_of(text) or Path(text)
    if file.is_absolute():
        return [file] if os.path.isfile(file) else []  # noqa: PTH113  (It may be too long.)
    return _module_files(text.partition(":")[0], folder)


def _module_files(module: str, folder: Path) -> list[Path]:
    """The file of a module in `folder`, or all the files of its package."""
    top = module.partition(".")[0]
    if not top.isidentifier():
        return []
    for file in (f"{top}.py", f"{top}/__init__.py", f"{module.replace('.', '/')}.py"):
        if os.path.isfile(folder / file):  # noqa: PTH113
            is_package = file.endswith("/__init__.py")
            return list((folder / top).rglob("*.py")) if is_package else [folder / file]
    return []


def _imports(file: Path) -> Iterator[str]:
    try:
        nodes = ast.walk(ast.parse(file.read_bytes())) if file.suffix == ".py" else ()
    except SyntaxError:
        return
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            yield node.module
