"""Atari: Stable-Baselines3's pictures and endings in training, and whole games in scores."""

import gymnasium
import numpy as np
import pytest
import torch
from stable_baselines3.common.atari_wrappers import AtariWrapper

from cavvy.engine.envs.config import EnvConfig, time_limit
from cavvy.registry.catalog import Catalog
from cavvy_plugins.connectors.gymnasium import Gymnasium
from cavvy_plugins.connectors.zoo.atari import Atari
from cavvy_plugins.connectors.zoo.wrappers import ATARI
from tests.plugins.off_policy import story
from tests.support import learner

BREAKOUT = "BreakoutNoFrameskip-v4"


def game(name=BREAKOUT, **arguments):
    return Gymnasium().environment(name, arguments)


@pytest.mark.parametrize("options", [{}, {"action_repeat_probability": 0.25, "screen_size": 42}])
def test_two_games_equal_stable_baselines3s_frame_for_frame(options):
    ours = Atari(game(), whole_games=False, **options)
    theirs = AtariWrapper(game(), clip_reward=False, **options)
    actions, lives = np.random.default_rng(0), []
    for seed in range(10):
        assert np.array_equal(ours.reset(seed=seed)[0], theirs.reset(seed=seed)[0])
        lives.append(ours.unwrapped.ale.lives())
        while True:
            action = int(actions.integers(4))
            own, other = ours.step(action), theirs.step(action)
            assert own[1:4] == other[1:4]
            if own[2]:
                break
            assert np.array_equal(own[0], other[0])
    assert lives == [5, 4, 3, 2, 1] * 2


def test_a_game_depends_only_on_its_seed_and_the_cartridge_is_loaded_once(monkeypatch):
    env = Atari(game("MsPacmanNoFrameskip-v4"))

    def play(seed):
        env.reset(seed=seed)
        return np.stack([env.step(time // 7 % 9)[0] for time in range(110)])

    first = play(1)
    monkeypatch.setattr(env.unwrapped, "load_game", lambda: pytest.fail("loaded again"))
    assert not np.array_equal(play(2), first)
    assert np.array_equal(play(1), first)


def test_a_scored_game_is_whole_and_is_served_for_a_policy_that_never_fires():
    env = Atari(game())
    env.reset(seed=0)
    endings = [env.step(3)[2] for _ in range(400)]
    assert endings.index(True) > 80
    assert env.unwrapped.ale.lives() == 0


def test_rewards_stay_true_and_clipping_is_left_to_the_learner():
    env = Atari(game("MsPacmanNoFrameskip-v4"))
    env.reset(seed=0)
    assert {env.step(3)[1] for _ in range(120)} == {0, 10}
    steps = story("...")
    steps.reward = torch.tensor([[[10.0], [0.0], [-0.5]]])
    view = learner("dqn", "CartPole-v1", {"reward": "clip"}).view
    assert view.reward(steps).flatten().tolist() == [1, 0, -1]


@pytest.mark.parametrize(
    ("name", "limit"), [("PongNoFrameskip-v4", 108_000), ("ALE/Pong-v5", 27_000)]
)
def test_the_emulators_own_time_limit_replaces_the_evaluation_cap(name, limit):
    assert time_limit(Atari(game(name))) == limit


def test_a_stack_of_frames_reaches_the_network_as_channels_with_the_newest_last():
    env_config = EnvConfig(BREAKOUT, wrappers=[{"wrapper": ATARI, "arguments": {}}], frame_stack=4)
    stacked, single = env_config.make(Catalog()), Atari(game())
    for env in (stacked, single):
        env.reset(seed=0)
    frames = [single.step(2)[0][..., 0] for _ in range(4)]
    raw = [stacked.step(2)[0] for _ in range(4)][-1]
    (leaf,) = env_config.spaces(Catalog()).observations.leaves
    assert torch.equal(leaf.encode(torch.tensor(raw)), torch.tensor(np.stack(frames)) / 255)


def test_the_wrapper_refuses_other_environments():
    with pytest.raises(ValueError, match="needs an ale-py game"):
        Atari(gymnasium.make("CartPole-v1"))
