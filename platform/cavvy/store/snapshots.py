"""Policy snapshots: one small safetensors file for a member at a step."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import sqlalchemy as sa
from sqlalchemy.orm import Session

from cavvy.errors import damaged, newer_version
from cavvy.store import runs
from cavvy.store.artifacts import Artifact
from cavvy.store.backends.connections import persistent
from cavvy.store.models import Run, Snapshot
from cavvy.store.workspace import Workspace

if TYPE_CHECKING:
    from cavvy.stacked import State

FORMAT = 2


def best(snapshots: Sequence[Snapshot]) -> Snapshot | None:
    """The one with the highest score. Of equals, the latest, and then the first member."""
    scored = [snapshot for snapshot in snapshots if snapshot.score is not None]
    return max(scored, key=lambda one: (one.score, one.step, -one.member), default=None)


class Snapshots:
    """One run's snapshots. A row is committed only after its file is whole."""

    def __init__(self, workspace: Workspace, run: Run) -> None:
        self._workspace, self._run = workspace, run
        self._folder = runs.folder(workspace, run) / "policies"

    @persistent
    def by_member(self) -> dict[int, list[Snapshot]]:
        """Each member's snapshots, oldest first."""
        with self._workspace.reading() as session:
            return self._by_member(session)

    @persistent
    def add(
        self,
        weights: Mapping[int, "State"],
        steps: Mapping[int, int],
        scores: Mapping[int, float | None],
        keep: int,
    ) -> None:
        """Store a snapshot of each member, then thin each one's to `keep`."""
        from cavvy.stacked.rows import digest

        rows, lease = [], self._workspace.lease
        for member, state in weights.items():
            row = Snapshot(run=self._run.number, member=member, step=steps[member])
            row.sitting = lease.sitting if lease else 0
            row.score, row.weights_sha256 = scores.get(member), digest(state)
            manifest = {"format": FORMAT, "run": self._run.id, "member": member, "step": row.step}
            self._file(row).write_tensors(state, json.dumps(manifest))
            rows.append(row)
        with self._workspace.writing() as session:
            stored = self._by_member(session)
            again = [s for r in rows for s in stored.get(r.member, ()) if s.step == r.step]
            for snapshot in again:
                session.delete(snapshot)
            session.flush()
            session.add_all(rows)
            surplus = []
            for row in rows:
                others = [s for s in stored.get(row.member, ()) if s.step != row.step]
                surplus += _surplus(sorted([*others, row], key=lambda one: one.step), keep)
            session.flush()
            for snapshot in surplus:
                session.delete(snapshot)
        replaced = set(map(_name, again)) - set(map(_name, rows))
        for name in replaced | set(map(_name, surplus)):
            (self._folder / name).remove()

    @persistent
    def rescore(self, scores: Mapping[tuple[int, int], float]) -> None:
        """Replace every score by the one under its member and step, if there is one."""
        with self._workspace.writing() as session:
            for own in self._by_member(session).values():
                for snapshot in own:
                    snapshot.score = scores.get((snapshot.member, snapshot.step))

    @persistent
    def drop_after(self, steps: Mapping[int, int]) -> None:
        """Forget each member's snapshots past the given step, and any file without a row."""
        kept, names = set(), self._folder.names()  # Listed first, so none is a successor's.
        with self._workspace.writing() as session:
            for member, own in self._by_member(session).items():
                for snapshot in own:
                    if snapshot.step > steps.get(member, snapshot.step):
                        session.delete(snapshot)
                    else:
                        kept.add(_name(snapshot))
        for name in set(names) - kept:
            (self._folder / name).remove()

    def read(self, snapshot: Snapshot) -> "State":
        from safetensors import SafetensorError
        from safetensors.torch import load

        from cavvy.stacked.rows import digest

        file = self._file(snapshot)
        try:
            state = load(_known_bytes(file))
        except (FileNotFoundError, SafetensorError):
            state = None
        if state is None or digest(state) != snapshot.weights_sha256:
            raise damaged("policy", file)
        return state

    def require_known(self) -> None:
        """Refuse a run whose latest snapshot has a newer format."""
        if latest := [own[-1] for own in self.by_member().values()]:
            with suppress(FileNotFoundError):
                _known_bytes(self._file(max(latest, key=lambda one: (one.sitting, one.step))))

    def _by_member(self, session: Session) -> dict[int, list[Snapshot]]:
        query = sa.select(Snapshot).where(Snapshot.run == self._run.number)
        found = defaultdict(list)
        for snapshot in session.scalars(query.order_by(Snapshot.member, Snapshot.step)):
            found[snapshot.member].append(snapshot)
        return dict(found)

    def _file(self, snapshot: Snapshot) -> Artifact:
        return self._folder / _name(snapshot)


def _known_bytes(file: Artifact) -> bytes:
    """safetensors reads metadata only from local files. It is in a header after that one's size."""
    data, is_newer = file.read(), False
    with suppress(ValueError, KeyError, TypeError):  # The digest will show such damage.
        header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
        is_newer = json.loads(header["__metadata__"]["cavvy"])["format"] > FORMAT
    if is_newer:
        raise newer_version(file)
    return data


def _name(snapshot: Snapshot) -> str:
    sitting = f"-{snapshot.sitting}" if snapshot.sitting else ""
    return f"{snapshot.member}-{snapshot.step}{sitting}.safetensors"


def _surplus(snapshots: Sequence[Snapshot], keep: int) -> list[Snapshot]:
    """What to remove so that the rest stay evenly spread. The best and the last always stay."""
    left, surplus, top = list(snapshots), [], best(snapshots)
    while len(left) > keep:
        steps = [0, *(snapshot.step for snapshot in left)]
        gaps = {i: steps[i + 2] - steps[i] for i in range(len(left) - 1) if left[i] is not top}
        surplus.append(left.pop(min(gaps, key=gaps.__getitem__)))
    return surplus
