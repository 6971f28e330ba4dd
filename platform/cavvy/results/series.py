"""One metric of one run as arrays. Long ones stay in memory, and are read only where they grew."""

import threading
from collections.abc import Hashable
from datetime import datetime
from typing import Any

import numpy as np
import sqlalchemy as sa
from numpy.typing import NDArray

from cavvy.store.models import Metric, Run
from cavvy.store.workspace import Workspace

Series = NDArray[Any]
"""A member's points in order of step, with the fields of `POINT`."""
POINT = np.dtype([("step", np.int64), ("value", np.float64), ("seconds", np.float64)])

_WORTH_KEEPING = 1_000
_MOST_KEPT = 8_000_000
_OF_MEMBER = (
    sa.select(Metric.step, Metric.value, Metric.seconds)
    .where(Metric.run == sa.bindparam("run"), Metric.name == sa.bindparam("name"))
    .where(Metric.member == sa.bindparam("member"), Metric.step >= sa.bindparam("first"))
    .order_by(Metric.step)
)
_EARLIEST = -(2**63)

_kept: dict[Hashable, tuple[datetime, Series]] = {}
_lock = threading.Lock()


def read(workspace: Workspace, run: Run, metric: str) -> dict[int, Series]:
    """The series of each member that logged the metric. The arrays must not be changed."""
    with workspace.reading() as session:
        connection = session.connection()
        found = {own.index: _of_member(connection, run, metric, own.index) for own in run.members}
    return {index: series for index, series in found.items() if len(series)}


def _of_member(connection: sa.Connection, run: Run, metric: str, member: int) -> Series:
    def fetch(first: int) -> Series:
        values = {"run": run.number, "name": metric, "member": member, "first": first}
        with connection.execute(_OF_MEMBER, values) as result:
            # The driver's own tuples, because SQLAlchemy's rows would take twice as long.
            return np.fromiter(iter(result.cursor), POINT)  # type: ignore[call-overload]

    key, series = (run.id, metric, member), None
    updated_at, known = _kept.get(key, (None, None))
    if known is not None and (run.status == "running" or updated_at == run.updated_at):
        tail = fetch(int(known["step"][-1]))
        # A resume drops points and logs them again, and then the last known one has another time.
        if len(tail) and tail[0] == known[-1]:
            series = np.concatenate([known, tail[1:]]) if len(tail) > 1 else known
    if series is None:
        series = fetch(_EARLIEST)
    if len(series) >= _WORTH_KEEPING:
        _keep(key, run.updated_at, series)
    return series


def _keep(key: Hashable, updated_at: datetime, series: Series) -> None:
    with _lock:
        _kept.pop(key, None)
        _kept[key] = (updated_at, series)
        size = sum(len(own) for _, own in _kept.values())
        while size > _MOST_KEPT:
            size -= len(_kept.pop(next(iter(_kept)))[1])
