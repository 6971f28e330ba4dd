"""Training metrics, averaged over a window of steps so that long runs store few points."""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cavvy.contracts.callback import TrainingEpisode
from cavvy.contracts.records.point import Point
from cavvy.engine.collection import Collection
from cavvy.engine.meter import SUCCESS_RATE, success_rate
from cavvy.engine.scores import returns_by_agent, returns_by_policy
from cavvy.spaces import Spaces
from cavvy.stacked import State, is_plain
from cavvy.stacked.rows import section

_SUCCESS, _HAS_SUCCESS = f"rollout/{SUCCESS_RATE}", "has_success"
_AT_ONCE = 256


@dataclass
class Latest:
    """For callbacks: a member's last value of each metric, and the episodes that it ended."""

    metrics: dict[str, float] = field(default_factory=dict)
    episodes: list[TrainingEpisode] = field(default_factory=list)


def note_latest(
    latest: dict[int, Latest],
    members: Sequence[int],
    collection: Collection,
    metrics: dict[str, Tensor],
) -> None:
    """Add one update."""
    (window := MetricWindow(members, -1)).add(collection, metrics, 0.0)
    for point in window.flush(0):
        if not point.name.startswith("time/"):
            latest.setdefault(point.member, Latest()).metrics[point.name] = point.value
    for own in collection.endings:
        info = {key: value for key, value in own.info.items() if is_plain(value)}
        episode = TrainingEpisode(own.total_reward, own.length, info)
        latest.setdefault(members[own.member], Latest()).episodes.append(episode)


class MetricWindow:
    """Sums and counts for each row of a cohort. A value that is not finite is left out."""

    def __init__(self, members: Sequence[int], steps: int, spaces: Spaces | None = None) -> None:
        self._members, self._spaces = members, spaces
        self._totals: defaultdict[str, NDArray[Any]] = defaultdict(
            lambda: np.zeros((2, len(members)))
        )
        self._names: list[str] = []
        self._updates: list[Tensor] = []
        """The metrics with those names of the latest updates, which are not in the totals yet."""
        self._since = steps
        self._seconds = 0.0

    def add(self, collection: Collection, metrics: dict[str, Tensor], started: float) -> None:
        for ending in collection.endings:
            success = success_rate([ending.info]) if ending.info else None
            self._add(_SUCCESS, ending.member, success or 0.0)
            self._add(_HAS_SUCCESS, ending.member, success is not None)
            self._add("rollout/return", ending.member, ending.total_reward)
            self._add("rollout/length", ending.member, ending.length)
            if self._spaces and self._spaces.roles:
                by_agent = returns_by_agent(ending, self._spaces.seats)
                for name, own in returns_by_policy(by_agent, self._spaces).items():
                    self._add(f"rollout/{name}", ending.member, own)
        for row, key, value in collection.infos:
            if isinstance(value, np.ndarray) and value.size == 1:
                value = value.item()
            if isinstance(value, Real | np.bool_) and np.isfinite(float(value)):
                self._add(f"info/{key}", row, float(value))
        if metrics:
            if self._updates and (list(metrics) != self._names or len(self._updates) == _AT_ONCE):
                self._add_updates()
            self._names = list(metrics)
            self._updates.append(
                torch.cat([value.reshape(-1) for value in metrics.values()]).detach()
            )
        self._seconds += time.perf_counter() - started

    def flush(self, steps: int) -> list[Point]:
        """The means since the last flush, as points at `steps`."""
        if steps == self._since:
            return []
        self._add_updates()
        self._totals["time/steps_per_second"] += [[steps - self._since], [self._seconds]]
        # Some environments set the key only on success, so those without it count as failures.
        if _HAS_SUCCESS in self._totals:
            self._totals[_SUCCESS][1] *= self._totals.pop(_HAS_SUCCESS)[0] > 0
        points = [
            Point(member, steps, name, total / count)
            for name, totals in self._totals.items()
            for member, total, count in zip(self._members, *totals.tolist(), strict=True)
            if count
        ]
        self._totals.clear()
        self._since, self._seconds = steps, 0.0
        return points

    def state(self) -> State:
        """The open window, so that a checkpoint leaves no mark on the metrics."""
        self._add_updates()
        totals = {f"totals.{name}": torch.tensor(own.T) for name, own in self._totals.items()}
        window = torch.tensor([[self._since, self._seconds]], dtype=torch.float64)
        return totals | {"window": window.repeat(len(self._members), 1)}

    def restore(self, state: State) -> None:
        since, self._seconds = state["window"][0].tolist()
        self._since = int(since)
        self._totals.update(
            {name: own.numpy().T for name, own in section("totals.", state).items()}
        )

    def _add_updates(self) -> None:
        """In the order in which they came, so that when this is called changes no digit."""
        if updates := self._updates:
            shape = len(updates), len(self._names), len(self._members)
            values, self._updates = torch.stack(updates).cpu().numpy().reshape(shape), []
            finite = np.isfinite(values)
            pairs = np.stack([np.where(finite, values, 0), finite], axis=2).swapaxes(0, 1)
            for name, own in zip(self._names, pairs, strict=True):
                self._totals[name] = np.concatenate([self._totals[name][None], own]).cumsum(0)[-1]

    def _add(self, name: str, row: int, value: float) -> None:
        totals = self._totals[name]
        totals[0, row] += value
        totals[1, row] += 1
