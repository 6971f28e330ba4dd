"""A run's settings, as those that stay and those that are curves. MLflow's parameters are final."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from cavvy.results import series
from cavvy.store import generations
from cavvy.store.models import Run
from cavvy.store.workspace import Workspace


def fixed(run: Run) -> dict[str, Any]:
    """The agent's settings that no search or schedule changes."""
    if run.spec.get("space"):  # A function may draw any of them.
        return {}
    first = run.layout.get("settings") or (run.members[0].settings if run.members else {})
    varied = {*(run.spec.get("search") or ()), *_scheduled(run)}
    return {key: own for key, own in first.items() if key not in varied}


def curves(workspace: Workspace, run: Run) -> Iterator[tuple[str, dict[int, series.Series]]]:
    """What each member trained with, as a point at the end of each generation or stretch."""
    found: defaultdict[str, defaultdict[int, list[tuple[int, float, float]]]]
    found = defaultdict(lambda: defaultdict(list))
    steps = max([1, *(member.steps for member in run.members)])
    for step, member, settings in (*_evolved(workspace, run), *_replayed(run)):
        for key, value in settings.items():
            if isinstance(value, int | float):  # Their times are not stored.
                found[key][member].append((step, value, run.seconds * step / steps))
    for key, points in found.items():
        yield f"settings/{key}", {i: np.array(own, series.POINT) for i, own in points.items()}


def _evolved(workspace: Workspace, run: Run) -> Iterator[tuple[int, int, dict[str, Any]]]:
    for generation in generations.read(workspace, run):
        yield from ((generation.step, own["member"], own["settings"]) for own in generation.members)


def _replayed(run: Run) -> Iterator[tuple[int, int, dict[str, Any]]]:
    """`train --schedule` repeats the changes that led to a winner of PBT."""
    keys = _scheduled(run)
    for member in run.members if keys else ():
        values = run.layout["settings"]
        for change in (own for own in _schedule(run) if own["step"] < member.steps):
            yield change["step"], member.index, {key: values.get(key) for key in keys}
            values = values | change["settings"]
        if run.status == "completed":
            yield member.steps, member.index, {key: values.get(key) for key in keys}


def _scheduled(run: Run) -> set[str]:
    changes = (item for change in _schedule(run) for item in change["settings"].items())
    return {key for key, value in changes if value != run.layout["settings"].get(key)}


def _schedule(run: Run) -> list[dict[str, Any]]:
    state = run.layout.get("start", {}).get("job", {}) if run.job == "train" else {}
    return list(state.get("schedule", ()))
