"""What a tracker is given of a stored run."""

from collections import defaultdict
from pathlib import Path

import pytest

import cavvy
from cavvy import results
from cavvy.store import runs
from cavvy.store.runs import RunWriter
from cavvy.store.workspace import Workspace
from cavvy.tracking.curves import new_points
from cavvy.tracking.descriptions import tracked_result, tracked_run
from tests.platform.environments import Counting
from tests.platform.stored_runs import store_run

SMALL = {"steps": 48, "workers": 1, "quiet": True, "eval_episodes": 1}
SETTINGS = {"n_steps": 8}
SEARCH = {"learning_rate": "log:1e-4:1e-2"}


def curves(name, cursor=None, members=False):
    workspace, found = Workspace.current(), defaultdict(dict)
    for points in new_points(workspace, runs.find(workspace, name), cursor or {}, members, str):
        for point in points:
            assert point.step not in found[point.key]
            found[point.key][point.step] = point.value
    return dict(found)


def described(name):
    workspace = Workspace.current()
    run = runs.find(workspace, name)
    return tracked_run(workspace, run, Path()).settings, tracked_result(
        workspace, run, None
    ).summary


def test_the_population_is_its_iqm_with_the_interval_that_results_give():
    values = [1, 2, 3, 4, 5, 6, 7, 1000]
    store_run("a", "ppo", "E", values, curves=[{10: 7, 20: value} for value in values])
    expected = results.estimate(values)
    assert curves("a") == {
        "eval/return": {10: 7, 20: (3 + 4 + 5 + 6) / 4},
        "low/eval/return": {20: expected.low},  # Equal values have no interval.
        "high/eval/return": {20: expected.high},
    }
    assert curves("a", members=True)["member-7/eval/return"] == {10: 7, 20: 1000}
    summary = described("a")[1]
    assert (summary["final/return"], summary["low/final/return"]) == (4.5, expected.low)


def test_a_stopped_member_stays_in_returns_and_leaves_losses():
    each = [{10: 2}, {10: 4, 30: 6}, {20: 12, 30: 20}]
    store_run("a", "ppo", "E", [1, 1, 1], curves=each, logged={"loss": each}, stopped={0: 25})
    assert curves("a") == {
        "eval/return": {10: 3, 20: 6, 30: pytest.approx(28 / 3)},
        "loss": {10: 3, 20: 6, 30: 13},
    }


def test_a_member_that_failed_before_it_had_a_return_ranks_last():
    each = [{}, {10: 1}, {10: 3}, {10: 100}]
    store_run("a", "ppo", "E", [None, 1, 1, 1], curves=each, stopped={0: 5})
    assert curves("a")["eval/return"] == {10: 2}


def test_a_curve_goes_on_from_its_cursor_as_if_it_were_sent_whole():
    each = [{10: 1, 20: 2}, {10: 2, 30: 9}, {10: 3, 20: 5, 30: 6}, {10: 4, 20: 7}]
    store_run("a", "ppo", "E", [1] * 4, curves=each)
    whole = curves("a")
    rest = curves("a", {"eval/return": 10, "low/eval/return": 20, "high/eval/return": 10})
    assert rest["eval/return"] == {20: 3.5, 30: 6.5}
    assert rest["low/eval/return"] == {30: whole["low/eval/return"][30]}
    assert rest["high/eval/return"].keys() == {20, 30}


def test_a_step_is_held_back_while_a_running_member_may_still_log_there():
    each = [{10: 1, 20: 1, 30: 1}, {10: 3, 20: 3}]
    store_run("a", "ppo", "E", [1, 1], curves=each, pending=[0, 1], status="running")
    with RunWriter.reopen(Workspace.current(), "a") as writer:
        writer.write([{"index": 0, "steps": 30}, {"index": 1, "steps": 20}])
        assert curves("a") == {"eval/return": {10: 2}}
    assert curves("a") == {"eval/return": {10: 2, 20: 2}}
    assert described("a")[1] == {}


def test_what_pbt_changes_is_a_curve_and_no_parameter():
    options = {"population": 2, "seeds": 1, "interval": 16, "search": SEARCH} | SMALL
    run = cavvy.pbt("a2c", Counting, name="p", settings=SETTINGS, **options)
    found, (settings, summary) = curves("p", members=True), described("p")
    for index in range(2):
        assert found[f"member-{index}/settings/learning_rate"] == {
            own["step"]: own["members"][index]["settings"]["learning_rate"]
            for own in run.outcome["generations"]
        }
    assert found["settings/learning_rate"].keys() == {16, 32, 48}
    assert "learning_rate" not in settings and settings["n_steps"] == 8
    assert summary["winner/learning_rate"] == run.winner.settings["learning_rate"]


def test_what_a_schedule_changes_is_a_curve_too(tmp_path):
    (file := tmp_path / "schedule.json").write_text(
        '[{"step": 0, "settings": {"gamma": 0.5}}, {"step": 16, "settings": {"gamma": 0.75}}]'
    )
    cavvy.train("a2c", Counting, name="s", schedule=file, seeds=1, settings=SETTINGS, **SMALL)
    assert curves("s")["settings/gamma"] == {16: 0.5, 48: 0.75}
    assert "gamma" not in described("s")[0]


def test_the_trials_of_a_search_are_never_pooled():
    options = {"trials": 3, "batch": 2, "seeds": 1, "confirm": 1, "confirm_seeds": 2} | SMALL
    run = cavvy.tune("a2c", Counting, name="t", search=SEARCH, settings=SETTINGS, **options)
    found, best = curves("t"), run.outcome["best"]["trial"]
    trials = {f"trial-{number}/search/objective" for number in range(3)}
    assert {key for key in found if not key.startswith(f"confirmed-{best}/")} == trials
    assert found[f"confirmed-{best}/eval/return"][48] == 3
    assert described("t")[1]["winner/trial"] == best
