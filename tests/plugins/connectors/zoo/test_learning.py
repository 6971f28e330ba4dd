"""What the Zoo's presets ask of our agents is what Stable-Baselines3 does."""

import numpy as np
import pytest
import stable_baselines3 as sb3
import torch
from gymnasium import spaces
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike

import cavvy
from cavvy.stacked import RMSprop
from tests.plugins.agents.test_off_policy_losses import (
    adopt,
    as_samples,
    assert_same,
    assert_same_gradients,
    assert_same_metrics,
)
from tests.plugins.off_policy import Fixed, inputs, random_batch, world
from tests.support import learner

ENV = world(spaces.Box(-9, 9, (3,)), spaces.Box(-1, 1, (2,)))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"log_std_init": -1.0, "clip_mean": 0.1},
        {"log_std_init": 0.2, "use_expln": True, "clip_mean": 0.0},
    ],
)
def test_sac_with_state_dependent_exploration_learns_the_same_weights(options):
    policy = {"net_arch": [16, 12]} | options
    model = sb3.SAC("MlpPolicy", ENV(), buffer_size=1, seed=0, use_sde=True, policy_kwargs=policy)
    model.set_logger(Logger(None, []))
    made = learner("sac", ENV, {"network.hidden": [16, 12], "use_sde": True} | options)
    made.progress.steps = made.progress.previous = 1000
    agent, actor = made.agent, list(model.actor.parameters())
    adopt(agent.actor, actor)
    adopt(agent.critics, model.critic.parameters())
    agent.load_weights(agent.weights())
    for step in range(3):
        torch.manual_seed(step)
        action = torch.rand(24, 2) * 2 - 1
        batch = random_batch(3, action, step)
        model.replay_buffer.sample = lambda *_, b=batch, a=action, **__: as_samples(b, a)
        torch.manual_seed(step)
        model.train(1, 24)
        torch.manual_seed(step)
        agent.members.normal = lambda purpose, *shape: torch.randn(1, *shape)
        assert_same_metrics(agent.learn(Fixed(batch)), model)
    assert_same_gradients(agent.actor_optimizer, model.actor.optimizer, actor)
    assert_same(agent.actor, actor)
    assert_same(agent.critics, model.critic.parameters())


@pytest.mark.parametrize(
    ("settings", "kept"),
    [({"train_freq": 6}, [6, 6]), ({"train_freq": 6, "sde_sample_freq": 4}, [4, 2, 4, 2])],
)
def test_each_environment_keeps_its_noise_for_a_while(settings, kept):
    agent = learner("sac", ENV, {"use_sde": True, "share_trunk": True} | settings).agent
    with torch.no_grad():
        actions = [agent.act(inputs(torch.ones(1, 1, 2, 3)), False).action for _ in range(12)]
    each = torch.cat(actions, dim=1)[0]
    assert each.unique_consecutive(dim=0, return_counts=True)[1].tolist() == kept
    assert (each[:, 0] != each[:, 1]).all()


def test_the_policy_may_act_during_the_warm_up():
    settings = {"use_sde": True, "learning_starts": 50}
    assert learner("sac", ENV, settings).agent.random_steps == 50
    assert learner("sac", ENV, settings | {"use_sde_at_warmup": True}).agent.random_steps == 0


def test_state_dependent_exploration_resumes_exactly():
    settings = {"use_sde": True, "train_freq": 8, "sde_sample_freq": 3, "learning_starts": 16}
    settings |= {"network.hidden": [8], "batch_size": 8}
    options = {"settings": settings, "seeds": 2, "workers": 1, "eval_every": 0, "quiet": True}
    whole = cavvy.train("sac", "Pendulum-v1", steps=96, **options)
    cavvy.train("sac", "Pendulum-v1", steps=48, name="half", **options)
    resumed = cavvy.resume("half", steps=96, workers=1, quiet=True)
    assert [m.weights_sha256 for m in resumed.members] == [m.weights_sha256 for m in whole.members]


def test_rmsprop_like_tensorflows():
    start = torch.linspace(-1, 1, 6).view(1, 6)
    ours, theirs = start.clone().requires_grad_(), start.clone().requires_grad_()
    optimizer = RMSprop([ours], eps=0.1, like_tensorflow=True)
    reference = RMSpropTFLike([theirs], lr=0.05, eps=0.1)
    for _ in range(5):
        optimizer.backward(ours.square().sum(1))
        optimizer.step(torch.tensor([0.05]))
        reference.zero_grad()
        theirs.square().sum().backward()
        reference.step()
    torch.testing.assert_close(ours, theirs)


def test_heads_on_shared_convolutions_compute_what_a_cnn_policy_does():
    env = world(spaces.Box(0, 255, (2, 40, 40), np.uint8), spaces.Box(-1, 1, (3,)))
    shape = {"net_arch": {"pi": [7], "vf": [5]}, "activation_fn": torch.nn.GELU}
    theirs = sb3.PPO("CnnPolicy", env(), use_sde=True, seed=0, policy_kwargs=shape).policy
    settings = {"network": "cnn", "network.branch": [512], "network.hidden": [], "use_sde": True}
    settings |= {"share_trunk": True, "actor_head": [7], "critic_head": [5]}
    ours = learner("ppo", env, settings | {"head_activation": "gelu"}).agent.policy
    convolutions = list(theirs.features_extractor.cnn.parameters())
    dense, forks = theirs.features_extractor.linear, theirs.mlp_extractor
    adopt(ours.actor, [*convolutions[::2], *convolutions[1::2], *dense.parameters()])
    adopt(ours.neck, forks.policy_net.parameters())
    adopt(ours.head, theirs.action_net.parameters())
    adopt(ours.value_head, [*forks.value_net.parameters(), *theirs.value_net.parameters()])
    pictures = torch.randint(256, (4, 2, 40, 40), generator=torch.Generator().manual_seed(0))
    action = torch.linspace(-1, 1, 12).view(4, 3)
    value, log_prob, _ = theirs.evaluate_actions(pictures, action)
    distribution, own_value, _ = ours(inputs(pictures[None, None] / 255))
    torch.testing.assert_close(own_value.flatten(), value.flatten())
    torch.testing.assert_close(distribution.log_prob(action).flatten(), log_prob)
