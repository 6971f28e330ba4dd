"""The queries behind the pages."""

import numpy as np
import pytest

from cavvy import InputError, Point, results
from cavvy.contracts import Episode
from cavvy.store import studies
from cavvy.store.runs import RunWriter
from cavvy.store.workspace import Workspace
from tests.dashboards.sample import ODD


@pytest.fixture
def writer(filled):
    """The run `fast`, which has two members, running again."""
    with RunWriter.reopen(Workspace.current(), "fast") as opened:
        opened.write(status="running")
        yield opened


def log(writer, steps, value, seconds):
    writer.add_history(0, [("x", step, value, seconds) for step in steps])


def test_a_long_series_follows_new_points_and_a_resume(writer):
    log(writer, range(3000), 1.0, seconds=1)
    assert results.metrics("fast", "x")["value"].sum() == 3000
    log(writer, range(3000, 3010), 2.0, seconds=2)
    assert results.metrics("fast", "x")["value"].sum() == 3020
    writer.drop_metrics_after({0: 1999})
    log(writer, range(2000, 3009), 0.0, seconds=3)
    log(writer, range(3009, 3020), 2.0, seconds=3)
    assert results.metrics("fast", "x")["value"].sum() == 2000 + 22


def test_a_lone_spike_survives_in_the_band_and_in_its_member(writer):
    log(writer, range(30_000), 1.0, seconds=1)
    log(writer, [12_345], 99.0, seconds=1)
    log(writer, [20_000], float("inf"), seconds=1)
    band, each = results.curve("fast", "x"), results.member_curves("fast", "x")
    assert max(len(band), len(each)) <= 2000
    assert band.set_index("step")["high"].nlargest(2).tolist() == [99, 1]
    assert each.set_index("step")["value"].idxmax() == 12_345


def test_smoothing_is_a_moving_average_without_a_pull_towards_zero(writer):
    writer.add_history(0, [("x", 1, 4.0, 0), ("x", 2, 10.0, 0)])
    smoothed = results.curve("fast", "x", smoothing=0.5)["mean"]
    assert smoothed.tolist() == pytest.approx([4, (10 + 0.5 * 4) / 1.5])
    with pytest.raises(InputError, match="below 1"):
        results.curve("fast", "x", smoothing=1)


def test_points_stored_together_are_spread_over_the_time_they_took(writer):
    writer.add_history(0, [("x", 10, 1.0, 2), ("x", 20, 2.0, 6), ("x", 30, 3.0, 6)])
    curve = results.curve("fast", "x", against="seconds")
    assert curve[["seconds", "mean"]].to_numpy().tolist() == [[2, 1], [4, 2], [6, 3]]


def test_a_member_leaves_the_band_when_it_stops(writer):
    points = [Point(0, 10, "x", 0), Point(1, 10, "x", 8), Point(1, 20, "x", 6)]
    writer.write([{"index": 0, "steps": 15}], points)
    assert results.curve("fast", "x").to_numpy().tolist() == [[10, 4, 0, 8], [20, 6, 6, 6]]


def test_the_overview_follows_a_run_until_its_process_is_gone(filled):
    def row():
        return results.overview("FAST ppo rival").iloc[0]

    assert (row()["status"], row()["iqm"]) == ("completed", results.show("fast").score.iqm)
    with RunWriter.reopen(Workspace.current(), "fast") as writer:
        writer.write(status="running", spec=writer.run.spec | {"steps": 512})
        assert (row()["status"], row()["progress"]) == ("running", 0.25)
        writer.write([{"index": 1, "steps": 256, "status": "failed", "reason": "it fell"}])
        assert (row()["progress"], row()["note"]) == (0.5, "1 of 2 members failed: it fell")
    assert row()["status"] == "interrupted"


def test_checkpoints_are_named_by_references(filled):
    saved = results.checkpoints(ODD)
    assert saved.groupby("member")["best"].sum().tolist() == [1, 1, 1]
    last = saved.iloc[-1]
    assert last["reference"] == f"run:{ODD}/2@128"
    assert last["weights_sha256"] == results.show(ODD).members[2].weights_sha256


def test_the_winners_path_is_unbroken_and_has_the_schedule(filled):
    run, family = results.show("herd"), results.ancestry("herd")
    path = family[family["winning"]]
    assert path["step"].tolist() == [32, 64, 96, 128]
    assert path["member"].iloc[-1] == run.winner.index
    assert path["parent"].tolist()[1:] == path["member"].tolist()[:-1]
    copies = family[family["parent"] != family["member"]]
    moves = [(m["generation"] + 1, m["member"], m["source"]) for m in run.outcome["lineage"]]
    assert moves and sorted(moves) == list(
        copies[["generation", "member", "parent"]].itertuples(False)
    )
    for entry in results.schedule("herd"):
        assert path.set_index("start")["gamma"][entry["step"]] == entry["settings"]["gamma"]


def test_a_study_shows_which_setting_decided(filled):
    """Small learning rates do best, large ones are pruned, and gamma does nothing."""
    import optuna

    with studies.storage(Workspace.current()) as storage:
        optuna.delete_study(study_name="search", storage=storage)
        sampler = optuna.samplers.RandomSampler(0)
        study = optuna.create_study(storage=storage, study_name="search", sampler=sampler)
        for number in range(24):
            study.enqueue_trial({"learning_rate": 10 ** (-1 - number / 8)})
            trial = study.ask()
            rate = trial.suggest_float("learning_rate", 1e-4, 1e-1, log=True)
            gamma = 1 - trial.suggest_float("1 - gamma", 1e-3, 0.1, log=True)
            trial.set_user_attr("settings", {"learning_rate": rate, "gamma": gamma, "n_steps": 32})
            if number < 8:
                trial.report(50, 2)
                study.tell(trial, state=optuna.trial.TrialState.PRUNED)
            else:
                study.tell(trial, -np.inf if number == 9 else number)
    found = results.study("search")
    assert found.settings == ["learning_rate", "gamma"]
    assert found.importances["setting"].tolist() == ["learning_rate", "gamma"]
    assert found.importances["importance"].sum() == pytest.approx(1)
    assert found.trials["state"][7:11].tolist() == ["pruned", "complete", "diverged", "complete"]
    assert found.trials["best"][7:11].fillna(0).tolist() == [0, 8, 8, 10]
    assert found.rungs.iloc[0].tolist() == [0, "pruned", 64, 50]
    positions = found.coordinates.query("axis == 'learning_rate'")["position"]
    assert positions.tolist() == pytest.approx(np.linspace(1, 0, 24).tolist())


def test_a_trace_has_the_return_that_the_critic_should_have_predicted():
    given = {"observations": None, "rewards": np.array([1.0, 2, 4]), "values": np.zeros(3)}
    ended = results.trace(Episode(**given, gamma=0.5, terminated=True))
    assert ended.query("series == 'return that followed'")["value"].tolist() == [3, 4, 4]
    cut_short = results.trace(Episode(**given, gamma=0.5, truncated=True))
    assert set(cut_short["series"]) == {"reward", "critic's value"}


def test_a_long_trace_keeps_its_one_reward_and_its_probabilities_add_up():
    rewards, left = np.arange(10_001) == 7777, np.random.default_rng(0).random(10_001)
    chances = np.stack([left, 1 - left], axis=1)
    episode = Episode(observations=None, rewards=rewards, probabilities=chances)
    found = results.trace(episode, ["left", "right"], most=100)
    assert found["series"].value_counts().max() <= 100
    assert found.query("series == 'reward' and value == 1")["step"].tolist() == [7777]
    totals = found.query("quantity == 'probability'").groupby("step")["value"].sum()
    assert np.allclose(totals, 1)
