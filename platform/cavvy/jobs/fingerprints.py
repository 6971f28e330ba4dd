"""A digest of all that decides a job's result: its spec, and the files, runs and data it reads."""

import ast
import contextlib
import hashlib
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cavvy.jobs.compare_spec import CompareSpec
from cavvy.jobs.specs import Spec
from cavvy.jobs.stage_data import LABELS, PREFIXED_PATH, is_file
from cavvy.registry.objects import file_of, strings_in
from cavvy.results import Result, show
from cavvy.results.selection import select
from cavvy.store import datasets, runs
from cavvy.store.workspace import Workspace


def fingerprint(job: str, spec: Spec, folder: Path) -> str:
    """`folder` is where the user's own modules are."""
    data = spec.model_dump(mode="json", exclude_defaults=True)
    texts = strings_in(spec.model_dump(mode="json", exclude={*LABELS, "to"}))
    references = [
        (key, text)
        for key, value in data.items()
        if key not in (*LABELS, "to", "env_args")
        for text in strings_in(value)
    ]
    files = _with_imports(
        [file for text in texts for file in _files_named(text, folder)]
        + [file for _, text in references for file in _files_behind(text)]
    )
    read = select(spec.runs, spec.tagged) if isinstance(spec, CompareSpec) else _runs(references)
    parts = [
        job,
        data,
        {str(file): _digest(file) for file in files},
        [[run.id, [member.steps for member in run.members]] for run in read],
        *(run.id for run in read if run.status != "completed"),
        *_datasets(references),
    ]
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def _runs(references: list[tuple[str, str]]) -> list[Result]:
    return [show(found[1]) for _, text in references if (found := re.match(r"run:([^/@]+)", text))]


def _datasets(references: list[tuple[str, str]]) -> Iterator[list[Any]]:
    """Each one's id and size. A stage that appends to one changes its size, and not itself."""
    workspace = Workspace.current()
    for key, text in references:
        if key not in ("demos", "append", "datasets") and not text.startswith("dataset:"):
            continue
        name = runs.find(workspace, text).layout.get("dataset") if text.startswith("run:") else text
        if name and (found := datasets.lookup(workspace, name.removeprefix("dataset:"))):
            yield [found.id, key == "append" or len(datasets.episodes(workspace, found.id))]


def _files_behind(reference: str) -> list[Path]:
    """The file, or those in the folder, of a reference such as `zoo:PATH`."""
    found = PREFIXED_PATH.fullmatch(reference)
    with contextlib.suppress(OSError):
        if found and (path := Path(found[2])).is_absolute():
            return [file for file in (path, *path.rglob("*")) if is_file(file)]
    return []


def _files_named(text: str, folder: Path) -> list[Path]:
    file = file_of(text) or Path(text)
    if file.is_absolute():
        return [file] if is_file(file) else []
    return _module_files(text.partition(":")[0], folder)


def _module_files(module: str, folder: Path) -> list[Path]:
    """The file of a module in `folder`, or all the files of its package."""
    top = module.partition(".")[0]
    if top.isidentifier() and is_file(folder / f"{top}.py"):
        return [folder / f"{top}.py"]
    if top.isidentifier() and is_file(folder / top / "__init__.py"):
        return list((folder / top).rglob("*.py"))
    nested = folder / f"{module.replace('.', '/')}.py"
    return [nested] if top.isidentifier() and is_file(nested) else []


def _with_imports(files: list[Path]) -> set[Path]:
    """The files, and those beside them that they import."""
    found: set[Path] = set()
    while files:
        if (file := files.pop()) not in found:
            found.add(file)
            files += [own for name in _imports(file) for own in _module_files(name, file.parent)]
    return found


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


def _digest(file: Path) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()
