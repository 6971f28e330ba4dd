"""Metric processors at work on a stream of episodes."""

import functools
import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from cavvy.contracts import Episode, MetricProcessor
from cavvy.errors import InputError, describe, suggest
from cavvy.references.objects import display_name
from cavvy.registry.catalog import Catalog
from cavvy.spaces import Spaces

SUCCESS_RATE = "success_rate"
_OVER_STEPS: dict[str, Callable[[list[float]], float]] = {
    "mean": statistics.fmean,
    "sum": math.fsum,
    "last": lambda values: values[-1],
    "min": min,
    "max": max,
}


class InfoMetric(MetricProcessor):
    """`KEY` or `KEY/HOW`: an episode's values of a key of `info`, as one number."""

    def __init__(self, name: str) -> None:
        self._key, self._how = _key_and_summary(name)

    def measure(self, episode: Episode) -> float | None:
        values = [float(np.asarray(i[self._key]).item()) for i in episode.infos if self._key in i]
        return _OVER_STEPS[self._how](values) if values else None

    @property
    def default(self) -> float | None:  # type: ignore[override]
        """An episode in which a cost never came up has a total of 0."""
        return 0.0 if self._how == "sum" else None


def processor(catalog: Catalog, name: str, key: str = "metrics") -> Callable[[], MetricProcessor]:
    """What makes the processor of a metric. A name that is none's is a key of `info`."""
    known = catalog.names("metric")
    if name in known or ":" in name:
        kind: type[MetricProcessor] = catalog.load("metric", name, key)
        return kind
    return functools.partial(InfoMetric, name)


def require_metric(catalog: Catalog, name: str, info_keys: Sequence[str], key: str) -> None:
    """A key of `info` must be one that the probe saw, or else be written as `info/KEY`."""
    is_processor = isinstance(processor(catalog, name, key), type)
    if not (is_processor or name.startswith("info/") or _key_and_summary(name)[0] in info_keys):
        hint = suggest(name, [*catalog.names("metric"), *info_keys])
        raise InputError(
            f"There is no metric '{name}'.{hint} For a key of info that random actions do not "
            f"bring up, write info/{name}.",
            key,
        )


def _key_and_summary(name: str) -> tuple[str, str]:
    name = name.removeprefix("info/")
    key, _, how = name.rpartition("/")
    return (key, how) if key and how in _OVER_STEPS else (name, "mean")


def success_rate(last_infos: Sequence[Mapping[str, Any]]) -> float | None:
    """Over episodes that ended with these infos. Some environments set the key only if true."""
    for key in ("is_success", "success"):
        if any(key in info for info in last_infos):
            return statistics.fmean(bool(np.all(info.get(key))) for info in last_infos)
    return None


class Meter:
    """A processor that fails is left out from then on. Its metric is None, and `notes` say why."""

    def __init__(self, catalog: Catalog, names: Sequence[str], spaces: Spaces) -> None:
        self.notes: list[str] = []
        self._processors: dict[str, MetricProcessor] = {}
        self._totals = dict.fromkeys(names, (0.0, 0))
        self._unmeasured = dict.fromkeys(names, 0)
        for name in names:
            kind = processor(catalog, name)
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
            if own.get(name) is None:
                own[name] = processor(catalog, name)().default
