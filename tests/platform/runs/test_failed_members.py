"""A failed member counts: by its last good policy, or else below all others."""

import json

import numpy as np
import pytest

from cavvy.results import Comparison, compare, curve, estimate, show
from cavvy.results.curves import value_after_stop
from tests.platform.stored_runs import interval, noted, store_run

STABLE = [400, 410, 420, 430, 400, 410, 420, 430]
DIVERGED = [500, 500, *[None] * 6]


def test_a_member_that_stopped_counts_by_the_score_that_it_has():
    store_run("shaky", "ppo", "A", [500, 500, *[20] * 6], stopped=dict.fromkeys(range(2, 8), 50))
    run = show("shaky")
    assert (run.score.iqm, run.score.mean, run.score.members, run.score.failed) == (20, 140, 8, 6)
    assert "(6 of 8 failed)" in str(run.score) and str(run.score) in repr(run)
    assert run.to_json()["return"]["failed"] == 6
    found = compare("shaky")
    assert found.returns[["value", "members", "failed"]].to_numpy().tolist() == [[20, 8, 6]]
    assert noted(found, "6 scored by the last good policy")


@pytest.mark.parametrize("lost", [None, np.nan, np.inf])
def test_a_member_with_no_score_ranks_last(lost):
    store_run("one", "ppo", "A", [-10, lost, -30, -20])
    score = show("one").score
    assert (score.iqm, score.mean, score.low, score.failed) == (-25, None, None, 1)
    assert estimate([-10, lost, -30, -20]) == score
    found = compare("one")
    assert not found.normalised
    assert found.aggregates["value"].tolist() == pytest.approx(
        [-25, np.nan, -25, np.nan], nan_ok=True
    )
    json.dumps(found.to_json(), allow_nan=False)


def test_the_survivors_of_a_run_do_not_speak_for_it():
    store_run("diverged", "ppo", "A", DIVERGED)
    run = show("diverged")
    assert (run.score.iqm, str(run.score)) == (None, "- (6 of 8 failed)")
    assert "return: - (6 of 8 failed)" in repr(run)


def test_a_run_under_way_has_no_return_from_those_that_stopped():
    store_run("going", "ppo", "A", [5, None], status="interrupted", stopped={0: 10}, pending=[1])
    assert str(show("going").score) == "- (1 of 2 failed)"


@pytest.mark.parametrize("stable", [STABLE, [400] * 8])
@pytest.mark.parametrize("references", [{}, {"A": (0, 500)}, {"A": (450, 500)}])
def test_an_agent_that_mostly_diverges_loses_to_a_stable_one(stable, references):
    store_run("diverged", "ppo", "A", DIVERGED)
    store_run("stable", "dqn", "A", stable)
    found = compare("*", references=references)
    iqms = found.aggregates.query("statistic == 'iqm'")
    assert found.ranking == ["dqn", "ppo"] and iqms["value"].iloc[0] > iqms["value"].iloc[1]
    assert iqms[["members", "failed"]].to_numpy().tolist() == [[8, 0], [8, 6]]
    assert interval(found.improvement, contender="ppo")[0] == 0.25
    assert found.returns["value"].isna().tolist() == [True, False]
    assert found.members["failed"].sum() == 6 and "ranks last" in found.method


def test_an_environment_in_which_a_contender_failed_entirely_counts_against_it():
    store_run("ppo-a", "ppo", "A", [10] * 4)
    store_run("ppo-b", "ppo", "B", [None] * 4, status="failed")
    store_run("dqn-a", "dqn", "A", [8] * 4)
    store_run("dqn-b", "dqn", "B", [6] * 4)
    found = compare("*", references={"A": (0, 10), "B": (0, 10)})
    assert found.envs == ["A", "B"]
    assert found.aggregates.query("statistic == 'mean'")["value"].tolist() == [0.7, 0.5]
    assert interval(found.improvement, contender="ppo")[0] == 0.5
    alone = compare("ppo-*")
    assert alone.envs == ["A", "B"] and "B (no returns)" in alone.method
    json.dumps(alone.to_json(), allow_nan=False)


def test_a_search_counts_the_winners_that_it_lacks():
    won = {"reported": [1], "winner": 1}
    store_run("half", "ppo", "A", [0, 10, None, None], job="pbt", seeds=2, outcome=won)
    store_run("none", "dqn", "A", [None] * 9, job="tune", seeds=1, confirm_seeds=3, status="failed")
    assert (show("half").score.failed, show("none").score.failed) == (1, 3)
    assert compare("*").returns[["members", "failed"]].to_numpy().tolist() == [[2, 1], [3, 3]]


def test_estimates_stored_over_survivors_are_worked_out_again():
    old = {"iqm": 9.0, "mean": 9.0, "low": 9.0, "high": 9.0}
    trial = {"trial": 0, "members": [0, 1], "return": old}
    outcome = {"confirmed": [trial], "best": trial, "reported": [0, 1]}
    store_run("tuned", "ppo", "A", [9, None], job="tune", outcome=outcome)
    outcome = {"mixture_return": old, "conclusions": [{"member": 0, "mixture_return": 9.0}]}
    store_run("mixed", "ppo", "A", [9, None], job="imitate", outcome=outcome)
    for found in (show("tuned").outcome["best"]["return"], show("mixed").outcome["mixture_return"]):
        assert (found["iqm"], found["low"], found["failed"]) == (None, None, 1)


def test_a_curve_keeps_the_members_that_failed():
    curves = [{100: 1, 200: 10, 300: 20}, {100: 2, 200: 12, 300: 30}, {100: 50}, {100: 60}]
    common = {"curves": curves, "stopped": {2: 150, 3: 250}, "steps": 300}
    store_run("scored", "ppo", "A", [20, 30, 4, None], **common)
    store_run("lost", "dqn", "A", [20, 30, None, None], **common)
    found = compare("*").curves
    expected = [26, 11, 12, 26, 11, np.nan]
    assert found["value"].tolist() == pytest.approx(expected, nan_ok=True)
    assert set(found["failed"]) == {2}


def test_the_curve_of_one_run_does_not_rise_when_its_members_fail():
    curves = [{100: 10, 200: 30}, {100: 10, 200: 50}, {100: 2}, {100: 2}]
    store_run("run", "ppo", "A", [30, 50, 4, None], curves=curves, stopped={2: 150, 3: 150})
    assert curve("run", "eval/return")["mean"].tolist() == [6, (30 + 50 + 4 + 4) / 4]


def test_a_greedy_score_does_not_stand_in_for_a_training_return():
    logged = np.array([1.0, 2.0])
    found = [value_after_stop("rollout/return", own, logged) for own in (9, -np.inf)]
    assert found == [2, -np.inf]


@pytest.fixture
def comparison():
    store_run("shaky", "ppo", "A", [1, 2, 3, None], curves=[{10: own} for own in range(4)])
    store_run("stable", "dqn", "A", [3, 4, 5, 6], curves=[{10: own} for own in range(4)])
    return compare("*")


def test_tables_give_the_failures_beside_the_iqm(comparison):
    assert "2 ppo 1.5 4 1 0.03" in " ".join(repr(comparison).split())
    assert "2 & ppo & 1.5 & 4 & 1 & " in comparison.render("latex").decode()
    assert "iqm,ppo,,,1.5,,,4,1," in comparison.render("csv").decode()


@pytest.mark.parametrize("kind", ["curves", "intervals", "profiles", "improvement"])
def test_figures_give_the_failures_beside_the_name(comparison, kind):
    pytest.importorskip("matplotlib")
    assert b"ppo (1 of 4 failed)" in comparison.render(kind, ".svg")


def test_a_comparison_stored_without_counts_still_prints(comparison):
    stored = comparison.to_json()
    for row in stored["aggregates"] + stored["curves"] + stored["members"]:
        del row["failed"]
    old = Comparison.from_json(stored)
    assert repr(old) == repr(comparison)
    assert old.render("csv") and old.to_json()["aggregates"][0]["failed"] is None
