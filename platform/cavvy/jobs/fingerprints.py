"""A digest of all that decides a job's result: its spec, its local files, and the runs it reads."""

import ast
import hashlib
import json
import re
from collections.abc import Iterator
from pathlib import Path

from cavvy.jobs.specs import Spec
from cavvy.jobs.stages import is_file
from cavvy.registry.objects import file_of, strings_in
from cavvy.results import show


def fingerprint(job: str, spec: Spec, folder: Path) -> str:
    """`folder` is where the user's own modules are."""
    data = spec.model_dump(mode="json", exclude_defaults=True)
    texts = strings_in(spec.model_dump(mode="json", exclude={"name", "tags"}))
    files = _with_imports([file for text in texts for file in _files_named(text, folder)])
    references = strings_in(
        [data.get(key) for key in ("policy", "start_from", "preset", "schedule")]
    )
    runs = [show(found[1]) for text in references if (found := re.match(r"run:([^/@]+)", text))]
    parts = [
        job,
        data,
        {str(file): _digest(file) for file in files},
        [[run.id, [member.steps for member in run.members]] for run in runs],
    ]
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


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
