"""Each contender's learning curve in each environment: the IQM of its members, with an interval."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from cavvy.errors import InputError, suggest
from cavvy.results.bootstrap import Array, Resampled
from cavvy.results.contenders import Entry
from cavvy.results.curves import metric_names, metrics

MOST_STEPS = 100
_RESAMPLES = 1_000
_USUAL = ("eval/return", "rollout/return")


def choose_metric(entries: Sequence[Entry], wanted: str | None) -> tuple[str, list[str]]:
    """The metric to draw, and the runs that lack it. By default, the return that most have."""
    runs = {run.name: run.id for entry in entries for run, _ in entry.counted}
    logged = {name: metric_names(run) for name, run in runs.items()}
    known = {metric for own in logged.values() for metric in own}
    if wanted and wanted not in known:
        raise InputError(f"None of these runs logged '{wanted}'.{suggest(wanted, known)}", "metric")
    metric = wanted or max(_USUAL, key=lambda name: sum(name in own for own in logged.values()))
    return metric, [name for name, own in logged.items() if metric not in own]


def curve_rows(entry: Entry, metric: str, lacking: Sequence[str]) -> Iterator[tuple[Any, ...]]:
    series = list(_series(entry, metric, lacking))
    if not series:
        return
    grid = np.unique(np.concatenate([steps for steps, _ in series]))
    grid = grid[grid >= max(steps[0] for steps, _ in series)]
    if len(grid) > MOST_STEPS:
        grid = np.unique(np.linspace(grid[0], grid[-1], MOST_STEPS).round().astype(int))
    table = np.stack([_on_grid(steps, values, grid) for steps, values in series], axis=1)
    resampled = Resampled([table[0]], entry.contender, _RESAMPLES)
    for step, values in zip(grid.tolist(), table, strict=True):
        yield entry.contender, entry.env, step, *resampled.interval(resampled.iqm(values))


def _series(entry: Entry, metric: str, lacking: Sequence[str]) -> Iterator[tuple[Array, Array]]:
    """The steps and values of each counted member."""
    for run in entry.runs:
        indices = [member.index for own, member in entry.counted if own is run]
        if not indices or run.name in lacking:
            continue
        frame = metrics(run.id, metric)
        frame = frame[frame["member"].isin(indices) & np.isfinite(frame["value"])]
        for _, own in frame.groupby("member"):
            yield own["step"].to_numpy(), own["value"].to_numpy()


def _on_grid(steps: Array, values: Array, grid: Array) -> Array:
    """The mean of the points since the grid's previous step, or else an interpolation."""
    bins = np.searchsorted(grid, steps)
    counts = np.bincount(bins, minlength=len(grid))
    means = np.bincount(bins, values, minlength=len(grid)) / np.maximum(counts, 1)
    return np.where(counts > 1, means, np.interp(grid, steps, values))
