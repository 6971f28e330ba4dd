"""How often Cavvy's 95% intervals hold the true value, on returns of a known distribution.

A cell is the percentage of the intervals given that hold it, and "-" where none is given. In
brackets is the same for the plain percentile bootstrap, which is rliable's, on a quarter of the
repeats.

python benchmarks/interval_coverage.py [REPEATS]
"""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from unittest import mock

import numpy as np
from helpers import measure

from cavvy.results import intervals
from cavvy.results.bootstrap import Sample, iqm_curve
from cavvy.results.intervals import Array, Interval

MEMBERS = (2, 3, 4, 8, 16)
EVERYONE = 400_000
RESAMPLES = 1_000
"""The fewest that Cavvy draws."""
Returns = Callable[[np.random.Generator, int], Array]


def peaks(distance: float, upper: float) -> Returns:
    """Normal peaks with a deviation of 1. The share `upper` of members reach the higher one."""
    return lambda random, size: random.normal(size=size) + distance * (random.random(size) < upper)


RETURNS = {
    "normal": peaks(0, 0),
    "two peaks": peaks(6, 0.5),
    "two peaks, 70:30": peaks(6, 0.7),
    "far peaks": peaks(20, 0.5),
}
SUITES = {"1": (1, False), "2": (2, False), "5": (5, False), "5, resampled": (5, True)}
"""How many environments there are, and whether they stand for a family."""


def draw(returns: Returns, random: np.random.Generator, levels: Array, size: int) -> list[Array]:
    """A contender and a rival that is worse by 1, each as [environment, member]."""
    return [np.stack([returns(random, size) + own - less for own in levels]) for less in (0, 1)]


def truths(scores: Array, rival: Array, target: float, threshold: float) -> dict[str, float]:
    ranked = np.sort(scores, axis=None)
    iqm = ranked[len(ranked) // 4 : -(len(ranked) // 4)].mean()
    return {
        "IQM": iqm,
        "Curve": iqm,
        "Mean": ranked.mean(),
        "Median": np.median(scores.mean(axis=1) if len(scores) > 1 else ranked),
        "Optimality gap": np.maximum(target - ranked, 0).mean(),
        "Improvement": (scores > rival).mean(),
        "Profile": (ranked > threshold).mean(),
    }


def found(
    scores: Array, rival: Array, target: float, threshold: float, resample_envs: bool
) -> Iterator[tuple[str, Interval]]:
    sample = Sample(list(scores), resample_envs, RESAMPLES)
    yield "IQM", sample.iqm()
    if len(scores) == 1:
        yield "Curve", iqm_curve(scores.T)[0]
    yield "Mean", sample.mean()
    yield "Median", sample.median()
    yield "Optimality gap", sample.optimality_gap(target)
    yield "Improvement", sample.improvement(Sample(list(rival), resample_envs, RESAMPLES))
    yield "Profile", sample.profile(np.array([threshold]))[0]


def coverage(returns: Returns, envs: int, is_family: bool, size: int, repeats: int) -> dict:
    """Environments differ in level, by a deviation of 2 within a family."""
    random = np.random.default_rng(0)
    levels = np.arange(envs, dtype=float)
    if is_family:
        everyone = draw(returns, random, random.normal(0, 2, 20_000), 200)
    else:
        everyone = draw(returns, random, levels, EVERYONE)
    marks = np.percentile(everyone[0], [95, 60])
    true, hits, plain_hits = truths(*everyone, *marks), defaultdict(list), defaultdict(list)
    for repeat in range(repeats):
        scores = draw(returns, random, random.normal(0, 2, envs) if is_family else levels, size)
        if is_family or intervals.are_enough([size] * envs):
            for name, (_, low, high) in found(*scores, *marks, is_family):
                hits[name] += [] if low is None else [low <= true[name] <= high]
        if repeat % 4 == 0:
            with mock.patch.multiple(intervals, of_scores=plain, of_shares=plain):
                for name, (_, low, high) in found(*scores, *marks, is_family):
                    plain_hits[name].append(low <= true[name] <= high)
    return {name: f"{percent(hits[name])} ({percent(own)})" for name, own in plain_hits.items()}


def percent(hits: list[bool]) -> str:
    return f"{100 * np.mean(hits):.0f}" if hits else "-"


def plain(values: Array, *_: object) -> list[Interval]:
    return [(values[0, 0], *np.percentile(values[1:], [2.5, 97.5]))]


def main(repeats: int = 4_000) -> None:
    """Several environments take longer, so they get a quarter of the repeats."""
    measure.header("Environments", "Returns", "Statistic", *(f"{own} members" for own in MEMBERS))
    for suite, (envs, is_family) in SUITES.items():
        count = repeats if envs == 1 else repeats // 4
        for kind, returns in RETURNS.items():
            columns = [coverage(returns, envs, is_family, size, count) for size in MEMBERS]
            for name in columns[-1]:
                measure.row(suite, kind, name, *(own[name] for own in columns))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
