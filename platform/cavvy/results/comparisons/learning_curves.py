"""Each contender's learning curve in each environment: the IQM of its members, with an interval."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from cavvy.errors import InputError, suggest
from cavvy.results.bootstrap import iqm_curve
from cavvy.results.comparisons.contenders import Entry
from cavvy.results.curves import RETURNS, metric_names, metrics, value_after_stop
from cavvy.results.display import metric_label
from cavvy.results.intervals import Array
from cavvy.results.record import RETURN, Measure, MemberResult

MOST_STEPS = 100


def choose_curves(
    entries: Sequence[Entry], measure: Measure, wanted: str | None
) -> tuple[str, dict[str, str | None]]:
    """The metric to draw, and what each run logged it as, if it did.

    By default it is the measure at each evaluation, or the return that most runs have.
    """
    runs = {run.name: run.id for entry in entries for run, _ in entry.counted}
    logged = {name: metric_names(run) for name, run in runs.items()}
    known = {metric_label(metric) for own in logged.values() for metric in own}
    if wanted and wanted not in known:
        raise InputError(f"None of these runs logged '{wanted}'.{suggest(wanted, known)}", "metric")
    usual = RETURNS if measure.name == "return" else [f"eval/{measure.name}"]
    metric = wanted or max(usual, key=lambda name: sum(name in own for own in logged.values()))
    return metric_label(metric), {run: Measure(metric).key_in(own) for run, own in logged.items()}


def curve_rows(
    entry: Entry, metric: str, names: Mapping[str, str | None]
) -> Iterator[tuple[Any, ...]]:
    """A failed member stays. In a curve of the measure, it holds its `value_after_stop`."""
    is_judged = metric in (*RETURNS, metric_label(f"eval/{entry.measure.name}"))
    measure = entry.measure if is_judged else RETURN
    series = list(_series(entry, names))
    logged = [steps for _, steps, _ in series if len(steps)]
    if not logged:
        return
    stops = [member.steps for member, _, _ in series if member.failed]
    first, last = max(steps[0] for steps in logged), max([*(own[-1] for own in logged), *stops])
    # One more than can be kept is enough to tell that there are too many.
    grid = np.unique(
        np.concatenate([*(own[own >= first][: MOST_STEPS + 1] for own in logged), [last]])
    )
    if len(grid) > MOST_STEPS:
        grid = np.unique(np.linspace(grid[0], grid[-1], MOST_STEPS).round().astype(int))
    table = np.full((len(series), len(grid)), -np.inf)
    for row, (member, steps, values) in zip(table, series, strict=True):
        if len(steps):
            row[:] = _on_grid(steps, measure.sign * values, grid)
        if member.failed and is_judged:
            after = value_after_stop(metric, measure.merit(member), measure.sign * values)
            row[grid >= (member.steps if len(steps) else 0)] = after
    for step, interval in zip(grid.tolist(), iqm_curve(table), strict=True):
        yield (
            entry.contender,
            entry.env,
            step,
            *measure.as_measured(interval),
            len(series),
            len(stops),
        )


def _series(
    entry: Entry, names: Mapping[str, str | None]
) -> Iterator[tuple[MemberResult, Array, Array]]:
    """The steps and values of each counted member that logged the metric, or failed."""
    for run in entry.runs:
        members = [member for own, member in entry.counted if own is run]
        points = np.empty((3, 0))
        if members and names[run.name]:
            points = metrics(run.id, names[run.name])[["member", "step", "value"]].to_numpy(float).T
        for member in members:
            _, steps, values = points[:, (points[0] == member.index) & np.isfinite(points[2])]
            if len(steps) or member.failed:
                yield member, steps.astype(int), values


def _on_grid(steps: Array, values: Array, grid: Array) -> Array:
    """The mean of the points since the grid's previous step, or else an interpolation."""
    bins = np.searchsorted(grid, steps)
    counts = np.bincount(bins, minlength=len(grid))
    means = np.bincount(bins, values, minlength=len(grid)) / np.maximum(counts, 1)
    return np.where(counts > 1, means, np.interp(grid, steps, values))
