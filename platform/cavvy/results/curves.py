"""Metrics as tables, and as curves that are small enough to draw."""

from typing import TYPE_CHECKING, Any

import numpy as np
import sqlalchemy as sa

from cavvy.errors import InputError, suggest
from cavvy.store import runs
from cavvy.store.models import Metric
from cavvy.store.workspace import Workspace

if TYPE_CHECKING:
    import pandas as pd

MOST_POINTS = 2_000


def metric_names(run: str) -> list[str]:
    """What a run has logged."""
    workspace = Workspace.current()
    query = sa.select(Metric.name).where(Metric.run == runs.find(workspace, run).number)
    with workspace.reading() as session:
        return list(session.scalars(query.distinct().order_by(Metric.name)))


def metrics(run: str, name: str | None = None) -> "pd.DataFrame":
    """All of a run's metrics, or one: columns `name`, `member`, `step`, `value` and `seconds`."""
    import pandas as pd

    workspace = Workspace.current()
    key = (Metric.name, Metric.member, Metric.step)
    query = sa.select(*key, Metric.value, Metric.seconds).order_by(*key)
    query = query.where(Metric.run == runs.find(workspace, run).number)
    if name is not None:
        query = query.where(Metric.name == name)
    with workspace.reading() as session:
        frame = pd.read_sql(query, session.connection())
    if name is not None and frame.empty:
        raise InputError(f"'{run}' has no metric '{name}'.{suggest(name, metric_names(run))}")
    return frame


def curve(run: str, metric: str) -> "pd.DataFrame":
    """A metric across members: columns `step`, `mean`, and the band's `low` and `high`.

    The band runs from the lowest member to the highest. A member that logged nothing at a step
    keeps its previous value there, until it stops.
    """
    import pandas as pd

    table = metrics(run, metric).pivot(index="step", columns="member", values="value")
    members = runs.find(Workspace.current(), run).members
    ends = np.array([member.steps for member in members if member.index in table.columns])
    is_past_end = table.index.to_numpy()[:, None] > ends
    table = table.ffill().mask(is_past_end & table.isna())
    band = {"mean": table.mean(axis=1), "low": table.min(axis=1), "high": table.max(axis=1)}
    return thin(pd.DataFrame(band).reset_index())


def thin(band: "pd.DataFrame") -> "pd.DataFrame":
    """At most `MOST_POINTS` rows: the ends, and the lowest and highest of each stretch."""
    if len(band) <= MOST_POINTS:
        return band
    stretches = band.groupby(np.arange(len(band)) * (MOST_POINTS // 2 - 1) // len(band))
    rows: list[Any] = [stretches["low"].idxmin(), stretches["high"].idxmax(), [0, len(band) - 1]]
    return band.loc[np.unique(np.concatenate(rows))].reset_index(drop=True)
