import math
import time

import optuna
import pytest

import cavvy
from cavvy import results
from cavvy.engine.learners import population
from cavvy.engine.learners.cohort import Cohort
from cavvy.jobs.search import pbt, tune as tuning
from cavvy.jobs.search.study import Study
from cavvy.specs.jobs import PBTSpec, TuneSpec
from tests.kills import run_and_kill
from tests.platform.dials import Dial, Echo


def tune(agent=Dial, env=Echo, **options):
    usual = {"steps": 50, "trials": 5, "workers": 1, "quiet": True, "eval_episodes": 1}
    usual |= {"search": {"gain": "uniform:0:5"}, "confirm": 2, "confirm_seeds": 2, "seeds": 2}
    return cavvy.tune(agent, env, **usual | options)


def test_the_best_trials_are_confirmed_on_fresh_seeds_and_serve_as_a_preset(workspace):
    run = tune(batch=2, pruner="none")
    table, best = results.trials(run.name), run.to_json()["best"]
    assert table.gain[0] == 1 and table.gain.nunique() == 5
    assert table.value.tolist() == pytest.approx((5 * table.gain).tolist())
    assert best["settings"]["gain"] == table.gain.max()
    assert best["searched"] == best["confirmed"] == best["return"]["mean"] == run.score.mean
    assert [member.seed for member in run.members] == [0, 1] * 5 + [2, 3] * 2
    assert f"--preset run:{run.name}" in repr(run)

    study = optuna.load_study(study_name=run.name, storage=f"sqlite:///{workspace}/cavvy.db")
    assert study.best_params == {"gain": best["settings"]["gain"]}
    again = cavvy.train(Dial, Echo, steps=100, preset=run, settings={"pace": 20}, workers=1)
    assert again.score.mean == cavvy.evaluate(run, workers=1).score.mean == run.score.mean


def test_steady_seeds_beat_one_lucky_seed():
    run = tune(search={"gamble": [True]}, settings={"gain": 60}, steps=10, trials=2, seeds=3)
    assert results.trials(run.name).value.tolist() == pytest.approx([60, 100 / 3])
    assert [(own["trial"], own["confirmed"]) for own in run.outcome["confirmed"]] == [
        (0, 60),
        (1, 0),
    ]


def test_a_diverged_trial_ranks_worst_and_stops_nothing():
    settings = {"gain": -5, "fatal_above": 0}
    run = tune(search={"gain": "choice:-5,9,-3"}, settings=settings, sampler="grid", steps=10)
    table = results.trials(run.name)
    assert table.value.tolist() == [-5, -math.inf, -3]
    assert set(table.state) == {"complete"}  # A failed trial would be hidden from the sampler.
    assert run.outcome["best"]["settings"]["gain"] == -3


def test_structural_settings_split_the_batch():
    search = {"pace": "choice:10,25,30", "gain": "int:1:2"}
    table = results.trials(tune(search=search, sampler="grid", trials=99, pruner="none").name)
    assert len(table) == 6
    assert table.value.tolist() == (table.gain * -(-50 // table.pace)).tolist()


def test_trials_with_larger_collections_are_judged_at_their_own_rungs(workspace):
    search = {"pace": "choice:10,35", "gain": "uniform:0:5"}
    run = tune(search=search, trials=16, batch=4, seeds=1, sampler="random")
    study = optuna.load_study(study_name=run.name, storage=f"sqlite:///{workspace}/cavvy.db")
    rungs = {rung for t in study.trials if t.params["pace"] == 35 for rung in t.intermediate_values}
    assert rungs == {3}
    assert set(results.trials(run.name).state) == {"complete", "pruned"}


def test_a_trial_that_cannot_be_built_fails_alone(capsys):
    def broken(input_shape, output_size):
        raise TypeError("no such layer")

    search = {"network": ["mlp", broken], "explorer": "choice:epsilon,none"}
    run = tune("dqn", "CartPole-v1", search=search, sampler="grid", steps=8, confirm=1, seeds=1)
    assert results.trials(run.name).state.tolist() == ["complete", "complete", "failed", "failed"]
    assert "no such layer" in capsys.readouterr().err


class Brittle(Dial):
    """Raises at a gain of 4, and at a gain of 3 on the seeds that confirm."""

    def learn(self, buffer):
        pairs = zip(self.values.gain.flatten().tolist(), self.members.seeds, strict=True)
        if any(gain == 4 or (gain == 3 and seed > 1) for gain, seed in pairs):
            raise ArithmeticError("too much gain")
        return super().learn(buffer)


@pytest.mark.parametrize("batch", [1, 4])
def test_a_trial_that_raises_fails_alone(batch, capsys):
    run = tune(Brittle, search={"gain": "choice:1,4,2,3"}, sampler="grid", steps=20, batch=batch)
    assert results.trials(run.name).state.tolist() == ["complete", "failed", "complete", "complete"]
    assert [own["settings"]["gain"] for own in run.outcome["confirmed"]] == [2, 1]
    assert "running" not in {member.status for member in run.members}
    assert "Trial 1 failed. ArithmeticError: too much gain" in capsys.readouterr().err


def test_a_fault_that_every_trial_meets_costs_no_trial(monkeypatch):
    whole, complete = tune(batch=2, steps=20), Study.complete

    def complete_and_break(study, values):
        complete(study, values)
        if values:
            patch.setattr(Echo, "step", lambda env, action: 1 / 0)

    with monkeypatch.context() as patch, pytest.raises(cavvy.RunError, match="step failed"):
        patch.setattr(Study, "complete", complete_and_break)
        tune(batch=2, steps=20, name="hurt")
    assert results.trials("hurt").state.tolist() == ["complete"] * 2 + ["running"] * 2
    assert cavvy.resume("hurt", quiet=True).members == whole.members


def test_a_space_that_raises_costs_one_trial():
    def space(trial):
        return {"gain": 1 / (trial.number - 2)}

    with pytest.raises(cavvy.RunError, match="The space failed for trial 2: ZeroDivisionError"):
        tune(search={}, space=space, trials=4, steps=10, name="hurt")
    cavvy.resume("hurt", quiet=True)
    assert results.trials("hurt").state.tolist() == ["complete", "complete", "failed", "complete"]


def test_a_resume_prunes_each_trial_where_it_was_pruned_before(monkeypatch):
    options = {"trials": 12, "batch": 6, "seeds": 1, "sampler": "random", "checkpoint_every": 50}
    whole, prune = tune(**options), Study.prune

    def interrupting(study, reports):
        if prune(study, reports):
            raise KeyboardInterrupt
        return set()

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Study, "prune", interrupting)
        tune(name="hurt", **options)
    assert cavvy.resume("hurt", quiet=True).members == whole.members


def test_an_objective_that_is_never_logged_ends_the_search_after_one_batch():
    with pytest.raises(cavvy.RunError, match="Did you mean 'train/gain'"):
        tune(objective="train/gian", batch=2, name="typo")
    assert len(results.trials("typo")) == 2


@pytest.fixture
def only_training_learns(monkeypatch):
    """The check that a user's agent keeps its seeds apart calls `learn` too."""
    monkeypatch.setattr(population, "require_isolation", lambda *_: None)


@pytest.mark.parametrize("pruner", ["median", "hyperband"])
def test_pruned_trials_stop_costing_anything(pruner, monkeypatch, only_training_learns):
    stacked, learn = [], Dial.learn
    monkeypatch.setattr(Dial, "learn", lambda s, b: stacked.append(len(s.members)) or learn(s, b))
    run = tune(trials=18, batch=6, pruner=pruner, sampler="random", seeds=1)
    table = results.trials(run.name)
    pruned = table[table.state == "pruned"]
    assert len(pruned) and pruned.gain.max() < table.gain.max()
    assert all(
        run.members[n].steps < 50 and run.members[n].reason == "pruned" for n in pruned.trial
    )
    assert 10 * sum(stacked) == sum(member.steps for member in run.members)


def test_a_function_defines_a_conditional_space():
    def space(trial):
        if trial.suggest_categorical("slow", [False, True]):
            return {"pace": 25}
        return {"gain": trial.suggest_float("gain", 2, 3)}

    table = results.trials(tune(search={}, space=space, trials=12, pruner="none").name)[1:]
    assert set(table[table.pace == 25].gain) == {1}
    assert table[table.pace == 10].gain.between(2, 3).all() and table.pace.nunique() == 2


@pytest.mark.parametrize(
    ("method", "at"),
    [
        ((Cohort, "advance"), 13),
        ((Study, "annotate"), 3),
        ((Study, "complete"), 3),
        ((Cohort, "weights"), 9),
    ],
)
def test_a_killed_study_resumes_with_none_left_running(method, at):
    whole = tune(batch=1)
    run_and_kill(lambda: tune(batch=1, name="hurt"), method, at)
    assert results.show("hurt").status == "interrupted"
    resumed = cavvy.resume("hurt", quiet=True)
    assert results.trials("hurt").state.tolist() == ["complete"] * 5
    assert results.trials("hurt").equals(results.trials(whole.name))
    assert (resumed.outcome, len(resumed.members)) == (whole.outcome, len(whole.members))


@pytest.mark.parametrize("sampler", ["tpe", "random"])
def test_five_more_trials_have_five_new_settings(sampler):
    run = cavvy.resume(tune(sampler=sampler), trials=10, quiet=True)
    table = results.trials(run.name)
    assert (table.gain.nunique(), run.outcome["best"]["settings"]["gain"]) == (10, table.gain.max())
    with pytest.raises(cavvy.InputError, match="Extend it with 'trials'"):
        cavvy.resume(run, steps=500)


def test_a_timeout_bounds_the_search(monkeypatch, only_training_learns):
    now, learn, real = [0.0], Dial.learn, time.monotonic

    def slowly(self, buffer):
        now[0] += 1000
        return learn(self, buffer)

    monkeypatch.setattr(Dial, "learn", slowly)
    monkeypatch.setattr(time, "monotonic", lambda: real() + now[0])
    run = tune(trials=50, batch=2, timeout=22_000, pruner="none")
    assert (run.status, run.outcome["trials"], now[0]) == ("completed", 6, 20_000)
    with pytest.raises(cavvy.RunError, match="ran out of time"):
        tune(timeout=1500, name="late")
    assert cavvy.resume("late", timeout=1e9).outcome["trials"] == 5


def test_real_trials_run_across_worker_processes():
    search = {"learning_rate": "log:1e-4:1e-2", "network.hidden": "choice:[4],[8,8]"}
    settings = {"n_steps": 16, "batch_size": 16, "n_epochs": 1}
    run = tune("ppo", "CartPole-v1", search=search, settings=settings, workers=2, batch=3, steps=32)
    table = results.trials(run.name)
    assert (
        table["network.hidden"][0] == [64, 64] and len(set(map(str, table["network.hidden"]))) == 3
    )
    assert cavvy.load(run).predict([0, 0, 0, 0]) in (0, 1)


@pytest.mark.parametrize("agent", ["ppo", "a2c", "vdqn", "dqn", "ddpg", "td3", "sac"])
def test_every_agent_has_a_default_space_that_both_searches_take(agent):
    given = {"agent": agent, "env": "CartPole-v1" if "dqn" in agent else "Pendulum-v1"}
    defaults = tuning.Tune().set_up(TuneSpec.parse(given)).spec.search
    assert {"learning_rate", "gamma"} < defaults.keys()
    fixed = PBTSpec.parse(given | {"settings": {"gamma": 0.9}})
    assert "gamma" not in pbt.PBT().set_up(fixed).spec.search


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sampler": "grid"}, "A grid needs choice or int"),
        ({"search": {}}, "nothing to search by default"),
        ({"search": {"frame_stack": "int:1:4"}}, "changes the environment"),
        ({"pruner": "best"}, "'median', 'hyperband' or 'none'"),
        ({"preset": "run:nothing"}, "no run 'nothing'"),
    ],
)
def test_bad_input_is_refused_before_training(options, message, workspace):
    with pytest.raises(cavvy.InputError, match=message):
        tune(**options)
    assert not workspace.exists()
