"""A digest of all that decides a job's result: its spec, and the files, runs and data it reads."""

import contextlib
import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cavvy.references.objects import strings_in
from cavvy.references.parsing import Reference
from cavvy.registry.local_files import local_files
from cavvy.results import Result, show
from cavvy.specs.catalog import RegisteredJob
from cavvy.specs.jobs import Spec
from cavvy.specs.paths import LABELS, is_file
from cavvy.specs.sources import named_datasets, named_runs, references
from cavvy.store import datasets, runs
from cavvy.store.workspace import Workspace


def file_digests(spec: Spec, folder: Path) -> dict[str, str]:
    """Of the local files that a spec reads. `folder` is where the user's own modules are."""
    texts = strings_in(spec.model_dump(mode="json", exclude={*LABELS, "to"}))
    texts = [text for text in texts if not Reference.parse(text).is_stored]
    texts += [str(file) for _, own in references(_given(spec)) for file in _files_behind(own)]
    return {str(file): _digest(file) for file in local_files(texts, folder)}


def fingerprint(
    job: RegisteredJob, spec: Spec, folder: Path, sent: dict[str, str] | None = None
) -> str:
    """`sent` has the digests that the files had when they left for another machine."""
    data = _given(spec)
    others = [] if spec.stands_alone else job.load().reads(spec)
    read = [own for own in others if isinstance(own, Result)] or list(map(show, named_runs(data)))
    parts = [
        job.name,
        data,
        file_digests(spec, folder) if sent is None else sent,
        [[run.id, [member.steps for member in run.members]] for run in read],
        *(run.id for run in read if run.status != "completed"),
        *_datasets(data),
        *(own for own in others if not isinstance(own, Result)),
    ]
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def _given(spec: Spec) -> dict[str, Any]:
    """Without defaults, so that an option that a later version adds redoes no stage."""
    return spec.model_dump(mode="json", exclude_defaults=True)


def _datasets(options: dict[str, Any]) -> Iterator[list[Any]]:
    """Each one's id and size. A stage that appends to one changes its size, and not itself."""
    workspace = Workspace.current()
    for key, own in named_datasets(options):
        name = runs.find(workspace, own.name).layout.get("dataset") if own.prefix == "run" else own
        if name and (found := datasets.lookup(workspace, str(name))):
            yield [found.id, key == "append" or len(datasets.episodes(workspace, found.id))]


def _files_behind(reference: Reference) -> list[Path]:
    """The file, or those in the folder, of a reference such as `zoo:PATH`."""
    with contextlib.suppress(OSError):
        if reference.path and (path := Path(reference.path[0])).is_absolute():
            return [file for file in (path, *path.rglob("*")) if is_file(file)]
    return []


def _digest(file: Path) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()
