"""Every run as a row of one table. A row is worked out again only when its run has changed."""

from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple

import sqlalchemy as sa

from cavvy.results.queries import as_result
from cavvy.results.result import Result
from cavvy.store import runs
from cavvy.store.datasets import EpisodeRecord
from cavvy.store.experiments import ExperimentRecord, StageRecord
from cavvy.store.feedback import FeedbackRecord
from cavvy.store.models import Run
from cavvy.store.workspace import Workspace

if TYPE_CHECKING:
    import pandas as pd

_AT_ONCE = 500
_ENDED = ("completed", "failed", "interrupted")


class _Row(NamedTuple):
    number: int
    name: str
    status: str
    job: str
    agent: str
    env: str
    progress: float | None
    iqm: float | None
    low: float | None
    high: float | None
    counted: int
    failed: int
    members: int
    steps: int
    seconds: float
    created_at: datetime
    tags: list[str]
    labels: str
    note: str


_known: dict[tuple[Any, ...], _Row] = {}


def overview(search: str = "") -> "pd.DataFrame":
    """A row for each run, newest first, or for those in which every word of `search` occurs.

    The columns are `number`, `name`, `status`, `job`, `agent`, `env`, `progress` from 0 to 1, the
    return's `iqm`, `low` and `high`, how many members are `counted` in that and how many of those
    `failed`, `members`, `steps`, `seconds`, `created_at`, `tags`, the `labels` that its reward was
    learned from, if any, and a `note` that says what went wrong.
    """
    import pandas as pd

    workspace = Workspace.current()
    words = search.casefold().split()
    rows = [row for row in (_rows(workspace) if workspace.exists else []) if _has(row, words)]
    frame = pd.DataFrame(rows, columns=list(_Row._fields))
    return frame.astype(dict.fromkeys(["progress", "iqm", "low", "high"], float))


def revision() -> object:
    """A value that changes when a run, an episode, an answer or a stage comes, goes or changes its
    state. The progress of a running run leaves it as it is."""
    workspace, count, latest = Workspace.current(), sa.func.count, sa.func.max
    if not workspace.exists:
        return None
    stage, is_running = StageRecord, Run.status == "running"
    sums = [
        sa.select(count(), latest(Run.updated_at)).where(~is_running),
        sa.select(count(EpisodeRecord.index)),
        sa.select(count(), latest(FeedbackRecord.time)),
        sa.select(count(), count(ExperimentRecord.flow_run), count(ExperimentRecord.prefect_ui)),
        sa.select(count(stage.run_name), count(stage.flow_run), count(stage.error)),
    ]
    with workspace.reading() as session:
        found = [tuple(session.execute(query).one()) for query in sums]
        running = session.scalars(sa.select(Run).where(is_running)).all()
    return found, {run.id: runs.status(workspace, run) for run in running}


def _rows(workspace: Workspace) -> list[_Row]:
    global _known
    known = _known
    with workspace.reading() as session:
        versions = sa.select(Run.id, Run.updated_at, Run.status).order_by(Run.number.desc())
        keys = {row.id: tuple(row) for row in session.execute(versions)}
        stale = [id for id, key in keys.items() if key not in known or key[2] not in _ENDED]
        changed = [
            run
            for first in range(0, len(stale), _AT_ONCE)
            for run in session.scalars(
                sa.select(Run).where(Run.id.in_(stale[first : first + _AT_ONCE]))
            )
        ]
    fresh = {run.id: _row(run.number, as_result(workspace, run, history=False)) for run in changed}
    _known = rows = {
        key: row for id, key in keys.items() if (row := fresh.get(id) or known.get(key))
    }
    return list(rows.values())


def _row(number: int, run: Result) -> _Row:
    score = run.score
    return _Row(
        *(number, run.name, run.status, run.job, run.agent, run.env, run.progress),
        *(score.iqm, score.low, score.high, score.members, score.failed, len(run.members)),
        *(run.steps, run.seconds, run.created_at, run.tags, run.labels or "", _note(run)),
    )


def _note(run: Result) -> str:
    failed = [member for member in run.members if member.status == "failed"]
    if run.error or not failed:
        return run.error or ""
    return f"{len(failed)} of {len(run.members)} members failed: {failed[0].reason}"


def _has(row: _Row, words: list[str]) -> bool:
    if not words:
        return True
    fields = [row.name, row.status, row.job, row.agent, row.env, *row.tags, row.labels, row.note]
    text = " ".join(fields)
    return all(word in text.casefold() for word in words)
