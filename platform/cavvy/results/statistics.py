"""One number for many members, and how sure it is."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

_RESAMPLES = 5_000


@dataclass(frozen=True)
class Estimate:
    """The interquartile mean with its 95% bootstrap interval, and the plain mean."""

    iqm: float | None = None
    mean: float | None = None
    low: float | None = None
    high: float | None = None

    def __str__(self) -> str:
        if self.iqm is None:
            return "-"
        interval = "" if self.low is None else f" [{number(self.low)}, {number(self.high)}]"
        return number(self.iqm) + interval


def number(value: float | None) -> str:
    """A score as tables show it."""
    if value is None:
        return "-"
    return f"{value:,.1f}" if abs(value) >= 10 else f"{value:.3g}"


def estimate(scores: Sequence[float]) -> Estimate:
    """Summarise independent scores. One score has no interval."""
    if not len(scores):
        return Estimate()
    values = np.array(scores, float)
    low = high = None
    if len(values) > 1:
        resampled = np.random.default_rng(0).choice(values, (_RESAMPLES, len(values)))
        low, high = np.percentile(_interquartile_mean(resampled), [2.5, 97.5]).tolist()
    return Estimate(float(_interquartile_mean(values)), float(values.mean()), low, high)


def _interquartile_mean(values: NDArray[Any]) -> Any:
    count = values.shape[-1]
    return np.sort(values)[..., count // 4 : count - count // 4].mean(axis=-1)
