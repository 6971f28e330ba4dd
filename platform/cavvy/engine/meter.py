"""Metric processors at work on a stream of episodes."""

import math
from collections.abc import Sequence

from cavvy.contracts import Episode, MetricProcessor
from cavvy.errors import describe
from cavvy.references.objects import display_name
from cavvy.registry.catalog import Catalog
from cavvy.spaces import Spaces


class Meter:
    """A processor that fails is left out from then on. Its metric is None, and `notes` say why."""

    def __init__(self, catalog: Catalog, names: Sequence[str], spaces: Spaces) -> None:
        self.notes: list[str] = []
        self._processors: dict[str, MetricProcessor] = {}
        self._totals = dict.fromkeys(names, (0.0, 0))
        self._unmeasured = dict.fromkeys(names, 0)
        for name in names:
            kind = catalog.load("metric", name, "metrics")
            try:
                self._processors[name] = kind()
                self._processors[name].spaces = spaces
            except Exception as error:
                self._drop(name, error)
        self.needs_observations = any(p.needs_observations for p in self._processors.values())

    def add(self, episode: Episode) -> None:
        for name, processor in list(self._processors.items()):
            if episode.is_piece and not processor.per_step:
                continue
            try:
                value = processor.measure(episode)
                weight = len(episode) if processor.per_step else 1
                if value is None:
                    self._unmeasured[name] += weight
                elif math.isfinite(value):
                    total, count = self._totals[name]
                    self._totals[name] = total + float(value) * weight, count + weight
            except Exception as error:
                self._drop(name, error)

    def means(self) -> dict[str, float | None]:
        means: dict[str, float | None] = {}
        for name, (total, count) in self._totals.items():
            if count and (default := getattr(self._processors[name], "default", None)) is not None:
                more = self._unmeasured[name]
                total, count = total + default * more, count + more
            means[name] = total / count if count else None
        return means

    def _drop(self, name: str, error: Exception) -> None:
        self._processors.pop(name, None)
        self._totals[name] = 0.0, 0
        self.notes.append(f"The metric '{display_name(name)}' failed: {describe(error)}")


def with_defaults(catalog: Catalog, members: Sequence[dict[str, float | None]]) -> None:
    """Give a processor's default to the members that have no value where another has."""
    for name in {name for own in members for name, value in own.items() if value is not None}:
        for own in members:
            if own[name] is None:
                own[name] = getattr(catalog.load("metric", name, "metrics"), "default", None)
