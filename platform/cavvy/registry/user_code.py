"""The user's files that run when some references are loaded, found without running any."""

import ast
import functools
import importlib.util
import os
import re
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

from cavvy.errors import InputError
from cavvy.references.copies import located, original
from cavvy.references.objects import LIVE, file_of, load_object, search_first, unload

OBJECT = re.compile(r"[A-Za-z_][\w.]*:[A-Za-z_][\w./-]*")
"""A module with a name or an environment's id after it."""
_OURS = ("cavvy", "cavvy_plugins", "cavvy_flows", "cavvy_dashboards", "__main__")
_IMPORTERS = {"import_module", "__import__", "spec_from_file_location", "run_path", "run_module"}
_NEVER_TRUE = re.compile(r"__name__ == '__main__'|(\w+\.)?TYPE_CHECKING")
_met: dict[Path, tuple[bytes, set[Path]]] = {}
"""Each file that a job of this process has used: as it was then, and what it imported."""


def named_files(references: Iterable[str]) -> set[Path]:
    """Those that the references name themselves, as a file or as a module."""
    return {_at_home(file) for text in references for file in _named(text, [Path.cwd()])}


def user_files(references: Sequence[str]) -> set[Path]:
    """Those with every module that they import, in turn. Installed packages are left out.

    A script that defines an object brings its imports but not itself, since it also has the call
    that starts or resumes a run.
    """
    files = [located(file) for file in sorted(named_files(references))]
    folders = [*(located(own.parent) for own in map(file_of, references) if own), Path.cwd()]
    for folder in reversed(folders[:-1]):
        search_first(original(folder))
    for script in filter(None, map(_script, references)):
        files += [own for own in _imported(script, folders) if own != script]
    for file in files:
        imported = {*_imported(file, folders)}
        _met.setdefault(file, (file.read_bytes(), set()))[1].update(imported)
        files += sorted(imported - {*files})
    return set(map(_at_home, files))


def forget_edited() -> None:
    """Have what was edited since an earlier job imported afresh, with all that imports it.

    A notebook would otherwise run the old code under the new code's digest.
    """
    met = dict(_met)
    stale = {
        file for file, (then, _) in met.items() if file.is_file() and file.read_bytes() != then
    }
    while more := {file for file, (_, imported) in met.items() if imported & stale} - stale:
        stale |= more
    for file in stale:
        _met.pop(file, None)
    if stale:
        unload({os.path.realpath(file) for file in stale})


def _at_home(file: Path) -> Path:
    return Path(os.path.realpath(original(file)))


def _named(text: str, folders: list[Path]) -> list[Path]:
    if text.startswith(LIVE):
        return []
    if file := file_of(text):
        return [file] if located(file).is_file() else []
    return _module(text.partition(":")[0], folders)[0]


def _script(reference: str) -> Path | None:
    try:
        value = load_object(reference) if reference.startswith(LIVE) else None
    except InputError:
        return None
    name = getattr(value, "__module__", None) or ""
    file = getattr(sys.modules.get(name), "__file__", None)
    is_ours = name != "__main__" and name.partition(".")[0] in _OURS
    return Path(file) if file and not is_ours and _is_local(file) else None


def _imported(file: Path, folders: list[Path]) -> Iterator[Path]:
    folders = [*folders, file.parent]
    for name in _imports(file.read_bytes()) if file.suffix == ".py" and file.is_file() else ():
        rest = name.lstrip(".")
        if name.endswith(".py"):
            places = [place / name for place in (file.parent, Path.cwd())]
            yield from [place for place in places if os.path.isfile(place)][:1]  # noqa: PTH113
        elif (level := len(name) - len(rest)) > len(file.parents):
            continue
        else:
            files, inside = (
                _within([file.parents[level - 1]], rest) if level else _module(name, folders)
            )
            yield from files
            if name.endswith("."):
                yield from (own for folder in inside for own in sorted(folder.rglob("*.py")))


def _module(name: str, folders: list[Path]) -> tuple[list[Path], list[Path]]:
    """The files that importing it runs and, if it is a package, its folders."""
    top, _, rest = name.partition(".")
    spec = _find(top, folders) if top.isidentifier() and top not in _OURS else None
    if spec is None:
        return [], []
    own = [Path(spec.origin)] if spec.has_location and spec.origin else []
    inside = [Path(folder) for folder in spec.submodule_search_locations or () if _is_local(folder)]
    files, inside = _within(inside, rest)
    return [file for file in own if _is_local(file) and file.is_file()] + files, inside


def _find(top: str, folders: list[Path]) -> ModuleSpec | None:
    """As an import would, once loading the references has added their folders."""
    try:
        return importlib.util.find_spec(top) or PathFinder.find_spec(top, list(map(str, folders)))
    except (ImportError, ValueError):
        return None


def _within(folders: list[Path], name: str) -> tuple[list[Path], list[Path]]:
    """The same for a dotted name inside a package. What is no module there adds nothing."""
    files = []
    for part in filter(None, name.split(".")):
        files += [
            folder / own for folder in folders for own in (f"{part}/__init__.py", f"{part}.py")
        ]
        folders = [folder / part for folder in folders if os.path.isdir(folder / part)]  # noqa: PTH112
    return [file for file in files if os.path.isfile(file)], folders  # noqa: PTH113


def _is_local(path: str | Path) -> bool:
    is_installed = {"site-packages", "dist-packages"} & {*Path(path).parts}
    return not (is_installed or Path(path).is_relative_to(sysconfig.get_path("stdlib")))


@functools.lru_cache(256)
def _imports(source: bytes) -> list[str]:
    """Dotted names, and the text that may be one: an entry point, or in a file that imports by
    name any word. One that ends in a dot stands for all of that package."""
    try:
        nodes: list[ast.AST] = [ast.parse(source)]
    except (SyntaxError, ValueError):
        return []
    names, texts, imports_by_name = [], [], False
    for node in nodes:
        is_skipped = isinstance(node, ast.If) and _NEVER_TRUE.fullmatch(ast.unparse(node.test))
        nodes += node.orelse if is_skipped else ast.iter_child_nodes(node)  # type: ignore[attr-defined]
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            package = "." * node.level + (f"{node.module}." if node.module else "")
            names += [package + alias.name for alias in node.names]
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            texts.append(node.value)
        imports_by_name |= getattr(node, "attr", getattr(node, "id", None)) in _IMPORTERS
    names += [text.partition(":")[0] for text in texts if OBJECT.fullmatch(text)]
    if imports_by_name:
        names += [text for text in texts if re.fullmatch(r"[./]*\w[\w./]*", text)]
    return list(dict.fromkeys(names))
