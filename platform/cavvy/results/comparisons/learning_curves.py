"""Each contender's learning curve in each environment: the IQM of its members, with an interval."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from cavvy.errors import InputError, suggest
from cavvy.results.bootstrap import iqm_curve
from cavvy.results.comparisons.contenders import Entry
from cavvy.results.curves import RETURNS, metric_names, metrics, return_after_stop
from cavvy.results.intervals import Array
from cavvy.results.record import MemberResult, standing

MOST_STEPS = 100


def choose_metric(entries: Sequence[Entry], wanted: str | None) -> tuple[str, list[str]]:
    """The metric to draw, and the runs that lack it. By default, the return that most have."""
    runs = {run.name: run.id for entry in entries for run, _ in entry.counted}
    logged = {name: metric_names(run) for name, run in runs.items()}
    known = {metric for own in logged.values() for metric in own}
    if wanted and wanted not in known:
        raise InputError(f"None of these runs logged '{wanted}'.{suggest(wanted, known)}", "metric")
    metric = wanted or max(RETURNS, key=lambda name: sum(name in own for own in logged.values()))
    return metric, [name for name, own in logged.items() if metric not in own]


def curve_rows(entry: Entry, metric: str, lacking: Collection[str]) -> Iterator[tuple[Any, ...]]:
    """A failed member stays. From its stop on it has its `return_after_stop`."""
    series = list(_series(entry, metric, lacking))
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
            row[:] = _on_grid(steps, values, grid)
        if member.failed and metric in RETURNS:
            after = return_after_stop(metric, standing(member), values)
            row[grid >= (member.steps if len(steps) else 0)] = after
    for step, interval in zip(grid.tolist(), iqm_curve(table), strict=True):
        yield entry.contender, entry.env, step, *interval, len(series), len(stops)


def _series(
    entry: Entry, metric: str, lacking: Collection[str]
) -> Iterator[tuple[MemberResult, Array, Array]]:
    """The steps and values of each counted member that logged the metric, or failed."""
    for run in entry.runs:
        members = [member for own, member in entry.counted if own is run]
        points = np.empty((3, 0))
        if members and run.name not in lacking:
            points = metrics(run.id, metric)[["member", "step", "value"]].to_numpy(float).T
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
