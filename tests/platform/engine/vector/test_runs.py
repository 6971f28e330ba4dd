"""Whole jobs in vector environments."""

import numpy as np
import pytest

import cavvy
from cavvy.contracts import Callback
from cavvy.jobs.checking import check_env
from tests.platform.engine.vector import simulators
from tests.platform.engine.vector.simulators import Drift, Lab, clocks

QUICK = {"workers": 1, "quiet": True}
TRAIN = {"eval_every": 0, "eval_episodes": 2, **QUICK}
PPO = {"n_envs": 4, "n_steps": 8, "batch_size": 32, "n_epochs": 2}
SAC = {"n_envs": 4, "learning_starts": 16, "batch_size": 16, "network.hidden": [8], "n_steps": 2}
NORMALISED = {"wrappers": ["NormalizeObservation", "NormalizeReward"]}


def hashes(run):
    return [member.weights_sha256 for member in run.members]


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
@pytest.mark.parametrize("episodes", [4, 300])
def test_a_copy_with_short_episodes_gets_no_more_of_them(mode, episodes):
    arguments = {"mode": mode, "lengths": [1, 10]}
    played = cavvy.evaluate("random", env=clocks, env_args=arguments, episodes=episodes, **QUICK)
    assert (played.score.mean, played.metrics["success_rate"]) == (5.5, 1)


def test_an_episode_that_never_ends_is_capped(monkeypatch):
    monkeypatch.setattr("cavvy.engine.envs.config.EPISODE_CAP", 7)
    played = cavvy.evaluate(
        "random", env=clocks, env_args={"lengths": [2, 99]}, episodes=2, **QUICK
    )
    assert played.score.mean == 4.5


@pytest.mark.parametrize(
    ("agent", "env", "settings", "options"),
    [
        ("ppo", "vector:CartPole-v1", PPO | {"network": "gru"}, {}),
        ("ppo", "torch:CartPole-v1", PPO | {"frame_stack": 2}, {}),
        ("ppo", Lab, PPO, {}),
        ("ppo", simulators.Counters, PPO, {}),
        ("ppo", simulators.SavedCounters, PPO, {"env_args": {"independent": True}}),
        ("sac", Drift, SAC, NORMALISED),
        ("sac", simulators.Goals, SAC | {"buffer": "her", "n_steps": 1}, {}),
        ("sac", "torch:Pendulum-v1", SAC | {"max_episode_steps": 5}, {}),
    ],
)
def test_a_member_is_the_same_alone_resumed_and_evaluated_often(agent, env, settings, options):
    options = TRAIN | options | {"settings": settings}
    whole = cavvy.train(agent, env, steps=192, seeds=2, **options)
    half = cavvy.train(agent, env, steps=96, seeds=1, **options | {"eval_every": 32})
    resumed = cavvy.resume(half, steps=192, **QUICK)
    assert hashes(resumed) == hashes(whole)[:1] != hashes(whole)[1:]


def test_members_that_have_stopped_leave_the_others_as_they_were():
    class StopFirst(Callback):
        def on_update(self, run):
            if len(run.members) == 2:
                run.members[0].stop("enough")

    options = TRAIN | {"settings": PPO, "seeds": 2, "steps": 96}
    for env in ("torch:CartPole-v1", Drift):
        whole = cavvy.train("ppo", env, **options)
        assert (
            hashes(cavvy.train("ppo", env, callbacks=[StopFirst], **options))[1] == hashes(whole)[1]
        )


def test_a_resume_says_when_it_starts_new_episodes(capsys):
    half = cavvy.train(
        "ppo", "vector:Pendulum-v1", steps=32, seeds=1, settings=PPO, **TRAIN, **NORMALISED
    )
    assert cavvy.resume(half, steps=64, workers=1).status == "completed"
    assert "4 copies start new episodes" in " ".join(capsys.readouterr().err.split())


def test_normalising_wrappers_belong_to_the_policy_and_leave_the_score_true():
    run = cavvy.train("ppo", Drift, steps=320, seeds=1, settings=PPO, **TRAIN, **NORMALISED)
    assert run.score.mean < -1000
    assert cavvy.evaluate(run, episodes=2, **QUICK).score.mean == pytest.approx(run.score.mean)
    env = cavvy.load(run).make_env()
    seen = [env.reset(seed=seed)[0] for seed in (0, 1, 2, 3, 0)]
    assert seen[0] == seen[-1] and np.abs(seen).max() < 3 and np.std(seen) > 0.1


def test_a_recording_has_whole_episodes_and_no_reset_rows():
    arguments = {"lengths": [2, 5]}
    cavvy.collect("random", env=clocks, env_args=arguments, episodes=4, name="ticks", **QUICK)
    episodes = cavvy.dataset("ticks")
    times = [own.observations["observation"].ravel().tolist() for own in episodes]
    assert times == [[0, 1, 2], [0, 1, 2, 3, 4, 5]] * 2


def test_members_share_the_only_instance_and_learn_with_a_critic_that_sees_more(capsys):
    settings = PPO | {"n_envs": 32, "batch_size": 128, "learning_rate": 0.01, "gamma": 0}
    env, options = f"{simulators.__file__}:OnlyLab", {"eval_every": 2048, "eval_episodes": 64}
    run = cavvy.train("ppo", env, steps=6144, seeds=2, settings=settings, workers=1, **options)
    said = " ".join(capsys.readouterr().err.split())
    assert "share it and its random generator" in said
    assert run.score.mean > -1.2  # An action of 0 gets -2.
    explained = cavvy.results.metrics(run.name, "train/explained_variance")
    assert explained["value"].iloc[-1] > 0.4  # Without the bonus, it has next to nothing to go by.


def test_a_larger_population_gets_a_new_process_for_the_only_instance():
    env, options = f"{simulators.__file__}:OnlyLab", {"settings": PPO, "steps": 32, **QUICK}
    assert cavvy.tune("ppo", env, trials=2, seeds=1, **options).status == "completed"


def test_a_members_random_play_over_many_rounds_is_the_same_beside_another(monkeypatch):
    monkeypatch.setattr("cavvy.engine.evaluator._VECTOR_SIDE_BY_SIDE", 2)
    run = cavvy.train("ppo", "vector:CartPole-v1", steps=32, seeds=3, settings=PPO, **TRAIN)
    options = {"episodes": 8, "stochastic": True, **QUICK}
    together = [own.score for own in cavvy.evaluate(run, **options).members]
    assert together == [
        cavvy.evaluate(f"run:{run.name}/{n}", **options).score.mean for n in range(3)
    ]


def test_a_callback_reaches_its_members_instance_alone():
    class Storm(Callback):
        def on_update(self, run):
            run.members[0].set_attr("wind", 5.0)
            winds[:] = [own.get_attr("wind") for own in run.members]

    winds = []
    cavvy.train("ppo", Drift, steps=64, seeds=2, settings=PPO, callbacks=[Storm], **TRAIN)
    assert winds == [[5.0], [0.1]]


def test_check_says_who_gets_an_instance_and_whether_resume_is_exact():
    found = [check_env(env) for env in (Drift, "torch:Acrobot-v1", clocks)]
    wanted = [("each member", True), ("each cohort", True), ("each member", False)]
    assert [(own.vector, own.replayable) for own in found] == wanted


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        (simulators.Silent, {}, "does not say when it resets"),
        (simulators.Misshapen, {}, r"reward has shape \(2,\)"),
        (simulators.fixed_size, {}, "Let it take num_envs"),
        (simulators.ignores_size, {}, "Asked for num_envs=1, the environment made 4"),
        (Drift, {"env_args": {"num_envs": 8}}, "Give the setting n_envs"),
        (Drift, {"settings": {"max_episode_steps": 3}}, "keeps its own time limit"),
        (Drift, {"wrappers": ["gymnasium.wrappers.ClipAction"]}, "Give a VectorWrapper"),
        (Drift, {"wrappers": ["ClipActions"]}, "no vector wrapper 'ClipActions'. Did you mean"),
        ("torch:Pendulum-v1", {"wrappers": ["NormalizeReward"]}, "no tensors.*scale_rewards"),
        ("torch:Pendulum-v1", {"wrappers": ["NormalizeObservation"]}, "normalize_observations"),
        ("torch:Hopper-v5", {}, "only CartPole-v1"),
        ("vector:CartPol-v1", {}, "Did you mean 'CartPole-v1'"),
    ],
)
def test_a_mistake_is_named(env, options, message):
    with pytest.raises(cavvy.CavvyError, match=message):
        cavvy.train("ppo", env, steps=8, **TRAIN, **options)
