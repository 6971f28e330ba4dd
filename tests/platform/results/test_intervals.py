"""An interval holds the true value about as often as it says, or is not given."""

import numpy as np
import pytest
from scipy import stats

from cavvy.results import compare, estimate, show
from cavvy.results.bootstrap import Sample
from cavvy.results.intervals import student
from tests.platform.stored_runs import store_run

REPEATS = 1_000
CHANCE = 2 * np.sqrt(0.9 * 0.1 / REPEATS)
"""Two standard errors of a measured coverage."""


@pytest.mark.parametrize("distance", [0, 6])
def test_four_members_cover_the_truth_nine_times_in_ten(distance):
    """The returns are symmetric about 0, on one peak or on two, and the rival's are the same."""
    random = np.random.default_rng(0)
    shape = (REPEATS, 2, 1, 4)
    hits = []
    for own, rival in random.normal(size=shape) + distance * (random.integers(2, size=shape) - 0.5):
        sample = Sample(own, resamples=1_000)
        chance = sample.improvement(Sample(rival, resamples=1_000))
        found = [sample.iqm(), sample.mean(), sample.median(), chance, *sample.profile(np.zeros(1))]
        truths = [0, 0, 0, 0.5, 0.5]
        hits.append(
            [low <= true <= high for (_, low, high), true in zip(found, truths, strict=True)]
        )
    assert np.mean(hits, axis=0).min() > 0.9 - CHANCE


@pytest.mark.parametrize("count", [2, 3])
def test_too_few_members_have_no_interval_anywhere(count):
    curves = [{10: member} for member in range(count)]
    store_run("good", "ppo", "A", 10 + np.arange(count), curves=curves)
    store_run("poor", "dqn", "A", np.arange(count), curves=curves)
    found = compare("*")
    assert found.improvement["value"].tolist() == [1, 0]
    for table in (found.aggregates, found.improvement, found.profiles, found.returns, found.curves):
        assert table["value"].notna().all() and table[["low", "high"]].isna().all(axis=None)
    assert show("good").score.low is None
    assert "[" not in repr(found) + repr(show("good"))


def test_three_members_are_enough_in_several_environments():
    assert Sample([[1, 2, 4], [3, 4, 6]]).iqm()[1] is not None
    assert Sample([[1, 2], list(range(20))]).iqm()[1] is None


@pytest.mark.parametrize(("count", "least", "most"), [(4, 0.45, 0.5), (16, 0.75, 0.85)])
def test_beating_every_rival_is_not_certainty(count, least, most):
    value, low, high = Sample([100 + np.arange(count)]).improvement(Sample([np.arange(count)]))
    assert (value, high) == (1, 1) and least < low < most


def test_a_share_of_few_members_has_wilsons_interval():
    expected = stats.binomtest(3, 4).proportion_ci(method="wilsoncc")
    [found] = Sample([[1, 2, 3, 4]]).profile(np.array([1.5]))
    assert found == pytest.approx((0.75, *expected), abs=1e-4)


def test_members_that_all_score_the_same_give_no_interval():
    assert str(estimate([500] * 4)) == "500.0"


def test_sixteen_members_have_the_plain_bootstrap_interval():
    scores = np.random.default_rng(0).normal(size=16)
    expected = stats.bootstrap(
        [scores],
        lambda own, axis: stats.trim_mean(own, 0.25, axis),
        method="percentile",
        random_state=0,
    ).confidence_interval
    found = estimate(scores)
    assert (found.low, found.high) == pytest.approx(expected, abs=0.03)


def test_a_run_its_comparison_and_its_curve_agree():
    scores = [7, 1, 4, 30, 9]
    store_run("one", "ppo", "A", scores, curves=[{1000: own} for own in scores])
    own, found = show("one").score, compare("one")
    for table in (found.aggregates, found.returns, found.curves):
        assert table.loc[0, ["value", "low", "high"]].tolist() == [own.iqm, own.low, own.high]


def test_students_t_is_near_enough():
    for freedom in [*np.arange(1, 12, 0.25), 20, 50, 1000]:
        assert student(freedom) == pytest.approx(stats.t.ppf(0.975, freedom), rel=0.02)
