"""Metrics as tables, and as curves that are small enough to draw."""

from collections.abc import Collection
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
import sqlalchemy as sa
from numpy.typing import NDArray

from cavvy.errors import InputError, suggest
from cavvy.results import queries, series
from cavvy.results.record import RETURN, Measure
from cavvy.store import runs
from cavvy.store.models import Metric, Run
from cavvy.store.workspace import Workspace

if TYPE_CHECKING:
    import pandas as pd

MOST_POINTS = 2_000
RETURNS = ("eval/return", "rollout/return")
_FEWEST_POINTS = 50
Against = Literal["step", "seconds"]


class _Line(NamedTuple):
    """A member's values at its `places`. The last value holds until `end`."""

    places: NDArray[Any]
    values: NDArray[Any]
    end: float


def metric_names(run: str) -> list[str]:
    """What a run has logged."""
    workspace = Workspace.current()
    # Name by name, so that the primary key finds each without a scan of the run's points.
    query = sa.select(sa.func.min(Metric.name)).where(
        Metric.run == runs.find(workspace, run).number, Metric.name > sa.bindparam("after")
    )
    names = [""]
    with workspace.reading() as session:
        while name := session.connection().scalar(query, {"after": names[-1]}):
            names.append(name)
    return names[1:]


def metrics(run: str, name: str | None = None) -> "pd.DataFrame":
    """All of a run's metrics, or one: columns `name`, `member`, `step`, `value` and `seconds`."""
    import pandas as pd

    workspace = Workspace.current()
    stored = runs.find(workspace, run)
    names = metric_names(stored.id) if name is None else [name]
    parts = [(own, *item) for own in names for item in _read(stored, own).items()]
    counts = [len(points) for _, _, points in parts]
    joined = np.concatenate([np.empty(0, series.POINT), *(points for _, _, points in parts)])
    columns: dict[str, Any] = {
        "name": pd.array([own for own, _, _ in parts], str).repeat(counts),
        "member": np.repeat(np.array([member for _, member, _ in parts], np.int64), counts),
    }
    return pd.DataFrame(columns | {key: joined[key] for key in ("step", "value", "seconds")})


def curve(
    run: str,
    metric: str,
    *,
    against: Against = "step",
    smoothing: float = 0.0,
    members: Collection[int] | None = None,
) -> "pd.DataFrame":
    """A metric across members: columns `step` or `seconds`, `mean`, `low` and `high`.

    The band runs from the lowest member to the highest. A member that logged nothing at a step
    keeps its previous value there, until it stops. `smoothing`, from 0 up to 1, is the weight of
    the past in each member's moving average.

    A member that failed stays in a curve of returns, or of a metric that is also held out. With no
    score, it is level with the worst.
    """
    import pandas as pd

    by_member = _lines(run, metric, against, smoothing, members)
    lines = list(by_member.values())
    grid = lines[0].places if lines else np.empty(0)
    if not all(np.array_equal(line.places, grid) for line in lines):
        grid = np.unique(np.concatenate([line.places for line in lines]))
    total, count = np.zeros(len(grid)), np.zeros(len(grid))
    low, high = np.full(len(grid), np.inf), np.full(len(grid), -np.inf)
    for places, values, end in lines:
        span = slice(np.searchsorted(grid, places[0]), np.searchsorted(grid, end, "right"))
        if len(places) != len(grid[span]):
            values = values[np.searchsorted(places, grid[span], "right") - 1]
        total[span] += values
        count[span] += 1
        low[span], high[span] = np.minimum(low[span], values), np.maximum(high[span], values)
    for stop, held in _stops(run, metric, by_member, members):
        after = grid > stop
        value = low[after] if held == -np.inf else high[after] if held == np.inf else held
        total[after] += value
        count[after] += 1
        low[after], high[after] = np.minimum(low[after], value), np.maximum(high[after], value)
    return thin(pd.DataFrame({against: grid, "mean": total / count, "low": low, "high": high}))


def value_after_stop(metric: str, score: float, logged: NDArray[Any]) -> float:
    """What a failed member holds: its score, which is infinite if it has none.

    In training it keeps its last value instead, since a greedy score would flatter it there.
    """
    keeps_last = metric == "rollout/return" and len(logged) and np.isfinite(score)
    return float(logged[-1]) if keeps_last else score


def member_curves(
    run: str,
    metric: str,
    *,
    against: Against = "step",
    smoothing: float = 0.0,
    members: Collection[int] | None = None,
) -> "pd.DataFrame":
    """A metric for each member: columns `member`, `step` or `seconds`, and `value`."""
    import pandas as pd

    lines = _lines(run, metric, against, smoothing, members)
    most = max(_FEWEST_POINTS, MOST_POINTS // max(len(lines), 1))
    parts = []
    for member, (places, values, _) in lines.items():
        kept = extremes(values, values, most)
        parts.append(pd.DataFrame({"member": member, against: places[kept], "value": values[kept]}))
    empty = pd.DataFrame(columns=["member", against, "value"])
    return pd.concat(parts, ignore_index=True) if parts else empty


def thin(band: "pd.DataFrame") -> "pd.DataFrame":
    """At most `MOST_POINTS` rows, among which a lone spike survives."""
    kept = extremes(band["low"].to_numpy(), band["high"].to_numpy(), MOST_POINTS)
    return band.iloc[kept].reset_index(drop=True)


def extremes(low: NDArray[Any], high: NDArray[Any], most: int) -> NDArray[Any]:
    """The indices of the ends, and of the lowest and highest of each stretch."""
    count = len(low)
    if count <= most:
        return np.arange(count)
    width = -(-count // (most // 2 - 1))
    starts = np.arange(0, count, width)

    def stretches(values: NDArray[Any]) -> NDArray[Any]:
        return np.pad(values, (0, -count % width), "edge").reshape(-1, width)

    found = [starts + stretches(low).argmin(axis=1), starts + stretches(high).argmax(axis=1)]
    return np.unique(np.concatenate([*found, [0, count - 1]]))


def _read(run: Run, metric: str) -> dict[int, series.Series]:
    if found := series.read(Workspace.current(), run, metric):
        return found
    hint = suggest(metric, metric_names(run.id))
    raise InputError(f"'{run.name}' has no metric '{metric}'.{hint}")


def _lines(
    run: str, metric: str, against: Against, smoothing: float, members: Collection[int] | None
) -> dict[int, _Line]:
    import pandas as pd

    if against not in ("step", "seconds"):
        raise InputError(f"A curve is against 'step' or 'seconds', not '{against}'.", "against")
    if not 0 <= smoothing < 1:
        raise InputError(f"Smoothing is at least 0 and below 1, not {smoothing}.", "smoothing")
    stored = runs.find(Workspace.current(), run)
    reached = {member.index: member.steps for member in stored.members}
    lines = {}
    for member, points in _read(stored, metric).items():
        finite = np.isfinite(points["value"])
        points = points if finite.all() else points[finite]
        if not len(points) or (members is not None and member not in members):
            continue
        values = points["value"]
        if smoothing:
            values = pd.Series(values).ewm(alpha=1 - smoothing).mean().to_numpy()
        if against == "step":
            lines[member] = _Line(points["step"], values, max(reached[member], points["step"][-1]))
        else:
            times = _times(points)
            last = np.append(np.diff(times) > 0, True)
            lines[member] = _Line(times[last], values[last], times[-1])
    return lines


def _stops(
    run: str, metric: str, lines: dict[int, _Line], members: Collection[int] | None
) -> list[tuple[float, float]]:
    """Where each failed member's line ends, and its value from then on. The worst come last."""
    stored = runs.find(Workspace.current(), run)
    if not any(member.status == "failed" for member in stored.members):
        return []
    result = queries.as_result(Workspace.current(), stored, history=False)
    measure, name = RETURN, metric.removeprefix("eval/")
    if metric not in RETURNS:
        if name == metric or name not in result.metrics:
            return []
        measure = Measure(name, result.direction_of(name) or "max")
    stops = []
    for member in result.members:
        if member.status == "failed" and (members is None or member.index in members):
            _, values, end = lines.get(member.index, (None, np.empty(0), -np.inf))
            score = measure.sign * measure.merit(member)
            stops.append((end, value_after_stop(metric, score, values)))
    return sorted(stops, key=lambda stop: -measure.sign * stop[1])


def _times(points: series.Series) -> NDArray[Any]:
    """Points that were stored together have one time. This spreads them since the time before."""
    seconds = np.maximum.accumulate(points["seconds"])
    knots = np.append(np.diff(seconds) > 0, True)
    return np.asarray(np.interp(points["step"], points["step"][knots], seconds[knots]))
