"""The statistics of a comparison, its ranking and its labels."""

import json

import numpy as np
import pytest
from scipy import stats

from cavvy import InputError
from cavvy.results import Comparison, compare, estimate, show
from cavvy.results.bootstrap import Sample
from tests.platform.stored_runs import interval, noted, store_run

# From rliable 1.2.0 with arch 7.2.0, on the matrices of `matrices`, after np.random.seed(0):
# get_interval_estimates of aggregate_iqm, _mean, _median and _optimality_gap with reps=20_000
# (and again with task_bootstrap=True), create_performance_profile with reps=5_000, and
# get_interval_estimates of probability_of_improvement with reps=2_000. Each is (value, low, high).
RLIABLE = {
    ("a", "iqm"): (0.5046154, 0.4296058, 0.5742308),
    ("a", "mean"): (0.4972, 0.4176, 0.5774),
    ("a", "median"): (0.492, 0.365, 0.58),
    ("a", "optimality_gap"): (0.5232, 0.4518, 0.5966),
    ("b", "iqm"): (0.4384211, 0.3731579, 0.5042105),
    ("b", "mean"): (0.4477143, 0.3745714, 0.5225786),
    ("b", "median"): (0.5057143, 0.3457143, 0.58),
    ("b", "optimality_gap"): (0.5562857, 0.4842857, 0.6274286),
}
RLIABLE_OVER_TASKS = {"iqm": (0.3296154, 0.6919231), "mean": (0.2996, 0.720405)}
RLIABLE_PROFILE = {0.255: (0.8, 0.7, 0.9), 0.505: (0.48, 0.36, 0.6), 0.755: (0.22, 0.14, 0.32)}
RLIABLE_IMPROVEMENT = (0.5428571, 0.4171071, 0.6585714)


@pytest.fixture
def matrices():
    """Two contenders' [member, environment] scores, stored as returns on five scales."""
    generator, offsets = np.random.default_rng(7), np.linspace(-0.2, 0.2, 5)
    a = generator.normal(0.6, 0.35, (10, 5)).round(2) + offsets
    b = generator.normal(0.45, 0.3, (7, 5)).round(2) + offsets
    for env in range(5):
        store_run(f"a{env}", "a", f"E{env}", a[:, env] * 2**env)
        store_run(f"b{env}", "b", f"E{env}", b[:, env] * 2**env)
    return a, {f"E{env}": (0, 2**env) for env in range(5)}


def test_the_statistics_are_those_of_rliable(matrices):
    found = compare("*", references=matrices[1])
    for (contender, statistic), expected in RLIABLE.items():
        own = interval(found.aggregates, contender=contender, statistic=statistic)
        assert own[0] == pytest.approx(expected[0], abs=1e-7)
        assert own[1:] == pytest.approx(expected[1:], abs=0.01)
    own = interval(found.improvement, contender="a")
    assert own[0] == pytest.approx(RLIABLE_IMPROVEMENT[0], abs=1e-7)
    assert own[1:] == pytest.approx(RLIABLE_IMPROVEMENT[1:], abs=0.015)
    assert interval(found.improvement, contender="b") == pytest.approx(1 - np.array(own)[[0, 2, 1]])
    profile = found.profiles[found.profiles["contender"] == "a"]
    shares = [(matrices[0] > threshold).mean() for threshold in profile["threshold"]]
    assert profile["value"].tolist() == pytest.approx(shares)
    assert (shares[0], shares[-1]) == (1, 0)


def test_profile_bands_are_those_of_rliable(matrices):
    shares = Sample(list(matrices[0].T)).profile(np.array(list(RLIABLE_PROFILE)))
    for own, expected in zip(shares, RLIABLE_PROFILE.values(), strict=True):
        assert own == pytest.approx(expected, abs=0.021)  # One score in 50.


def test_resampling_five_environments_widens_the_intervals_of_rliable(matrices):
    factor = stats.t.ppf(0.975, 4 - 1.25) / 1.96 * np.sqrt(5 / 4)
    found = compare("a*", references=matrices[1], resample_envs=True)
    for statistic, expected in RLIABLE_OVER_TASKS.items():
        value, *ends = interval(found.aggregates, statistic=statistic)
        assert value + (np.array(ends) - value) / factor == pytest.approx(expected, abs=0.025)
    few = compare(["a0", "a1", "a2"], resample_envs=True)
    assert few.aggregates["low"].isna().all() and noted(few, "at least 4 environments")


def test_the_order_of_runs_and_a_trip_through_json_change_nothing(matrices):
    one = compare(["a0", "a1", "b0", "b1"])
    other = compare(["b1", "b0", "a1", "a0"])
    for where in ({"contender": "a", "statistic": "iqm"}, {"contender": "b", "statistic": "mean"}):
        assert interval(one.aggregates, **where) == pytest.approx(
            interval(other.aggregates, **where)
        )
    text = json.dumps(one.to_json(), allow_nan=False)
    assert repr(Comparison.from_json(json.loads(text))) == repr(one)


def test_one_environment_is_compared_in_returns():
    scores = [-500, -120, -100, -90, -80]
    store_run("slow", "ppo", "Acrobot", scores)
    store_run("lone", "dqn", "Acrobot", [-100])
    found = compare(["slow", show("lone")])
    assert not found.normalised
    iqm = interval(found.aggregates, contender="ppo", statistic="iqm")[0]
    assert iqm == pytest.approx(stats.trim_mean(scores, 0.25))
    gap = interval(found.aggregates, contender="dqn", statistic="optimality_gap")
    assert gap[0] == 20
    assert np.isnan(gap[1:]).all()
    assert interval(found.improvement, contender="ppo")[0] == pytest.approx(2.5 / 5)
    assert noted(found, "Too few members", "dqn")
    assert interval(found.aggregates, contender="ppo", statistic="median")[0] == -100
    assert interval(found.aggregates, contender="ppo", statistic="mean")[0] == -178


@pytest.mark.parametrize("scores", [[1, 2, 3, 10], [5, 1, 100], [3, 1, 4, 1, 5, 9, 2, 6, 5, 35]])
def test_the_median_of_one_environment_is_that_of_its_members(scores):
    store_run("one", "ppo", "A", scores)
    assert interval(compare("one").aggregates, statistic="median")[0] == np.median(scores)


def test_an_environment_in_which_nobody_got_anywhere_scores_nothing():
    for agent, scores in {"ppo": [1, 2], "dqn": [3, 5]}.items():
        store_run(f"{agent}-car", agent, "Car", [-200, -200])
        store_run(f"{agent}-a", agent, "A", scores)
    found = compare("*")
    assert found.members.query("env == 'Car'")["score"].tolist() == [0] * 4
    assert interval(found.aggregates, contender="dqn", statistic="mean")[0] == 0.375
    assert "No member beat another on Car" in found.method


def test_environments_weigh_alike_and_their_scales_are_stated():
    store_run("many", "ppo", "A", [10] * 12)
    store_run("few", "ppo", "B", [-200] * 4)
    store_run("rival-a", "dqn", "A", [0, 10])
    store_run("rival-b", "dqn", "B", [-200, -100])
    found = compare("*", references={"a": "-10:10"})
    assert found.references.to_numpy().tolist() == [
        ["A", -10, 10, "given"],
        ["B", -200, -100, "observed"],
    ]
    assert "A -10 to 10 (given); B -200 to -100 (observed)" in found.method
    for statistic in ("iqm", "mean", "median"):
        assert interval(found.aggregates, contender="ppo", statistic=statistic)[0] == 0.5


def test_an_estimate_takes_an_array():
    assert estimate(np.array([0, 1, 3, 1000])).iqm == 2
    assert estimate(np.array([])).iqm is None


def test_curves_join_members_that_logged_at_other_steps_or_stopped_early():
    curves = [{100: 0, 200: 10, 300: 20}, {100: 2, 300: 6}, {100: 4, 200: 7}, {100: 1e6}]
    store_run("short", "ppo", "A", [1, 1, 1, 1], curves=curves)
    store_run("long", "dqn", "A", [1], curves=[{step: step % 2 for step in range(1, 5001)}])
    store_run("none", "sac", "A", [1])
    found = compare("*")
    short = found.curves[found.curves["contender"] == "ppo"]
    assert short["value"].tolist() == pytest.approx([3, 8.5, 13.5])
    assert (short["low"] < short["value"]).all()
    long = found.curves[found.curves["contender"] == "dqn"]
    assert len(long) == 100
    assert long["value"][1:].tolist() == pytest.approx([0.5] * 99, abs=0.02)
    assert noted(found, "no eval/return", "none")


def sweep(count):
    """Contenders that get better with their learning rate."""
    for place in range(count):
        settings = {"learning_rate": 0.000312345678 * (place + 1), "n_steps": 8 + place}
        store_run(f"run{place}", "ppo", "A", place + np.arange(4) / 2, settings=settings)


def test_contenders_are_ranked_and_set_against_the_first():
    sweep(12)
    found = compare("*")
    best, second = "ppo learning_rate=0.00375", "ppo learning_rate=0.00344"
    assert found.ranking == found.contenders[::-1] and found.ranking[:2] == [best, second]
    assert len(found.improvement) == 2 * 11
    lines = [" ".join(line.split()) for line in repr(found).splitlines()]
    assert lines[4].startswith(f"1 {best} 11.8 [")
    assert lines[5].startswith(f"2 {second} 10.8 [") and " 4 0 0.12 [" in lines[5]
    assert f"{best} A n_steps=19" in lines
    assert len(lines) < 3 * 12 + 20


def test_all_pairs_are_given_on_request_and_change_no_number():
    sweep(6)
    some, every = compare("*"), compare("*", all_pairs=True)
    assert len(every.improvement) == 6 * 5
    assert every.improvement[:10].equals(some.improvement)
    assert "Against" in repr(every) and "Against" not in repr(some)


def test_a_label_names_a_contender_everywhere_and_changes_no_number():
    curves = [{10: member} for member in range(4)]
    store_run("one", "ppo", "A", [1, 2, 3, 5], curves=curves)
    store_run("two", "ppo", "A", [3, 4, None, 9], settings={"gamma": 0.9}, curves=curves)
    plain = compare("*")
    found = compare("*", labels={"ppo gamma=0.9": "g=0.9", "one": "Ours"})
    assert found.contenders == ["Ours", "g=0.9"]
    assert "ppo" not in json.dumps(found.to_json()) + found.render("latex").decode()
    assert found.aggregates.iloc[:, 1:].equals(plain.aggregates.iloc[:, 1:])
    assert repr(compare("*", labels=["ppo gamma=0.9=g=0.9", "one=Ours"])) == repr(found)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ({"pppo": "A"}, "Did you mean 'ppo'"),
        ({"ppo": "dqn"}, "would both be called 'dqn'"),
        ({"ppo": "A", "one": "B"}, "two labels"),
        ({"ppo": " "}, "should be text"),
        ({"ppo": "\x1b[2J"}, "should be text"),
        (["ppo"], "NAME=TEXT"),
    ],
)
def test_a_label_that_would_mislead_is_refused(labels, message):
    store_run("one", "ppo", "A", [1])
    store_run("two", "dqn", "A", [1])
    with pytest.raises(InputError, match=message):
        compare("*", labels=labels)
