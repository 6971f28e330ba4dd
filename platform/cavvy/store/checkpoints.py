"""Resume checkpoints: a folder with a safetensors file for each cohort, and a manifest.

The manifest is written last and holds every digest, so a folder without one was never finished,
and one that does not match was damaged later. A checkpoint counts once its number is in the run's
lease. Each holder of that lease has numbers of its own, so none touches a successor's files.

Large tensors are pieces in a folder that a run's checkpoints share, so that each writes only what
has changed. A piece's name begins with the number of the checkpoint that wrote it.
"""

import hashlib
import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

from cavvy.errors import RunError, damaged, newer_version
from cavvy.outages import Outage, Unwritable
from cavvy.store.artifacts import Artifact
from cavvy.store.pieces import StateFile, StoredState, require_sound

if TYPE_CHECKING:  # Workers read checkpoints, and never import SQLAlchemy.
    from cavvy.store.runs import RunWriter

FORMAT = 2
_IN_A_SITTING = 10**9
KEPT = 2
_MANIFEST, _PIECES = "manifest.json", "pieces"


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

    def file(self, cohort: int) -> StateFile:
        return StateFile(_cohort_file(self.folder, cohort), _pieces(self.folder))


class Checkpoints:
    """One run's checkpoints, numbered in the order in which they were written."""

    def __init__(self, writer: "RunWriter", kept: int = KEPT) -> None:
        self._root, self._writer, self._kept = writer.folder / "checkpoints", writer, kept
        self._pieces = writer.folder / _PIECES

    def write(
        self,
        save: Callable[[Sequence[StateFile]], list[StoredState]],
        contents: dict[str, Any],
        keep: int | None = None,
    ) -> None:
        """Have `save` write the cohorts' files, and seal them with `contents`.

        Old checkpoints are then dropped, but not the one with the number `keep`.
        """
        first, before = self._writer.sitting * _IN_A_SITTING, self._writer.last_checkpoint()
        numbers = self._numbers(up_to=first + _IN_A_SITTING)
        newest = max([first, *numbers]) + 1
        whole = [n for n in numbers if n <= before and _MANIFEST in (self._root / str(n)).names()]
        # Read while the lease is still known to be ours. Later, a successor may have dropped them.
        kept = {n: _body(self._root / str(n)) for n in [*whole[: self._kept - 1], keep] if n}
        present = set(self._pieces.names())
        stored = dict(enumerate((kept[whole[0]] or {}).get(_PIECES, []))) if whole else {}
        folder = self._root / str(newest)
        files = [
            StateFile(
                _cohort_file(folder, n), self._pieces, newest, [*present & {*stored.get(n, ())}]
            )
            for n in range(len(contents["cohorts"]))
        ]
        try:
            written = save(files)
            body = contents | {"files": [own.digest for own in written], "keep": keep}
            body[_PIECES] = [own.pieces for own in written]
            _seal(folder, body)
        except Unwritable:
            # The room that it took may let the run record its failure.
            with suppress(OSError, Unwritable):
                folder.remove()
                for name in self._pieces.names():
                    if name.startswith(f"{newest}-") and name not in present:
                        (self._pieces / name).remove()
            raise
        self._keep_only(kept | {newest: body}, newest, numbers, present)

    def begin_with(self, source: Checkpoint) -> None:
        """Copy another run's checkpoint, with the members and the job's state that it has here."""
        body = _body(source.folder) or {}
        number = self._writer.sitting * _IN_A_SITTING + 1
        folder = self._root / str(number)
        for cohort in range(len(source.cohorts)):
            _cohort_file(folder, cohort).write(_cohort_file(source.folder, cohort).read())
        for name in _used(body):
            (self._pieces / name).write((_pieces(source.folder) / name).read())
        _seal(folder, body | {"members": source.members, "job": source.job, "keep": None})
        self._writer.count_checkpoint(number)

    def keep_one_copy(self) -> None:
        """For a run that is over: if its state is large, drop the checkpoint before the last."""
        last = self._writer.last_checkpoint()
        if self._kept == KEPT and last and (body := _body(self._root / str(last))) and _used(body):
            kept = {n: _body(self._root / str(n)) for n in (last, body["keep"]) if n}
            self._keep_only(kept, last, self._numbers(up_to=last), set(self._pieces.names()))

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

    def _keep_only(
        self, kept: dict[int, Any], newest: int, numbers: list[int], pieces: set[str]
    ) -> None:
        """Make `newest` count, and drop those of the `numbers` and `pieces` that are not needed.

        They were listed before it counted, so none of them can be a successor's.
        """
        self._writer.count_checkpoint(newest)
        for number in set(numbers) - kept.keys():
            (self._root / str(number)).remove()
        for name in pieces.difference(*map(_used, kept.values())):
            (self._pieces / name).remove()

    def _numbers(self, up_to: int) -> list[int]:
        numbers = (int(name) for name in self._root.names() if name.isdigit())
        return sorted((number for number in numbers if number <= up_to), reverse=True)


def require_known(run_folder: Artifact) -> None:
    """Refuse a run that has a checkpoint in a newer format."""
    for name in (root := run_folder / "checkpoints").names():
        _body(root / name)


def kept_checkpoints(run_folder: Artifact, last: int) -> list[Checkpoint]:
    """Oldest first, up to the number `last`. Their files are not checked."""
    root = run_folder / "checkpoints"
    numbers = sorted(int(name) for name in root.names() if name.isdigit() and int(name) <= last)
    bodies = {root / str(number): _body(root / str(number)) for number in numbers}
    return [_checkpoint(folder, body) for folder, body in bodies.items() if body]


def _seal(folder: Artifact, body: dict[str, Any]) -> None:
    manifest = {"format": FORMAT, "sha256": _digest(body), "checkpoint": body}
    (folder / _MANIFEST).write(json.dumps(manifest, indent=1).encode())


def _checkpoint(folder: Artifact, body: dict[str, Any]) -> Checkpoint:
    return Checkpoint(folder, **{own.name: body[own.name] for own in fields(Checkpoint)[1:]})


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
    try:
        require_sound(_pieces(folder), _used(body))
    except RunError as damage:
        if isinstance(damage, Outage):
            raise
        return str(damage)
    return _checkpoint(folder, body)


def _used(body: dict[str, Any] | None) -> set[str]:
    """The pieces that a checkpoint needs."""
    return set().union(*(body or {}).get(_PIECES, []))


def _pieces(folder: Artifact) -> Artifact:
    return Artifact(folder.root, folder.path.rsplit("/", 2)[0]) / _PIECES


def _cohort_file(folder: Artifact, cohort: int) -> Artifact:
    return folder / f"cohort-{cohort}.safetensors"


def _digest(body: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(body, sort_keys=True).encode()).hexdigest()
