"""From the same weights and batches, each agent learns what Stable-Baselines3's does."""

import numpy as np
import pytest
import sb3_contrib as contrib
import stable_baselines3 as sb3
import torch
from gymnasium import spaces
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.type_aliases import ReplayBufferSamples

from tests.plugins.off_policy import Fixed, random_batch, world
from tests.support import learner

BATCH, HIDDEN = 24, [16, 12]
OBSERVATIONS = spaces.Box(-9, 9, (3,))
CONTRIB = {"tqc": contrib.TQC, "crossq": contrib.CrossQ, "qrdqn": contrib.QRDQN}
IN_POLICY = ("n_critics", "n_quantiles", "renorm_warmup_steps", "batch_norm_momentum", "batch_norm")
TANH = {"network.activation": "tanh", "critic.activation": "tanh", "critic.hidden": HIDDEN}


def joined(tensors):
    return torch.cat([torch.zeros(0)] + [tensor.detach().flatten() for tensor in tensors])


def as_samples(batch, action):
    return ReplayBufferSamples(
        batch.current.observation["observation"][0, 0],
        action,
        batch.following.observation["observation"][0, 0],
        (batch.discount == 0).float().view(-1, 1),
        batch.reward.view(-1, 1),
    )


def pair(name, action_space, settings):
    env, own = world(OBSERVATIONS, action_space), dict(settings)
    policy = {key: own.pop(key) for key in IN_POLICY if key in own} | {"net_arch": HIDDEN}
    if name == "crossq":
        # The bias of a ReLU unit that is always on has no gradient, and Adam would follow rounding.
        policy["activation_fn"], settings = torch.nn.Tanh, settings | TANH
    algorithm = CONTRIB.get(name) or getattr(sb3, name.upper())
    model = algorithm("MlpPolicy", env(), buffer_size=1, seed=0, policy_kwargs=policy, **own)
    model.set_logger(Logger(None, []))
    made = learner(name, env, settings | {"network.hidden": HIDDEN})
    made.progress.steps = made.progress.previous = 1000
    return made.agent.train(), model


def adopt(network, parameters):
    torch.nn.utils.vector_to_parameters(joined(parameters), network.parameters())


def assert_same(network, parameters):
    torch.testing.assert_close(joined(network.parameters()), joined(parameters))


def assert_same_gradients(ours, theirs, parameters):
    """Adam's first moment is a running mean of the gradients that it was given."""
    means = [value for key, value in ours.state_dict().items() if key.startswith("mean")]
    expected = joined(theirs.state[parameter]["exp_avg"] for parameter in parameters)
    assert expected.abs().max() > 1e-4
    torch.testing.assert_close(joined(means), expected, rtol=1e-4, atol=1e-6)


def assert_same_metrics(metrics, model):
    logged = {
        key.removeprefix("train/"): value for key, value in model.logger.name_to_value.items()
    }
    model.logger.dump()
    expected = {name: value for name, value in logged.items() if "loss" in name}
    assert {name: value.item() for name, value in metrics.items() if "loss" in name} == (
        pytest.approx(expected, rel=1e-4, abs=1e-6)
    )


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("dqn", {}),
        ("dqn", {"max_grad_norm": 0.05, "learning_rate": 0.01}),
        ("qrdqn", {}),
        (
            "qrdqn",
            {"n_quantiles": 7, "max_grad_norm": 0.05, "learning_rate": 0.01, "batch_size": 9},
        ),
    ],
)
def test_q_learning(name, settings):
    agent, model = pair(name, spaces.Discrete(3), settings)
    online, target = model.policy.children()
    for parameter in target.parameters():
        parameter.data.normal_(0, 0.3)
    adopt(agent.network, online.parameters())
    adopt(agent.target_network, target.parameters())
    for step in range(3):
        action = (torch.arange(BATCH) % 3).view(-1, 1)
        batch = random_batch(3, action, step)
        model.replay_buffer.sample = lambda *_, b=batch, a=action, **__: as_samples(b, a)
        model.train(1, BATCH)
        assert_same_metrics(agent.learn(Fixed(batch)), model)
        assert_same_gradients(agent.optimizer, model.policy.optimizer, online.parameters())
    assert_same(agent.network, online.parameters())


def in_our_order(network):
    """A perceptron's layers come before its norms."""
    named = dict(network.named_parameters())
    norms = [key for key in named if f"{key.rpartition('.')[0]}.scale" in named]
    return [own for key, own in named.items() if key not in norms], [named[key] for key in norms]


def actor_parameters(actor):
    """In our order: SAC's two heads are one layer here, so their matrices precede their biases."""
    parameters, norms = in_our_order(actor)
    if hasattr(actor, "log_std"):
        parameters[-3], parameters[-2] = parameters[-2], parameters[-3]
    return parameters + norms


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("ddpg", {}),
        ("td3", {}),
        ("td3", {"target_policy_noise": 1.0, "target_noise_clip": 1.5, "tau": 0.3}),
        ("sac", {}),
        ("sac", {"ent_coef": 0.2, "tau": 0.3}),
        ("sac", {"ent_coef": "auto_0.1", "target_entropy": 3.0, "learning_rate": 0.01}),
        ("tqc", {}),
        ("tqc", {"n_critics": 3, "n_quantiles": 7, "top_quantiles_to_drop_per_net": 4, "tau": 0.3}),
        ("tqc", {"top_quantiles_to_drop_per_net": 0, "ent_coef": 0.2}),
        ("crossq", {}),
        ("crossq", {"policy_delay": 1, "renorm_warmup_steps": 0, "batch_norm_momentum": 0.3}),
        ("crossq", {"policy_delay": 2, "batch_norm": False, "ent_coef": 0.2}),
    ],
)
def test_continuous_control(name, settings):
    box = spaces.Box(np.float32([2, -1]), np.float32([10, 3]))
    agent, model = pair(name, box, settings)
    actor = actor_parameters(model.actor)
    critics = [own for q in model.critic.q_networks for part in in_our_order(q) for own in part]
    adopt(agent.actor, actor)
    adopt(agent.critics, critics)
    agent.load_weights(agent.weights())
    for step in range(4):
        torch.manual_seed(step)
        unit = torch.rand(BATCH, 2) * 2 - 1
        batch = random_batch(3, torch.tensor([6, 1]) + unit * torch.tensor([4, 2]), step)
        model.replay_buffer.sample = lambda *_, b=batch, a=unit, **__: as_samples(b, a)
        torch.manual_seed(step)
        model.train(1, BATCH)
        torch.manual_seed(step)
        agent.members.normal = lambda purpose, *shape: torch.randn(1, *shape)
        if name == "crossq":  # It draws the next actions first.
            agent.noise = lambda _: {
                k: torch.randn(1, 1, BATCH, 2) for k in ("following", "current")
            }
        assert_same_metrics(agent.learn(Fixed(batch)), model)
        assert_same_gradients(agent.critic_optimizer, model.critic.optimizer, critics)
    assert_same_gradients(agent.actor_optimizer, model.actor.optimizer, actor)
    assert_same(agent.actor, actor)
    assert_same(agent.critics, critics)
    if name == "crossq":
        for ours, theirs in ((agent.actor, model.actor), (agent.critics, model.critic)):
            statistics = [joined(o.float() for o in own.buffers()) for own in (ours, theirs)]
            torch.testing.assert_close(*statistics)
    else:
        assert_same(agent.target_critics, model.critic_target.parameters())
    if name in ("ddpg", "td3"):
        assert_same(agent.target_actor, model.actor_target.parameters())
    elif model.log_ent_coef is not None:
        assert agent.log_ent_coef.item() == pytest.approx(model.log_ent_coef.item(), abs=1e-6)
