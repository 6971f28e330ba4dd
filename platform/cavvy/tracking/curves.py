"""The curves that a tracker gets of a run, from its cursor on."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC

import numpy as np

from cavvy.contracts.tracker import TrackedPoint
from cavvy.results import metric_names, series
from cavvy.results.bootstrap import iqm_curve
from cavvy.results.curves import RETURNS
from cavvy.results.display import metric_label
from cavvy.results.intervals import Array, Interval
from cavvy.store import runs
from cavvy.store.models import Run, RunMember
from cavvy.store.workspace import Workspace
from cavvy.tracking import settings

_OBJECTIVE = "search/objective"
_OUTLAST_MEMBERS = ("eval/", "rollout/")
"""A member that has stopped keeps its last value in these, or they would show only survivors."""
_STEPS_AT_ONCE = 500
_BEFORE_ALL = -1

_ByMember = Mapping[int, series.Series]


@dataclass(frozen=True)
class _Group:
    """Members that make one curve of each metric, or of `only` one."""

    members: Sequence[RunMember]
    prefix: str = ""
    only: str | None = None
    member: int | None = None
    """Set if the curves are this member's own."""


def new_points(
    workspace: Workspace,
    run: Run,
    cursor: Mapping[str, int],
    with_members: bool,
    spelling: Callable[[str], str],
) -> Iterator[list[TrackedPoint]]:
    """For each metric, the points past the cursor that the run can no longer change.

    At a step, the ends of the interval come before the IQM. So a copy that has the IQM has them.
    """
    groups = _populations(run)
    if with_members:
        groups += [_Group([own], member=own.index) for own in run.members]
    status, started = runs.status(workspace, run), run.created_at.replace(tzinfo=UTC).timestamp()
    for metric, logged in _metrics(workspace, run):
        points = []
        for group in (own for own in groups if own.only in (None, metric)):
            low, high, iqm = (
                TrackedPoint(group.member, spelling(end + group.prefix + metric), 0, 0.0, 0.0)
                for end in ("low/", "high/", "")
            )
            span = cursor.get(iqm.key, _BEFORE_ALL), _settled(group.members, status)
            for step, seconds, (middle, *ends) in _curve(group.members, metric, logged, *span):
                points += [
                    own._replace(step=step, value=value, time=started + seconds)
                    for own, value in zip((low, high, iqm), (*ends, middle), strict=True)
                    if value is not None and step > cursor.get(own.key, _BEFORE_ALL)
                ]
        yield points


def _populations(run: Run) -> list[_Group]:
    """All members as one. But trials have other settings and other times, so each is its own."""
    if "confirm_seeds" not in run.spec:
        return [_Group(run.members)]
    trials = defaultdict(list)
    for member in run.members:
        trials[member.group, member.seed >= run.spec["seed"] + run.spec["seeds"]].append(member)
    return [
        _Group(own, f"confirmed-{trial}/")
        if is_fresh
        else _Group(own, f"trial-{trial}/", _OBJECTIVE)
        for (trial, is_fresh), own in trials.items()
    ]


def _metrics(workspace: Workspace, run: Run) -> Iterator[tuple[str, _ByMember]]:
    names = metric_names(run.id)
    labels = list(map(metric_label, names))
    for name, label in zip(names, labels, strict=True):
        logged = series.read(workspace, run, name).items()
        finite = {index: own[np.isfinite(own["value"])] for index, own in logged}
        yield label if labels.count(label) == 1 else name, finite
    yield from settings.curves(workspace, run)


def _settled(members: Sequence[RunMember], status: str) -> float:
    """The last step for which all of these members have logged what they will."""
    running = [member.steps for member in members if member.status == "running"]
    if status == "completed" or not running:
        return math.inf
    return min(running) - (status == "running")


def _curve(
    members: Sequence[RunMember], metric: str, logged: _ByMember, after: int, last: float
) -> Iterator[tuple[int, float, Interval]]:
    """Step, seconds and value, wherever a member has a point past `after` and up to `last`."""
    new = np.concatenate([logged.get(own.index, np.empty(0, series.POINT)) for own in members])
    new = new[(after < new["step"]) & (new["step"] <= last)]
    if len(members) == 1:
        yield from ((step, seconds, (value, None, None)) for step, value, seconds in new.tolist())
        return
    grid, firsts = np.unique(new["step"], return_index=True)
    for start in range(0, len(grid), _STEPS_AT_ONCE):
        part = slice(start, start + _STEPS_AT_ONCE)
        table = [_values(own, metric, logged.get(own.index), grid[part]) for own in members]
        seconds = new["seconds"][firsts[part]]
        yield from zip(grid[part].tolist(), seconds.tolist(), _iqms(np.array(table)), strict=True)


def _values(member: RunMember, metric: str, points: series.Series | None, grid: Array) -> Array:
    """A member's latest value at each step: NaN where it does not count, and -inf to rank last."""
    if points is None or not len(points):
        is_lost = member.status == "failed" and metric in RETURNS
        return np.where(is_lost & (grid >= member.steps), -np.inf, np.nan)
    latest = np.searchsorted(points["step"], grid, "right") - 1
    end = math.inf if metric.startswith(_OUTLAST_MEMBERS) else max(member.steps, points["step"][-1])
    return np.where((latest >= 0) & (grid <= end), points["value"][latest], np.nan)


def _iqms(table: Array) -> list[Interval]:
    """Of each column's values that are not NaN. `table` is [member, step]."""
    ranked, counts = np.sort(table, axis=0), (~np.isnan(table)).sum(axis=0)
    found: dict[int, Interval] = {}
    for count in np.unique(counts):
        columns = np.flatnonzero(counts == count)
        found |= zip(columns.tolist(), iqm_curve(ranked[:count, columns]), strict=True)
    return [found[column] for column in range(len(counts))]
