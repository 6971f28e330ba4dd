"""Off-policy agents that update after whole episodes."""

import pytest

import cavvy
from cavvy import InputError
from tests.plugins.off_policy import between, story
from tests.support import learner

QUICK = {"workers": 1, "quiet": True, "eval_episodes": 1, "eval_every": 0}
SMALL = {"network.hidden": [8], "batch_size": 4, "train_freq": [1, "episode"]}


@pytest.mark.parametrize(
    ("episodes", "gradient_steps", "expected"),
    [
        (1, -1, [0, 0, 0, 0, 3, 3, 3, 3, 7]),  # The first episode ends within the warm-up.
        (1, 2, [0, 0, 0, 0, 2, 2, 2, 2, 4]),
        (2, -1, [0, 0, 0, 0, 5, 5, 5, 5, 5]),
    ],
)
def test_updates_wait_for_the_ends_of_episodes(episodes, gradient_steps, expected):
    settings = {"train_freq": [episodes, "episode"], "gradient_steps": gradient_steps}
    made = learner("dqn", "CartPole-v1", SMALL | settings | {"learning_starts": 2})
    steps, found = story(".T..t...T"), []
    for time in range(9):
        made.learn(between(steps, time, time + 1))
        found.append(made.agent.optimizer.steps.item())
    assert found == expected


def hashes(run):
    return [member.weights_sha256 for member in run.members]


def test_a_seed_learns_the_same_in_any_company():
    settings = SMALL | {"learning_starts": 0, "gradient_steps": 2}
    options = QUICK | {"steps": 60, "settings": settings}
    pair = cavvy.train("vdqn", "CartPole-v1", seeds=2, **options)
    alone = cavvy.train("vdqn", "CartPole-v1", seeds=1, seed=1, **options)
    assert hashes(pair)[1:] == hashes(alone)
    assert [member.steps for member in pair.members] == [60, 60]


def test_state_dependent_noise_resumes_exactly_in_mid_episode():
    settings = SMALL | {"use_sde": True, "learning_starts": 0, "max_episode_steps": 5}
    options = QUICK | {"seeds": 2, "settings": settings}
    whole, half = (cavvy.train("sac", "Pendulum-v1", steps=n, **options) for n in (16, 7))
    assert hashes(cavvy.resume(half, steps=16, quiet=True)) == hashes(whole)


@pytest.mark.parametrize("value", [0, [0, "episode"], [1, "epoch"], "episode"])
def test_a_bad_frequency_is_refused(value):
    with pytest.raises(InputError, match=r"'train_freq'.*as in \[1,episode\]"):
        learner("dqn", "CartPole-v1", {"train_freq": value})
