"""The statistics of Agarwal et al. (2021), under a bootstrap that is stratified by environment.

A resample is a row of weights over the same scores, so nothing is sorted twice. Row 0 is the sample
itself. Every environment weighs the same, however many members it has.
"""

import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Interval = tuple[float, float | None, float | None]


class Resampled:
    """One contender's scores, an array for each environment, and their resamples.

    `key` gives the contender a random stream of its own. Environments are drawn alike for all.
    """

    def __init__(
        self, scores: Sequence[Array], key: str, resamples: int, resample_envs: bool = False
    ) -> None:
        generator = np.random.default_rng([1, zlib.crc32(key.encode())])
        count = len(scores)
        self.scores = scores
        self.varies = any(len(own) > 1 for own in scores) or (resample_envs and count > 1)
        envs = np.tile(np.arange(count), (resamples + 1, 1))
        if resample_envs:
            envs = _draw(np.random.default_rng(0), count, resamples)
        self._shape = envs.shape
        self._places = [np.nonzero(envs == env) for env in range(count)]
        self.members, weights = [], []
        for own, (rows, _) in zip(scores, self._places, strict=True):
            drawn = _draw(generator, len(own), len(rows) - 1)  # Afresh each time it is drawn.
            self.members.append(_shares(drawn, np.arange(len(rows)), len(rows)))
            weights.append(_shares(drawn, rows, len(envs)) / count)
        self.weights = np.hstack(weights)
        self.pooled = np.concatenate(scores)

    def interval(self, values: Array) -> Interval:
        """A statistic of the sample, and its 95% percentile interval if the resamples can vary."""
        if not self.varies:
            return _tidy(values[0]), None, None
        low, high = np.percentile(values[1:], [2.5, 97.5])
        return _tidy(values[0]), _tidy(low), _tidy(high)

    def iqm(self, pooled: Array | None = None) -> Array:
        """The mean without the lowest and highest quarter, rounded down to whole scores.

        `pooled` stands in for the scores: another measurement of the same members.
        """
        values = self.pooled if pooled is None else pooled
        order, cut = np.argsort(values), len(values) // 4 / len(values)
        reached = self.weights[:, order].cumsum(axis=1).clip(cut, 1 - cut)
        return np.asarray(np.diff(reached, axis=1, prepend=cut) @ values[order] / (1 - 2 * cut))

    def mean(self) -> Array:
        return np.asarray(self.weights @ self.pooled)

    def median(self) -> Array:
        """The median over environments of their means."""
        means = [own @ scores for own, scores in zip(self.members, self.scores, strict=True)]
        return np.asarray(np.median(self._drawn(means), axis=1))

    def optimality_gap(self, target: float) -> Array:
        return np.asarray(self.weights @ np.maximum(target - self.pooled, 0))

    def profile(self, thresholds: Array) -> Array:
        """The share of scores above each threshold: [resample, threshold]."""
        return np.asarray(self.weights @ (self.pooled[:, None] > thresholds))

    def improvement(self, other: "Resampled") -> Array:
        """The chance of beating a member of `other` in the same environment. A tie is half."""
        chances = []
        for env, (own, theirs) in enumerate(zip(self.scores, other.scores, strict=True)):
            order = np.argsort(theirs)
            below = np.pad(other.members[env][:, order].cumsum(axis=1), ((0, 0), (1, 0)))
            beaten = below[:, np.searchsorted(theirs[order], own, "left")]
            matched = below[:, np.searchsorted(theirs[order], own, "right")]
            chances.append((self.members[env] * (beaten + matched)).sum(axis=1) / 2)
        return np.asarray(self._drawn(chances).mean(axis=1))

    def _drawn(self, by_env: list[Array]) -> Array:
        """A value for each draw of each environment, as [resample, environment]."""
        table = np.empty(self._shape)
        for place, values in zip(self._places, by_env, strict=True):
            table[place] = values
        return table


def _draw(generator: np.random.Generator, count: int, resamples: int) -> Array:
    return np.vstack([np.arange(count), generator.integers(count, size=(resamples, count))])


def _shares(drawn: Array, rows: Array, height: int) -> Array:
    """Each member's share of each draw, added up in the row that the draw belongs to."""
    count = drawn.shape[1]
    cells = (drawn + count * rows[:, None]).ravel()
    return np.asarray(np.bincount(cells, minlength=height * count).reshape(height, count) / count)


def _tidy(value: float) -> float:
    """Without the rounding noise of the weights, so that equal scores give that very score."""
    return round(float(f"{value:.12g}"), 14) + 0.0
