"""Every 95% interval that Cavvy gives. benchmarks/interval_coverage.py measures them.

With enough members it is the percentile interval of the bootstrap, as in rliable. With fewer, that
one is too narrow, so it is widened. With too few there is none.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Interval = tuple[float | None, float | None, float | None]
"""A value, and its low and high end. Each is None where it is not known."""

FEWEST, FEWEST_IN_EACH = 4, 3
"""How many members an interval takes in one environment, and in each of several."""
_NORMAL = 1.96
_STUDENT = {1: 12.706, 1.5: 6.017, 2: 4.303, 3: 3.182, 4: 2.776, 6: 2.447, 10: 2.228, 30: 2.042}
"""The 97.5% point of Student's t, by its degrees of freedom."""
_FREEDOM_GIVEN_UP = 1.25
"""Returns are seldom normal. This is what four members need to cover 90% on two peaks."""
_NEGLIGIBLE = 1.15
_FEWEST_ON_A_SIDE = 5


def are_enough(sizes: Sequence[int]) -> bool:
    """Whether so many members in each environment can give an interval."""
    return min(sizes) >= (FEWEST if len(sizes) == 1 else FEWEST_IN_EACH)


def widening(scores: Sequence[Array], resample_envs: bool = False) -> float | None:
    """How many times too narrow the bootstrap is for these scores, or None if they are too few.

    The bootstrap takes a sample's spread for the true one. This undoes that, as Student's t does.
    """
    sizes = np.array([len(scores)] if resample_envs else [len(own) for own in scores])
    if not are_enough(sizes.tolist()):
        return None
    parts = np.ones(len(sizes))
    if len(sizes) > 1 and any(np.ptp(own) for own in scores):
        parts = np.array([own.var(ddof=1) for own in scores]) / sizes
    parts /= parts.sum()
    freedom = 1 / (parts**2 / (sizes - 1)).sum()  # Welch and Satterthwaite's.
    factor = student(freedom - _FREEDOM_GIVEN_UP) / _NORMAL / np.sqrt(parts @ (1 - 1 / sizes))
    return float(factor) if factor > _NEGLIGIBLE else 1.0


def student(freedom: float) -> float:
    """Interpolated to within 2%. The degrees of freedom are taken to be at least 1."""
    inverses = [0, *(1 / own for own in reversed(_STUDENT))]
    logs = np.log([_NORMAL, *reversed(_STUDENT.values())])
    return float(np.exp(np.interp(1 / max(freedom, 1), inverses, logs)))


def of_scores(values: Array, factor: float | None, least: float = -np.inf) -> list[Interval]:
    """An interval for each column. Row 0 is the statistic of the sample, the rest of resamples."""
    if factor is None:
        return _listed(values[0], values[0], values[0])
    with np.errstate(invalid="ignore"):
        low, high = values[0] + factor * (_percentiles(values) - values[0])
    return _listed(values[0], np.maximum(low, least), high)


def of_shares(values: Array, factor: float | None, size: float, step: float) -> list[Interval]:
    """As `of_scores`, for a share that moves by `step` and varies no more than `size` coins do.

    Near 0 and 1 the bootstrap shrinks to a point however many members there are, so there, and
    wherever it is too narrow, this is Wilson's interval with a correction for continuity.
    """
    share = values[0].clip(0, 1)
    if factor is None:
        return _listed(share, share, share)
    ends = np.stack([share - step / 2, share + step / 2]).clip(0, 1)
    pull = _NORMAL**2 / size
    reach = np.sqrt(pull * ends * (1 - ends) + pull**2 / 4)
    ends = (ends + pull / 2 + [[-1], [1]] * reach) / (1 + pull)
    if factor == 1:
        drawn = _percentiles(values)
        is_central = size * np.minimum(share, 1 - share) >= _FEWEST_ON_A_SIDE
        ends = np.where(is_central & (drawn[1] - drawn[0] > step), drawn, ends)
    return _listed(share, *ends)


def _percentiles(values: Array) -> Array:
    return np.asarray(np.percentile(values[1:], [2.5, 97.5], axis=0, method="inverted_cdf"))


def _listed(values: Array, lows: Array, highs: Array) -> list[Interval]:
    """Members that all scored the same show no spread, which is not to say that there is none."""
    rows = zip(*(map(_tidy, own.tolist()) for own in (values, lows, highs)), strict=True)
    return [
        (value, None, None) if None in (value, low, high) or low == high else (value, low, high)
        for value, low, high in rows
    ]


def _tidy(value: float) -> float | None:
    """Without the rounding noise of the weights, so that equal scores give that very score."""
    return round(float(f"{value:.12g}"), 14) + 0.0 if math.isfinite(value) else None
