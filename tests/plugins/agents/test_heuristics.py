"""Users' functions as policies, as explorers and as rewards."""

from functools import partial

import numpy as np
import pytest
import torch

import cavvy
from cavvy.contracts import PolicyInput
from cavvy.stacked.rows import join
from cavvy.testing import BestAction, ConstantReward, Recall
from tests.support import learner, population

RULES = """
def remember(cue, observation):
    '''Keeps the cue of a continuous Recall, and raises if it is called after the answer.'''
    assert cue != "answered"
    cue = cue or float(observation[1] - observation[0])
    return "answered" if observation[2] else cue, [cue / 2]
"""


def count(state, observation):
    state = (state or 0) + 1
    return state, [state / 10]


def act(policy, first):
    first = torch.tensor(first).view(len(policy.members), 1, -1)
    inputs = PolicyInput(observation={"observation": torch.zeros(*first.shape, 3)}, first=first)
    return (policy.act(inputs).action * 10).round().flatten().tolist()


def test_a_function_in_a_file_is_a_policy(tmp_path):
    (tmp_path / "rules.py").write_text(RULES)
    reference, env = f"heuristic:{tmp_path}/rules.py:remember", partial(Recall, continuous=True)
    # 19 episodes leave most of the 16 environments idle while the last three are played.
    result = cavvy.evaluate(reference, env=env, episodes=19, workers=1, quiet=True)
    assert result.to_json()["return"]["mean"] == 1


def test_state_is_kept_for_each_environment_and_forgotten_with_the_episode():
    policy = learner("heuristic", "Pendulum-v1", {"function": count, "n_envs": 2})
    assert act(policy, [True, True]) == [1, 1]
    assert act(policy, [False, False]) == [2, 2]
    assert act(policy, [True, False]) == [1, 3]
    resumed = learner("heuristic", "Pendulum-v1", {"function": count, "n_envs": 2})
    resumed.restore(policy.state())
    assert act(resumed, [False, False]) == [2, 4]


def test_a_copied_member_keeps_the_state_of_its_own_episodes():
    policy = learner("heuristic", "Pendulum-v1", {"function": count}, seeds=(0, 1))
    act(policy, [True, True])
    assert act(policy, [False, True]) == [2, 1]
    policy.restore({key: value[[0, 0]] for key, value in policy.state().items()})
    assert act(policy, [False, False]) == [3, 2]


def test_state_that_cannot_be_saved_is_reported():
    policy = learner("heuristic", "Pendulum-v1", {"function": lambda *_: (object(), [0])})
    act(policy, [True])
    with pytest.warns(UserWarning, match="not plain data"):
        policy.state()


@pytest.mark.parametrize(
    ("env", "answer", "message"),
    [
        ("CartPole-v1", (None, 2), r"2 is not an action in Discrete\(2\)"),
        ("CartPole-v1", (None, 0.5), "0.5 is not an action"),
        ("CartPole-v1", (None, "left"), "'left' is not an action"),
        ("CartPole-v1", (None, None), "None is not an action"),
        ("CartPole-v1", 1, r"should return \(state, action\), not 1"),
        ("Pendulum-v1", (None, [2.5]), r"\[2.5\] is not an action in Box"),
        ("Pendulum-v1", (None, [0, 0]), r"\[0, 0\] is not an action in Box"),
        ("Pendulum-v1", (None, [np.nan]), r"\[nan\] is not an action in Box"),
        (Recall, (None, 0), "the action mask forbids 0"),
    ],
)
def test_a_wrong_answer_is_named(env, answer, message):
    with (
        population("heuristic", env, {"function": lambda *_: answer}) as members,
        pytest.raises(cavvy.RunError, match=message),
    ):
        members.advance(1)


def test_the_explorer_follows_the_function_with_epsilons_chance():
    settings = {
        "n_envs": 2000,
        "explorer": "heuristic",
        "explorer.function": lambda state, observation: (None, [0.123]),
        "exploration_initial_eps": 1.0,
        "exploration_final_eps": 0.0,
        "exploration_fraction": 1.0,
    }
    policy = learner("sac", partial(BestAction, True), settings, total=1000)
    policy.progress.steps = 750
    first = torch.ones(1, 1, 2000, dtype=torch.bool)
    inputs = PolicyInput(observation={"observation": torch.ones(1, 1, 2000, 1)}, first=first)
    followed = policy.explore(inputs).action == 0.123
    assert followed.float().mean() == pytest.approx(0.25, abs=0.04)


def bonus(observation, action, reward):
    return observation[0] * action - 3 * reward


def test_each_member_learns_its_own_share_of_the_bonus_and_scores_the_true_reward():
    settings = {"reward": "intrinsic", "reward.function": bonus, "network.hidden": []}
    settings |= {"n_envs": 8, "train_freq": 1, "batch_size": 16, "learning_rate": "lin_0.1"}
    with population("vdqn", ConstantReward, settings, total=1200) as members:
        members.retune(1, {"reward.weight": 0.5})
        members.advance(1200)
        assert [score.mean for score in members.evaluate(2).values()] == [1, 1]
        trained = learner("vdqn", ConstantReward, settings, seeds=(0, 1))
        trained.load_weights(join(list(members.weights().values())))
    first = torch.ones(2, 1, 1, dtype=torch.bool)
    inputs = PolicyInput(observation={"observation": torch.ones(2, 1, 1, 1)}, first=first)
    q_values = trained.act(inputs).q_values.flatten().tolist()
    assert q_values == pytest.approx([1 - 3, 1 - 2, 1 - 1.5, 1 - 1], abs=0.05)


@pytest.mark.parametrize("answer", [None, np.nan, "1", [1, 2]])
def test_a_bonus_that_is_no_number_is_named(answer):
    settings = {"reward": "intrinsic", "reward.function": lambda *_: answer, "n_steps": 2}
    with (
        population("a2c", "CartPole-v1", settings) as members,
        pytest.raises(cavvy.RunError, match="should return a finite number"),
    ):
        members.advance(1)
