import dataclasses
import functools

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

import cavvy
from cavvy import results
from cavvy.contracts import PolicyOutput
from cavvy.engine.collector import Collector
from cavvy.engine.envs.config import TRAINING, episode_seed
from cavvy.engine.envs.parallel.subprocesses import SubprocEnvs
from cavvy.engine.episodes import Episodes
from cavvy.registry.catalog import Catalog
from tests.platform.environments import Counting, Noting, Poisoned
from tests.support import env_config, lent, population

SHORT = {"n_steps": 16, "batch_size": 16, "n_epochs": 1}


def collect(made, envs, length, processes=1):
    found = made.spaces(Catalog())
    with lent(made, found, range(envs), processes) as opened:
        assert isinstance(opened, SubprocEnvs) == (processes > 1)
        episodes = Episodes(opened, found, (1, envs), lambda slot, number: 100 * slot + number)
        action = torch.zeros(1, 1, envs, 1, dtype=found.actions.dtype)
        return Collector(episodes, torch.device("cpu"), 0).collect(
            lambda _: PolicyOutput(action), length
        )


@pytest.mark.parametrize("env", [Counting, lambda: gymnasium.wrappers.Autoreset(Counting())])
def test_a_reset_is_never_a_transition(env):
    collection = collect(env_config(env), envs=2, length=12)
    assert collection.steps.valid.sum() == collection.steps.reward.sum() == 24
    assert [ending.length for ending in collection.endings] == [3] * 8


def test_observations_keep_their_values_and_an_ending_keeps_its_final_one():
    steps = collect(env_config(Counting), envs=1, length=6).steps
    assert steps.observation["observation"].flatten().tolist() == [0, 1, 2, 0, 1, 2]
    assert steps.next_observation["observation"].flatten().tolist() == [1, 2, 3, 1, 2, 3]
    assert steps.first.flatten().tolist() == [True, False, False] * 2


def test_stacked_frames_keep_their_values_too():
    steps = collect(
        dataclasses.replace(env_config(Counting), frame_stack=2), envs=1, length=3
    ).steps
    assert steps.next_observation["observation"].view(3, 2).tolist() == [[0, 1], [1, 2], [2, 3]]


def test_a_mask_method_is_obeyed_and_not_asked_once_the_episode_is_over():
    class Alternating(Noting):
        def action_masks(self):
            return [[True, False], [False, True], [True, False]][int(self.seen[0])]

    Noting.actions.clear()
    run = cavvy.train("ppo", Alternating, steps=16, seeds=1, settings=SHORT, eval_every=0)
    assert Noting.actions[:15] == [0, 1, 0] * 5
    policy = cavvy.load(run)
    assert [policy.predict([0], mask=mask) for mask in ([1, 0], [0, 1])] == [0, 1]
    with pytest.warns(UserWarning, match="action masks"):
        policy.predict([0])


def test_a_mask_that_reset_lacks_is_an_error():
    class Late(Counting):
        def step(self, action):
            return *super().step(action)[:4], {"action_mask": [1, 0]}

    with pytest.raises(cavvy.RunError, match="reset's info needs one too"):
        cavvy.evaluate("random", env=Late)


def test_an_envpool_reset_is_never_a_transition():
    pytest.importorskip("envpool")
    collection = collect(env_config("envpool:CartPole-v1", max_episode_steps=3), envs=2, length=12)
    steps = collection.steps
    assert [(ending.length, ending.total_reward) for ending in collection.endings] == [(3, 3)] * 8
    assert steps.truncated.sum() == 8
    speed = steps.next_observation["observation"][..., 1] - steps.observation["observation"][..., 1]
    assert (speed < -0.15).all()  # Every step is a real push to the left.


def test_the_environment_gets_actions_from_its_own_range():
    Noting.actions.clear()
    env = functools.partial(Noting, spaces.Discrete(3, start=-1))
    with population("ppo", env, SHORT) as members:
        members.advance(32)
    assert set(Noting.actions) == {-1, 0, 1}


def test_every_environment_has_its_own_seeds_and_evaluation_has_others():
    with population("ppo", Noting, SHORT | {"n_envs": 8}, seeds=range(10)) as members:
        first = Noting.seeds[-80:]
        Noting.seeds.clear()
        members.advance(128)
        training, Noting.seeds[:] = set(Noting.seeds + first), []
        members.evaluate(5)
        choosing, Noting.seeds[:] = set(Noting.seeds), []
        Noting.played.clear()
        members.evaluate(5, held_out=True)
        held_out = set(Noting.played)  # A copy that is used again first repeats an old reset.
    assert (len(set(first)), len(choosing), len(held_out)) == (80, 5, 50)
    assert not (training & choosing or training & held_out or choosing & held_out)


@pytest.mark.parametrize("field", ["reward", "observation"])
def test_a_nan_stops_its_member_and_no_other(field):
    options = {"steps": 64, "seeds": 3, "workers": 1, "settings": SHORT, "checkpoint_every": 16}
    seed = episode_seed(TRAINING, 1, 0, 0)
    run = cavvy.train("ppo", Poisoned, env_args={"field": field, "seed": seed}, **options)
    assert [member.status for member in run.members] == ["completed", "failed", "completed"]
    assert run.members[1].reason == f"the {field} was NaN or infinite at step 20, in environment 0"
    assert (run.members[1].score, run.score.mean, run.score.failed) == (50, 50, 1)
    last_good = cavvy.evaluate(f"run:{run.name}/1", episodes=1).members[0]
    assert (last_good.steps, last_good.weights_sha256) == (16, run.members[1].weights_sha256)


def test_a_run_fails_only_when_every_member_has():
    with pytest.raises(cavvy.RunError, match=r"Every member failed.*step 20"):
        cavvy.train("ppo", Poisoned, steps=64, workers=1, settings=SHORT, eval_every=0, name="x")
    assert results.show("x").status == "failed"


def test_chosen_info_keys_are_logged():
    run = cavvy.train(
        "ppo", Counting, steps=6, seeds=1, settings={"n_steps": 6}, log_info=["count", "word"]
    )
    assert results.metrics(run.name, "info/count").value.tolist() == [np.mean([1, 2, 3])]
    assert "info/word" not in results.metric_names(run.name)
