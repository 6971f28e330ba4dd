"""Resume checkpoints: a folder with a safetensors file for each cohort, and a manifest.

The manifest is written last and holds every digest, so a folder without one was never finished,
and one that does not match was damaged later. A checkpoint counts once its number is in the run's
lease. Each holder of that lease has numbers of its own, so none touches a successor's files.
"""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from cavvy.errors import InputError, RunError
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

    def file(self, cohort: int) -> Artifact:
        return _cohort_file(self.folder, cohort)


class Checkpoints:
    """One run's checkpoints, numbered in the order in which they were written."""

    def __init__(self, writer: "RunWriter") -> None:
        self._root, self._writer = writer.folder / "checkpoints", writer

    def write(
        self, save: Callable[[Sequence[Artifact]], list[str]], contents: dict[str, Any]
    ) -> None:
        """Have `save` write the cohorts' files, seal them with `contents`, and drop old ones."""
        first = self._writer.sitting * _IN_A_SITTING
        numbers = self._numbers(up_to=first + _IN_A_SITTING)
        newest = max([first, *numbers]) + 1
        folder = self._root / str(newest)
        digests = save([_cohort_file(folder, cohort) for cohort in range(len(contents["cohorts"]))])
        body = contents | {"files": digests}
        manifest = {"format": FORMAT, "sha256": _digest(body), "checkpoint": body}
        (folder / _MANIFEST).write(json.dumps(manifest, indent=1).encode())
        before = self._writer.last_checkpoint()
        self._writer.count_checkpoint(newest)
        whole = [n for n in numbers if n <= before and _MANIFEST in (self._root / str(n)).names()]
        for number in set(numbers) - set(whole[: _KEPT - 1]):
            (self._root / str(number)).remove()

    def latest(self, warn: Callable[[str], None]) -> Checkpoint | None:
        """The newest sound checkpoint, or None if none was ever finished."""
        damaged: list[tuple[Artifact, str]] = []
        for number in self._numbers(up_to=self._writer.last_checkpoint()):
            folder = self._root / str(number)
            if _MANIFEST not in folder.names():
                continue
            found = _read(folder)
            if isinstance(found, Checkpoint):
                for folder, problem in damaged:
                    warn(f"{problem} Falling back on the checkpoint at step {found.steps:,}.")
                    # Unsealed, it no longer counts as one of the checkpoints to keep.
                    (folder / _MANIFEST).remove()
                return found
            damaged.append((folder, found))
        if damaged:
            raise RunError(" ".join(problem for _, problem in damaged) + " No other is left.")
        return None

    def _numbers(self, up_to: int) -> list[int]:
        numbers = (int(name) for name in self._root.names() if name.isdigit())
        return sorted((number for number in numbers if number <= up_to), reverse=True)


def _read(folder: Artifact) -> Checkpoint | str:
    """The checkpoint, or what is wrong with it."""
    try:
        manifest = json.loads((folder / _MANIFEST).read())
        if manifest["format"] > FORMAT:
            raise InputError(f"The checkpoint {folder} needs a newer version of Cavvy.")
        body = manifest["checkpoint"]
        sound = manifest["sha256"] == _digest(body)
    except InputError:
        raise
    except (ValueError, KeyError, TypeError):
        sound = False
    if not sound:
        return f"The checkpoint file {folder / _MANIFEST} is cut short or altered."
    for cohort, digest in enumerate(body["files"]):
        if _cohort_file(folder, cohort).digest() != digest:
            file = _cohort_file(folder, cohort)
            return f"The checkpoint file {file} is missing, cut short or altered."
    return Checkpoint(folder, **{key: value for key, value in body.items() if key != "files"})


def _cohort_file(folder: Artifact, cohort: int) -> Artifact:
    return folder / f"cohort-{cohort}.safetensors"


def _digest(body: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(body, sort_keys=True).encode()).hexdigest()
