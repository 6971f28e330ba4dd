"""The statistics of Agarwal et al. (2021), under a bootstrap that is stratified by environment.

A resample is a row of weights over the sorted scores, so samples of one shape share their
resamples. Row 0 is the sample itself. Every environment weighs the same, however many members it
has. A member with no score is -inf: it ranks last, and a statistic that gives it weight is unknown.
"""

import functools
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from cavvy.results import intervals
from cavvy.results.intervals import Array, Interval

_RESAMPLES, _FEWEST_RESAMPLES = 5_000, 1_000
_MOST_WEIGHTS = 5_000_000


def resamples_for(scores: int) -> int:
    return max(_FEWEST_RESAMPLES, min(_RESAMPLES, _MOST_WEIGHTS // max(scores, 1)))


class Sample:
    """One contender's scores in each environment. Each statistic comes with its interval."""

    def __init__(
        self, scores: Sequence[ArrayLike], resample_envs: bool = False, resamples: int | None = None
    ) -> None:
        self.scores = [np.sort(np.asarray(own, float)) for own in scores]
        self.pooled = np.concatenate(self.scores)
        self.widening = intervals.widening(self.scores, resample_envs)
        self._sizes = np.array([len(own) for own in self.scores])
        self._resample_envs = resample_envs
        resamples = resamples or resamples_for(len(self.pooled))
        self._shape = (tuple(self._sizes.tolist()), resample_envs, resamples)
        self._draws = _draws(*self._shape, 0)

    def iqm(self) -> Interval:
        """The mean without the lowest and highest quarter, rounded down to whole scores."""
        order = np.argsort(self.pooled, kind="stable")
        return self._iqms(self.pooled[order, None], order)[0]

    def mean(self) -> Interval:
        return self._interval(_weighted(self._draws.weights, self.pooled))

    def median(self) -> Interval:
        """Over the environments' means, or over the members if there is one environment."""
        if len(self.scores) == 1:
            reached = self._draws.weights.cumsum(axis=1)
            middles = [(reached < half).sum(axis=1) for half in (0.5 - 1e-9, 0.5 + 1e-9)]
            return self._interval(self.pooled[middles].mean(axis=0))
        means = list(map(_weighted, self._draws.members, self.scores))
        return self._interval(np.median(self._draws.by_env(means), axis=1))

    def optimality_gap(self, target: float) -> Interval:
        gaps = -_weighted(self._draws.weights, np.minimum(self.pooled - target, 0))
        return self._interval(gaps, least=0)

    def profile(self, thresholds: Array) -> list[Interval]:
        """The share of scores above each threshold."""
        shares = self._draws.weights @ (self.pooled[:, None] > thresholds)
        return intervals.of_shares(shares, self.widening, *self._coins(self._sizes, self._sizes))

    def improvement(self, other: "Sample") -> Interval:
        """The chance of beating a member of `other` in the same environment. A tie is half."""
        chances = []
        for env, (own, theirs) in enumerate(zip(self.scores, other.scores, strict=True)):
            below = np.pad(other._as_rival.members[env].cumsum(axis=1), ((0, 0), (1, 0)))
            beaten = below[:, np.searchsorted(theirs, own, "left")]
            matched = below[:, np.searchsorted(theirs, own, "right")]
            chances.append((self._draws.members[env] * (beaten + matched)).sum(axis=1) / 2)
        values = self._draws.by_env(chances).mean(axis=1, keepdims=True)
        factor = self.widening and other.widening and max(self.widening, other.widening)
        # Birnbaum and Klose: it varies no more than the share of heads among the fewer members.
        coins = self._coins(np.minimum(self._sizes, other._sizes), self._sizes * other._sizes)
        return intervals.of_shares(values, factor, *coins)[0]

    @functools.cached_property
    def _as_rival(self) -> "_Draws":
        return _draws(*self._shape, 1)

    def _iqms(self, ranked: Array, order: Array) -> list[Interval]:
        """One for each sorted column of `ranked`. A row has the weights of a score in `order`."""
        cut = len(order) // 4 / len(order)
        reached = self._draws.weights[:, order].cumsum(axis=1).clip(cut, 1 - cut)
        weights = np.diff(reached, axis=1, prepend=cut) / (1 - 2 * cut)
        return intervals.of_scores(_weighted(weights, ranked), self.widening)

    def _coins(self, members: Array, outcomes: Array) -> tuple[float, float]:
        """How many independent trials a share is worth, and the step by which it moves."""
        envs = len(members)
        return envs if self._resample_envs else envs**2 / (1 / members).sum(), 1 / outcomes.sum()

    def _interval(self, values: Array, least: float = -np.inf) -> Interval:
        return intervals.of_scores(values[:, None], self.widening, least)[0]


def iqm_curve(table: Array) -> list[Interval]:
    """`Sample.iqm` of one environment at many steps at once. `table` is [member, step]."""
    return Sample([table[:, 0]])._iqms(np.sort(table, axis=0), np.arange(len(table)))


class _Draws:
    """Each `stream` draws other members, and all draw the same environments."""

    def __init__(
        self, sizes: tuple[int, ...], resample_envs: bool, resamples: int, stream: int
    ) -> None:
        generator, count = np.random.default_rng([1, stream]), len(sizes)
        envs = np.tile(np.arange(count), (resamples + 1, 1))
        if resample_envs:
            envs = _draw(np.random.default_rng(0), count, resamples)
        self._shape = envs.shape
        self._places = [np.nonzero(envs == env) for env in range(count)]
        self.members, weights = [], []
        for size, (rows, _) in zip(sizes, self._places, strict=True):
            drawn = _draw(generator, size, len(rows) - 1)  # Afresh each time it is drawn.
            self.members.append(_shares(drawn, np.arange(len(rows)), len(rows)))
            weights.append(_shares(drawn, rows, len(envs)) / count)
        self.weights = np.hstack(weights)

    def by_env(self, values: list[Array]) -> Array:
        """A value for each draw of each environment, as [resample, environment]."""
        table = np.empty(self._shape)
        for place, own in zip(self._places, values, strict=True):
            table[place] = own
        return table


_draws = functools.lru_cache(maxsize=8)(_Draws)


def _draw(generator: np.random.Generator, count: int, resamples: int) -> Array:
    return np.vstack([np.arange(count), generator.integers(count, size=(resamples, count))])


def _shares(drawn: Array, rows: Array, height: int) -> Array:
    """Each member's share of each draw, added up in the row that the draw belongs to."""
    count = drawn.shape[1]
    cells = (drawn + count * rows[:, None]).ravel()
    return np.asarray(np.bincount(cells, minlength=height * count).reshape(height, count) / count)


def _weighted(weights: Array, scores: Array) -> Array:
    lost = np.isneginf(scores)
    sums = weights @ np.where(lost, 0, scores)
    return np.where(weights @ lost > 1e-9, -np.inf, sums) if lost.any() else np.asarray(sums)
