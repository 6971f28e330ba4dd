"""Copies that disturb each other, state that carries over, and global generators."""

import random
import re

import numpy as np
import pytest

import cavvy
from cavvy import results
from cavvy.engine.envs.config import HELD_OUT, episode_seed
from cavvy.jobs.checking import check_env
from tests.platform import unruly
from tests.platform.environments import Counting

SHORT = {"n_envs": 2, "n_steps": 10, "batch_size": 20, "n_epochs": 1}
HERE = {"workers": 1, "quiet": True}


def train(env, **options):
    options = {"steps": 40, "seeds": 2, "settings": SHORT, "eval_every": 20} | HERE | options
    return cavvy.train("ppo", env, **options)


def essence(run):
    return [(member.weights_sha256, member.returns) for member in run.members]


def found(run):
    return run.provenance["environment"]


@pytest.mark.parametrize(("env", "score"), [(unruly.Tank, 12), (unruly.Solver, 7)])
def test_copies_that_cannot_share_a_process_each_get_one(env, score):
    run = train(env)
    assert [member.returns for member in run.members] == [[score] * 10] * 2
    assert set(results.metrics(run.name, "rollout/return").value) == {score}
    assert found(run)["copies"] == "one per process"


def test_noise_does_not_hide_a_shared_world_and_isolated_copies_are_filmed():
    pytest.importorskip("av")
    run = cavvy.collect("random", env=unruly.NoisyTank, episodes=3, video=True, **HERE)
    assert [(len(own), bool(own.video)) for own in cavvy.dataset(run)] == [(12, True)] * 3


def test_a_counter_in_a_script_starts_where_the_script_left_it():
    count = [0]

    class Tickets(Counting):
        def reset(self, *, seed=None, options=None):
            count[0] += 1
            return super().reset(seed=seed)

        def step(self, action):
            return self.seen, float(count[0]), True, False, {}

    run = cavvy.evaluate("random", env=Tickets, episodes=4, **HERE)
    assert run.members[0].returns == [1, 2, 3, 4]


def test_a_setting_keeps_every_copy_out_of_this_process():
    before = unruly.Loud.builds
    report = check_env(unruly.Loud, settings={"isolate_envs": True})
    assert (report.copies, report.random_return) == ("one per process", 3)
    assert unruly.Loud.builds == before


def test_the_only_copy_on_the_machine_trains_evaluates_records_and_resumes(tmp_path):
    port = tmp_path / "port"
    one = {"seeds": 1, "settings": SHORT | {"n_envs": 1}, "eval_episodes": 2, "eval_every": 10}
    with pytest.raises(cavvy.InputError, match=r"needs 4 at once. Give --seeds 1 --set n_envs=1"):
        train(unruly.Arm, env_args={"port": str(port)})
    port.write_text("")
    half = train(unruly.Arm, env_args={"port": str(port)}, **one)
    assert found(half)["copies"] == "one per machine"
    assert len(port.read_text().split()) == 3  # Two for the probe.
    whole = cavvy.resume(half, steps=80, quiet=True)
    assert essence(whole) == essence(train("CartPole-v1", steps=80, **one))
    both = train("CartPole-v1")
    there = {"env": unruly.Arm, "env_args": {"port": str(port)}, "episodes": 2, "quiet": True}
    assert essence(cavvy.collect(both, **there)) == essence(cavvy.collect(both, episodes=2, **HERE))


def test_a_device_that_makes_the_second_copy_wait_is_found_too(tmp_path):
    arguments = {"port": str(tmp_path / "port"), "waits": True}
    with pytest.raises(cavvy.InputError, match=r"Only one .*Arm can be open.*Train or tune one"):
        cavvy.pbt("ppo", unruly.Arm, env_args=arguments, **HERE)


@pytest.mark.parametrize("env", [unruly.Weeks, unruly.Cycled, unruly.Saving])
def test_every_evaluation_plays_its_episodes_in_order_from_the_start(env):
    run = train(env)
    assert [member.returns for member in run.members] == [[3 * week for week in range(10)]] * 2
    assert set(results.metrics(run.name, "eval/return").value) == {6}


def test_state_that_random_play_never_moves_is_found_while_evaluating():
    given = {"env": unruly.Ladder, "episodes": 70, **HERE}
    policy = "heuristic:tests.platform.unruly:always_one"
    run = cavvy.evaluate(policy, **given)
    assert not found(run)["carries_state"]
    assert run.members[0].returns == list(range(1, 71))
    recorded = cavvy.dataset(cavvy.collect(policy, **given))
    assert [episode.total_reward for episode in recorded] == list(range(1, 71))


def test_a_recording_goes_on_in_order_after_a_fault(monkeypatch):
    reset = unruly.Weeks.reset
    with monkeypatch.context() as patch, pytest.raises(cavvy.RunError, match="ZeroDivision"):
        patch.setattr(
            unruly.Weeks, "reset", lambda env, seed: 1 / (env.week - 99) and reset(env, seed=seed)
        )
        cavvy.collect("random", env=unruly.Weeks, episodes=140, name="cut", **HERE)
    assert len(cavvy.dataset("cut")) == 64
    cavvy.resume("cut", quiet=True)
    assert [own.total_reward for own in cavvy.dataset("cut")] == [3 * n for n in range(140)]


@pytest.mark.parametrize(
    ("env", "wrappers"),
    [
        (unruly.PaidWeeks, []),
        (unruly.Saving, []),
        (unruly.Lottery, []),
        ("CartPole-v1", [unruly.Heavier]),
        ("Pendulum-v1", ["NormalizeObservation", "NormalizeReward"]),
    ],
)
def test_resuming_restores_what_carries_over(env, wrappers, capsys):
    options = {"wrappers": wrappers, "eval_episodes": 2, "eval_every": 0}
    whole, half = (train(env, steps=steps, **options) for steps in (160, 100))
    assert essence(cavvy.resume(half, steps=160)) == essence(whole)
    assert "not exact" not in capsys.readouterr().err


def test_resuming_names_what_it_could_not_restore(capsys):
    cavvy.resume(train(unruly.Cycled), steps=80)
    assert (
        "Could not restore this state of the environment: Cycled.weeks." in capsys.readouterr().err
    )
    assert "Cycled.weeks" in check_env(unruly.Cycled).problems[0]


def test_resuming_names_the_state_of_a_class_that_was_renamed(monkeypatch, capsys):
    half = train("tests.platform.unruly:PaidWeeks")
    monkeypatch.setattr(unruly, "PaidWeeks", type("Months", (unruly.PaidWeeks,), {}))
    assert cavvy.resume(half, steps=80).steps == 80
    assert re.search(r"Could not restore .* PaidWeeks\.week", capsys.readouterr().err)


def test_global_generators_are_seeded_and_left_as_they_were():
    np.random.seed(5), random.seed(5)
    first = train(unruly.Lottery)
    assert (np.random.rand(), random.random()) == (
        np.random.RandomState(5).rand(),
        random.Random(5).random(),
    )
    assert found(first)["generators"] == ["np.random", "random", "torch"]
    assert essence(train(unruly.Lottery, eval_every=0)) == essence(first)
    assert essence(train(unruly.Lottery, seeds=1, seed=1))[0][0] == essence(first)[1][0]


def test_an_environment_that_seeds_numpy_itself_gives_what_a_plain_loop_gives():
    class Legacy(Counting):
        def reset(self, *, seed=None, options=None):
            np.random.seed(seed)
            return super().reset(seed=seed)

        def step(self, action):
            seen, _, *rest = super().step(action)
            return seen, np.random.randn(), *rest

    run = cavvy.evaluate("random", env=Legacy, episodes=50, **HERE)
    seeds = [episode_seed(HELD_OUT, 0, 0, number) for number in range(50)]
    expected = [np.random.RandomState(seed).randn(3).sum() for seed in seeds]
    assert run.members[0].returns == pytest.approx(expected)


def test_copies_are_built_once():
    unruly.Loud.builds = 0
    train(unruly.Loud, steps=200)
    assert unruly.Loud.builds == 2 + 4 + 2  # For the probe, for training and for evaluation.
    unruly.Loud.builds = 0
    small = {"trials": 6, "batch": 2, "seeds": 1, "confirm": 1, "confirm_seeds": 2}
    search = {"learning_rate": "log:1e-4:1e-2"}
    cavvy.tune("ppo", unruly.Loud, steps=40, settings=SHORT, search=search, **small, **HERE)
    assert unruly.Loud.builds == 2 + 4 + 2


def test_check_prints_what_it_found(cavvy):
    printed = cavvy("check", "tests.platform.unruly:Weeks", "--wrapper", "NormalizeObservation").out
    rows = {" ".join(line.split()) for line in printed.splitlines()}
    expected = {"carries state yes", "carried Weeks.week", "copies many", "global generators none"}
    assert expected | {"running statistics NormalizeObservation"} <= rows
