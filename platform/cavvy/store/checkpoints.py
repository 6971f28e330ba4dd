"""Resume checkpoints: a folder with a safetensors file for each cohort, and a manifest.

The manifest is written last and holds every digest, so a folder without one was never finished,
and one that does not match was damaged later. A checkpoint counts once its number is in the run's
lease. Each holder of that lease has numbers of its own, so none touches a successor's files.
"""

import hashlib
import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from cavvy.errors import RunError, damaged, newer_version
from cavvy.outages import Unwritable
from cavvy.store.artifacts import Artifact

if TYPE_CHECKING:
    from cavvy.store.runs import RunWriter

FORMAT = 1
_IN_A_SITTING = 10**9
_KEPT = 2
_MANIFEST = "manifest.json"


@dataclass(frozen=True)
class Checkpoint:
    folder: Artifact
    steps: int
    seconds: float
    members: list[dict[str, Any]]
    cohorts: list[list[int]]
    job: dict[str, Any]
    """Whatever else the job needs to go on."""

    @property
    def number(self) -> int:
        return int(self.folder.path.rpartition("/")[2])

    def file(self, cohort: int) -> Artifact:
        return _cohort_file(self.folder, cohort)


class Checkpoints:
    """One run's checkpoints, numbered in the order in which they were written."""

    def __init__(self, writer: "RunWriter") -> None:
        self._root, self._writer = writer.folder / "checkpoints", writer

    def write(
        self,
        save: Callable[[Sequence[Artifact]], list[str]],
        contents: dict[str, Any],
        keep: int | None = None,
    ) -> None:
        """Have `save` write the cohorts' files, and seal them with `contents`.

        Old checkpoints are then dropped, but not the one with the number `keep`.
        """
        first = self._writer.sitting * _IN_A_SITTING
        numbers = self._numbers(up_to=first + _IN_A_SITTING)
        newest = max([first, *numbers]) + 1
        folder = self._root / str(newest)
        files = [_cohort_file(folder, cohort) for cohort in range(len(contents["cohorts"]))]
        try:
            body = contents | {"files": save(files)}
            manifest = {"format": FORMAT, "sha256": _digest(body), "checkpoint": body}
            (folder / _MANIFEST).write(json.dumps(manifest, indent=1).encode())
        except Unwritable:
            # The room that it took may let the run record its failure.
            with suppress(OSError, Unwritable):
                folder.remove()
            raise
        before = self._writer.last_checkpoint()
        self._writer.count_checkpoint(newest)
        whole = [n for n in numbers if n <= before and _MANIFEST in (self._root / str(n)).names()]
        for number in set(numbers) - {*whole[: _KEPT - 1], keep}:
            (self._root / str(number)).remove()

    def latest(self, warn: Callable[[str], None]) -> Checkpoint | None:
        """The newest sound checkpoint, or None if none was ever finished."""
        unsound: list[tuple[Artifact, str]] = []
        for number in self._numbers(up_to=self._writer.last_checkpoint()):
            folder = self._root / str(number)
            if _MANIFEST not in folder.names():
                continue
            found = _read(folder)
            if isinstance(found, Checkpoint):
                for folder, problem in unsound:
                    warn(f"{problem} Falling back on the checkpoint at step {found.steps:,}.")
                    # Unsealed, it no longer counts as one of the checkpoints to keep.
                    (folder / _MANIFEST).remove()
                return found
            unsound.append((folder, found))
        if unsound:
            raise RunError(" ".join(problem for _, problem in unsound) + " No other is left.")
        return None

    def read(self, number: int, warn: Callable[[str], None]) -> Checkpoint | None:
        found = _read(self._root / str(number))
        if isinstance(found, str):
            warn(found)
            return None
        return found

    def _numbers(self, up_to: int) -> list[int]:
        numbers = (int(name) for name in self._root.names() if name.isdigit())
        return sorted((number for number in numbers if number <= up_to), reverse=True)


def require_known(run_folder: Artifact) -> None:
    """Refuse a run that has a checkpoint in a newer format."""
    for name in (root := run_folder / "checkpoints").names():
        _body(root / name)


def _body(folder: Artifact) -> dict[str, Any] | None:
    """What a manifest holds, if it is sound."""
    try:
        manifest = json.loads((folder / _MANIFEST).read())
        if manifest["format"] <= FORMAT:
            body: dict[str, Any] = manifest["checkpoint"]
            return body if manifest["sha256"] == _digest(body) else None
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
        return None
    raise newer_version(folder)


def _read(folder: Artifact) -> Checkpoint | str:
    """The checkpoint, or what is wrong with it."""
    body = _body(folder)
    if body is None:
        return str(damaged("checkpoint", folder / _MANIFEST))
    for cohort, digest in enumerate(body["files"]):
        if (file := _cohort_file(folder, cohort)).digest() != digest:
            return str(damaged("checkpoint", file))
    return Checkpoint(folder, **{key: value for key, value in body.items() if key != "files"})


def _cohort_file(folder: Artifact, cohort: int) -> Artifact:
    return folder / f"cohort-{cohort}.safetensors"


def _digest(body: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(body, sort_keys=True).encode()).hexdigest()
