"""What an environment returns is taken as it is, or refused."""

import functools

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

import cavvy
from cavvy import results
from cavvy.contracts import PolicyInput
from cavvy.jobs import measure_dataset
from cavvy.jobs.checking import check_env
from tests.platform import unruly
from tests.platform.engine.test_env_traits import HERE, SHORT, train
from tests.platform.environments import Counting
from tests.support import learner

LEARNING = {"n_envs": 8, "n_steps": 32, "batch_size": 64, "learning_rate": 3e-3}


@pytest.mark.parametrize(
    ("space", "first", "later", "message"),
    [
        (spaces.Discrete(3), 0, 3, r"observation holds 3, .* Discrete\(3\)"),
        (spaces.Discrete(3, start=1), 1, 0, r"holds 0, .* Discrete\(3, start=1\)"),
        (spaces.Discrete(3), 0, 1.5, "holds 1.5"),
        (spaces.MultiDiscrete([2, 5]), [1, 4], [2, 4], r"holds 2, .* MultiDiscrete\(\[2 5\]\)"),
        (spaces.MultiBinary(2), [0, 1], [0, 2], r"holds 2, .* MultiBinary\(2\)"),
        (spaces.Box(0, 255, (2,), np.uint8), [0, 1], np.float32([0, 0.5]), "holds 0.5, .*uint8"),
        (spaces.Box(0, 255, (2,), np.uint8), [0, 1], np.array([0, 256]), "holds 256, .*uint8"),
        (spaces.Dict(door=spaces.Discrete(2)), {"door": 0}, {"door": -1}, "'door' holds -1"),
    ],
)
@pytest.mark.parametrize("at", [1, 1100])
def test_a_value_outside_its_space_is_named_at_any_step(space, first, later, message, at):
    env = functools.partial(unruly.Scripted, space, first, later, at + 1, at)
    with pytest.raises(cavvy.InputError, match=message):
        cavvy.evaluate("random", env=env, episodes=1, **HERE)


def test_whole_floats_and_any_mark_after_a_termination_are_fine():
    env = functools.partial(unruly.Scripted, spaces.Discrete(3), 2.0, 3, at=3)
    [episode] = cavvy.dataset(cavvy.collect("random", env=env, episodes=1, **HERE))
    assert episode.observations["observation"].tolist() == [2, 2, 2, 3]
    with pytest.raises(cavvy.InputError, match="holds 3"):
        cavvy.load("random", env=env).predict(3)


@pytest.mark.parametrize("declared", ["float64", "float32"])
def test_heuristics_and_recordings_get_every_digit(declared):
    policy = "heuristic:tests.platform.unruly:read_stamp"
    run = cavvy.collect(policy, env=unruly.Stamps, env_args={"declared": declared}, **HERE)
    seen = {own.observations["observation"][0, 0] for own in cavvy.dataset(run)}
    assert (run.score.mean, seen) == (1, {1_800_000_001, 1_800_000_021})


@pytest.mark.parametrize("agent", ["ppo", "dqn"])
def test_digits_last_until_they_are_normalised(agent):
    quick = {"learning_starts": 64, "learning_rate": 3e-3, "train_freq": 1, "n_envs": 8}
    settings = (LEARNING if agent == "ppo" else quick) | {"normalize_observations": True}
    run = cavvy.train(agent, unruly.Stamps, steps=1024, seeds=2, settings=settings, **HERE)
    assert [member.score for member in run.members] == [1, 1]
    assert cavvy.load(run).predict([[1_800_000_001.0], [1_800_000_021.0]]).tolist() == [0, 1]


@pytest.mark.parametrize("frames", [1, 2])
def test_a_mask_in_the_observation_is_obeyed(frames):
    run = train(unruly.Lanes, settings=SHORT | {"frame_stack": frames})
    assert set(results.metrics(run.name, "rollout/return").value) == {3} == {run.score.mean}
    policy = cavvy.load(run)
    env = policy.make_env()
    for seed in range(8):
        assert policy.predict(env.reset(seed=seed)[0]) == env.unwrapped.open


class Paying(Counting):
    def __init__(self, rewards):
        super().__init__(len(rewards))
        self.rewards = rewards

    def step(self, action):
        seen, _, over, *rest = super().step(action)
        return seen, self.rewards[int(seen[0]) - 1], np.array([over]) if over else over, *rest


def test_a_reward_may_be_a_number_or_an_array_of_one():
    env = functools.partial(Paying, [0.1, np.array([2.0]), np.array([[4]]), np.float32(8)])
    assert train(env).score.mean == pytest.approx(14.1)
    [episode] = cavvy.dataset(cavvy.collect("random", env=env, episodes=1, **HERE))
    assert episode.rewards.tolist() == [0.1, 2, 4, 8]


@pytest.mark.parametrize("before", [0, 1100])
def test_several_rewards_are_refused_with_no_advice_to_resume(before):
    env = functools.partial(Paying, [0.0] * before + [np.array([1.0, 2.0])])
    with pytest.raises(cavvy.CavvyError, match=r"reward must be one number.*1\., 2\.") as refusal:
        train(env, eval_every=0)
    assert "resume" not in str(refusal.value)


class Silent(Counting):
    """Says that it succeeded if the action is 1, and otherwise says nothing."""

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0] + 1, {}

    def step(self, action):
        return self.seen, float(action), True, False, {"is_success": True} if action else {}


def test_an_episode_that_never_sets_the_success_flag_failed():
    run = cavvy.collect("random", env=Silent, episodes=40, **HERE)
    assert 0 < run.score.mean < 1
    assert run.metrics["success_rate"] == run.score.mean
    assert measure_dataset(run)["success_rate"] == run.score.mean
    assert [len(episode.infos) for episode in cavvy.dataset(run)] == [1] * 40
    untrained = train(Silent, seeds=12, steps=20, settings=SHORT | {"learning_rate": 0})
    members = cavvy.evaluate(untrained, **HERE).members
    assert {member.score for member in members} == {0, 1}
    assert all(member.metrics["success_rate"] == member.score for member in members)
    assert cavvy.evaluate("random", env=Counting, **HERE).metrics["success_rate"] is None


def test_an_info_key_that_never_came_is_named(capsys):
    train(Counting, log_info=["count", "cuont"])
    said = capsys.readouterr().err
    assert "never had a number under 'cuont'" in said and "'count'" not in said


@pytest.mark.parametrize(
    ("env", "extra"),
    [
        ("MountainCar-v0", "gymnasium"),
        (lambda: gymnasium.make("Pendulum-v1"), "gymnasium"),
        ("envpool:Pendulum-v1", "envpool"),
        ("pettingzoo:mpe2.simple_v3", "mpe2"),
    ],
)
@pytest.mark.parametrize("limit", [10, 230])
def test_max_episode_steps_replaces_the_registered_limit(env, extra, limit):
    pytest.importorskip(extra)
    settings = {"max_episode_steps": limit}
    run = cavvy.collect("random", env=env, episodes=1, settings=settings, **HERE)
    assert [(len(own), own.truncated) for own in cavvy.dataset(run)] == [(limit, True)]


def test_envpools_largest_limit_is_none_and_its_games_for_two_are_refused():
    pytest.importorskip("envpool")
    policy = "heuristic:tests.platform.unruly:always_one"  # It walks off the cliff for ever.
    run = cavvy.evaluate(policy, env="envpool:CliffWalking-v1", episodes=1, **HERE)
    assert (run.metrics["avg_length"], run.members[0].capped) == (10_000, 1)
    with pytest.raises(cavvy.InputError, match="TicTacToe-v1 has several players"):
        check_env("envpool:TicTacToe-v1")


@pytest.mark.parametrize("extra", [{}, {"use_sde": True, "log_std_init": -2}])
def test_a_policy_learns_in_the_environments_units(extra):
    settings = LEARNING | {"normalize_observations": True} | extra
    run = cavvy.train("ppo", unruly.Valve, steps=3072, seeds=2, settings=settings, **HERE)
    assert min(member.score for member in run.members) > -0.008  # Always 50 earns -0.013.


@pytest.mark.parametrize(("scales", "mean", "deviation"), [(True, 50, 50), (False, 0, 1)])
@pytest.mark.parametrize("agent", ["ppo", "a2c", "mappo", "mat"])
def test_an_untrained_policy_spans_its_bounds(agent, scales, mean, deviation):
    one = learner(agent, unruly.Valve, {} if scales else {"scale_actions": False})
    seen, first = {"observation": torch.zeros(1, 1, 1, 1)}, torch.ones(1, 1, 1, dtype=torch.bool)
    with torch.no_grad():
        normal = one.act(PolicyInput(observation=seen, first=first)).distribution
    assert float(normal.mean) == pytest.approx(mean, abs=2)
    assert float(normal.log_std.detach().exp()) == pytest.approx(deviation)


def test_zoo_presets_and_stored_settings_keep_their_units():
    pytest.importorskip("rl_zoo3")
    run = train("Pendulum-v1", preset="zoo", steps=20, eval_episodes=1)
    assert run.members[0].settings["scale_actions"] is False
    stored = train("Pendulum-v1", steps=20, eval_episodes=1).members[0].settings
    assert stored.pop("scale_actions") and not stored.pop("isolate_envs")
    again = train("Pendulum-v1", steps=20, eval_episodes=1, settings=stored)
    assert again.members[0].settings["scale_actions"] is False
