"""TensorBoard event files."""

import json
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from cavvy.contracts import TrackedPoint, TrackedResult, TrackedRun, Tracker

_POPULATION, _MEMBER = "population", "member-"


class TensorBoard(Tracker):
    """Writes event files to `tensorboard/RUN` in the workspace, for each member and for them all.

    The files themselves are the cursor, so it is right after a kill, or if they are deleted.
    """

    wants_members = True

    def open(self, run: TrackedRun) -> Mapping[str, int]:
        from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

        self._run, self.address = run, str(run.folder)
        # A file of its own, since an earlier one may end in half a record. They sort by time.
        self._name = f"events.out.tfevents.{time.time():.6f}.cavvy"
        self._cursor: dict[str, int] = {}
        for file in sorted(run.folder.glob("*/events.out.tfevents.*")):
            prefix = "" if file.parent.name == _POPULATION else f"{file.parent.name}/"
            for event in LegacyEventFileLoader(str(file)).Load():
                for value in event.summary.value:
                    key = prefix + value.tag
                    self._cursor[key] = max(event.step, self._cursor.get(key, 0))
        if "tags" not in self._cursor:
            self._append(None, [(run.started, 0, own) for own in _descriptions(run)])
        return self._cursor

    def write(self, points: Sequence[TrackedPoint]) -> None:
        from tensorboard.compat.proto.summary_pb2 import Summary

        by_member = defaultdict(list)
        for point in points:
            summary = Summary(value=[Summary.Value(tag=point.name, simple_value=point.value)])
            by_member[point.member].append((point.time, point.step, summary))
        for member, events in by_member.items():
            self._append(member, events)

    def close(self, result: TrackedResult) -> None:
        self.write(
            [
                TrackedPoint(None, name, result.steps, value, result.time)
                for name, value in result.summary.items()
                if not isinstance(value, str) and result.steps > self._cursor.get(name, -1)
            ]
        )

    def _append(self, member: int | None, events: Sequence[tuple[float, int, Any]]) -> None:
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        folder = self._run.folder / (_POPULATION if member is None else f"{_MEMBER}{member}")
        folder.mkdir(exist_ok=True)
        with (folder / self._name).open("ab") as file:
            records = [Event(wall_time=at, step=step, summary=own) for at, step, own in events]
            if not file.tell():  # Without it, TensorBoard hides what follows a step that goes back.
                records.insert(0, Event(wall_time=self._run.started, file_version="brain.Event:2"))
            for record in records:
                RecordWriter(file).write(record.SerializeToString())


def _descriptions(run: TrackedRun) -> list[Any]:
    from tensorboard.plugins.hparams.summary_v2 import hparams_pb
    from tensorboard.plugins.text.summary_v2 import text_pb

    plain = bool | int | float | str
    settings = {k: v if isinstance(v, plain) else json.dumps(v) for k, v in run.settings.items()}
    return [hparams_pb(settings, run.name, run.started), text_pb("tags", ", ".join(run.tags))]
