"""The real vector environments of other libraries, and Cavvy's own in torch."""

import gymnasium
import numpy as np
import pytest
import torch

import cavvy
from cavvy_plugins.connectors.tensors import base
from cavvy_plugins.connectors.tensors.classic import Acrobot, CartPole, Pendulum
from tests.platform.engine.vector.test_transitions import collect
from tests.support import env_config

QUICK = {"workers": 1, "quiet": True}


@pytest.mark.parametrize("kind", [CartPole, Pendulum, Acrobot])
@pytest.mark.parametrize("as_on_a_gpu", [False, True])
def test_a_torch_environment_moves_as_gymnasiums_does(kind, as_on_a_gpu, monkeypatch):
    monkeypatch.setattr(base, "_uses_numpy", lambda device: not as_on_a_gpu)
    ours, twins = kind(4), [gymnasium.make(kind.twin) for _ in range(4)]
    ours.reset(seed=0)
    ours.action_space.seed(0)
    ended, endings = [True] * 4, 0
    for _ in range(505):
        actions, before = ours.action_space.sample(), ours.state_dict()["state"].numpy()
        if kind is Acrobot:  # Pump, so that it gets to the top.
            actions[:3] = 2 * (before[:3, 3] > 0)
        seen, *results, info = ours.step(torch.from_numpy(actions))
        for row, twin in enumerate(twins):
            if ended[row]:
                twin.reset()
            twin.unwrapped.state = before[row]
            observation, *theirs, _ = twin.step(actions[row])
            ended[row] = theirs[1] or theirs[2]
            final = info["final_obs"] if ended[row] else seen
            np.testing.assert_allclose(final[row], observation, atol=1e-6)
            assert [own[row].item() for own in results] == pytest.approx(theirs, abs=1e-6)
            endings += theirs[1]
    assert endings > 4 or kind is Pendulum


@pytest.mark.parametrize("kind", [CartPole, Pendulum, Acrobot])
def test_starts_are_spread_as_gymnasiums_and_depend_on_a_copys_own_seed(kind):
    many, few = kind(4000, max_episode_steps=1), kind(2, max_episode_steps=1)
    many.reset(seed=0), few.reset(seed=[7, 3])
    twin, theirs = gymnasium.make(kind.twin).unwrapped, []
    for seed in range(4000):
        twin.reset(seed=seed)
        theirs.append(twin.state)
    first, levels = many.state.copy(), [0, 0.25, 0.5, 0.75, 1]
    gap = np.quantile(first, levels, axis=0) - np.quantile(theirs, levels, axis=0)
    assert (np.abs(gap) < 0.08 * np.array(kind.start_range)).all()
    for env in (many, few):
        env.step(torch.from_numpy(np.zeros_like(env.action_space.sample())))
    assert np.array_equal(few.state, many.state[[7, 3]])
    together = np.corrcoef(np.hstack([first, many.state]).T)
    assert np.abs(together - np.eye(len(together))).max() < 0.06


def test_a_torch_environment_can_be_filmed():
    options = {"settings": {"max_episode_steps": 3}, "episodes": 1, "video": True, "name": "swing"}
    cavvy.collect("random", env="torch:pendulum-v1", **options, **QUICK)
    [episode] = cavvy.dataset("swing")
    assert len(episode) == 3 and episode.video


@pytest.mark.parametrize("name", ["CartPole-v1", "phys2d/CartPole-v1"])
def test_no_cart_stands_still_while_another_is_reset(name):
    pytest.importorskip("flax" if "phys2d" in name else "gymnasium")
    collection = collect(env_config(f"vector:{name}"), 24, envs=4)
    steps = collection.steps
    before, after = steps.observation["observation"], steps.next_observation["observation"]
    pushed = (after - before)[..., 1][steps.valid]
    assert (pushed < -0.18).all()
    assert len(collection.endings) >= 4 and steps.valid.sum() >= 80
    assert all(6 <= own.length == own.total_reward <= 12 for own in collection.endings)


def test_jaxs_pendulum_gets_its_own_arrays_and_trains():
    pytest.importorskip("flax")
    settings = {"n_envs": 2, "n_steps": 8, "batch_size": 16, "max_episode_steps": 7}
    options = {"seeds": 1, "eval_every": 0, "eval_episodes": 2, "settings": settings, **QUICK}
    run = cavvy.train("ppo", "vector:phys2d/Pendulum-v0", steps=32, **options)
    assert run.members[0].episodes == 4 and -100 < run.score.mean < 0


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_atari_keeps_its_last_frames_and_its_whole_score(mode):
    pytest.importorskip("ale_py")
    arguments = {"autoreset_mode": mode, "max_num_frames_per_episode": 700, "noop_max": 0}
    arguments |= {"img_height": 16, "img_width": 16}
    made = env_config("vector:ALE/SpaceInvaders-v5", **arguments)
    fire = cavvy.contracts.PolicyOutput(torch.full((1, 1, 1, 1), 4))
    collection = collect(made, 180, envs=1, act=lambda _: fire)
    steps, [ending] = collection.steps, collection.endings
    assert steps.reward.max() >= 5 and steps.truncated[0, ending.time, 0]
    seen, following = steps.observation["observation"], steps.next_observation["observation"]
    assert torch.equal(seen[steps.valid][:, 1:], following[steps.valid][:, :-1])
