"""PPO, A2C and the rollout buffer, held to Stable-Baselines3 and to values worked out by hand."""

import functools

import gymnasium
import numpy as np
import pytest
import stable_baselines3
import torch
from stable_baselines3.common.logger import Logger

from cavvy.contracts import PolicyInput, Steps, StepSampler
from cavvy.registry.catalog import Catalog
from cavvy.registry.choices import resolve
from cavvy.testing import check_agent
from cavvy_plugins.agents.on_policy import ScoredSteps, generalized_advantage
from tests.platform.engine.test_collector import collect
from tests.platform.environments import Counting
from tests.support import env_config, learner, population, same


def column(*values, dtype=torch.float32):
    return torch.tensor(values, dtype=dtype).view(1, -1, 1)


def advantages(reward, value, next_value, terminated, truncated, gamma, gae_lambda):
    flags = {"terminated": terminated, "truncated": truncated}
    steps = Steps(
        **dict.fromkeys(["observation", "next_observation", "first", "action"]),
        **{name: column(*values, dtype=torch.bool) for name, values in flags.items()},
        reward=column(*reward),
        valid=column(*[True] * len(reward), dtype=torch.bool),
    )
    found = generalized_advantage(
        steps, column(*value), column(*next_value), column(gamma), column(gae_lambda)
    )
    return found.flatten().tolist()


@pytest.mark.parametrize(
    ("terminated", "truncated", "target"), [(False, True, 10), (True, False, 1), (True, True, 1)]
)
def test_only_a_time_limit_bootstraps_and_from_the_final_observation(terminated, truncated, target):
    found = advantages([1, 0], [0, -5], [10, 7], [terminated, False], [truncated, False], 0.9, 1)
    assert found[0] == pytest.approx(target)


def test_gae_equals_the_plain_backward_loop():
    rng = np.random.default_rng(0)
    reward, value, next_value = rng.normal(size=(3, 77)).tolist()
    terminated, truncated = (rng.random((2, 77)) < 0.05).tolist()
    expected = [0.0] * 78
    for t in reversed(range(77)):
        expected[t] = reward[t] + 0.9 * next_value[t] * (not terminated[t]) - value[t]
        expected[t] += 0.9 * 0.8 * expected[t + 1] * (not (terminated[t] or truncated[t]))
    found = advantages(reward, value, next_value, terminated, truncated, 0.9, 0.8)
    assert found == pytest.approx(expected[:77], abs=1e-5)


class TwoMotors(Counting):
    observation_space = gymnasium.spaces.Box(-9, 9, (1,))
    action_space = gymnasium.spaces.Box(-1, 1, (2,))


def flat(*modules, gradient=False):
    weights = [weight for module in modules for weight in module.parameters()]
    return torch.cat([(weight.grad if gradient else weight.data).flatten() for weight in weights])


def counterparts(ours, theirs):
    """Each of our parameters, with the peer's modules that hold the same numbers."""
    body = theirs.mlp_extractor
    pairs = [(ours.critic.layers.weights, [body.value_net, theirs.value_net])]
    if ours.head is None:
        pairs.append((ours.actor.layers.weights, [body.policy_net, theirs.action_net]))
    else:
        pairs.append((ours.actor.layers.weights, [body.policy_net]))
        pairs.append((ours.head.weights, [theirs.action_net]))
    if hasattr(theirs, "log_std"):
        pairs.append((ours.log_std, [torch.nn.ParameterList([theirs.log_std])]))
    return pairs


@pytest.mark.parametrize(
    ("agent", "env", "settings"),
    [
        ("ppo", "CartPole-v1", {}),
        ("ppo", TwoMotors, {"clip_range_vf": 0.1}),
        ("ppo", "Pendulum-v1", {"use_sde": True, "normalize_advantage": False}),
        ("a2c", "CartPole-v1", {}),
        ("a2c", TwoMotors, {"normalize_advantage": True}),
    ],
)
def test_loss_gradients_and_step_match_stable_baselines3(agent, env, settings):
    settings = settings | {"n_steps": 64, "ent_coef": 0.02, "learning_rate": 1e-3}
    settings |= {"n_epochs": 1} if agent == "ppo" else {}
    made = gymnasium.make(env) if isinstance(env, str) else env()
    peer = getattr(stable_baselines3, agent.upper())(
        "MlpPolicy", made, seed=0, device="cpu", **settings
    )
    peer._setup_learn(64)
    peer.set_logger(Logger(None, []))
    peer.collect_rollouts(peer.env, peer._init_callback(None), peer.rollout_buffer, 64)
    for weight in peer.policy.parameters():  # Move off the collecting policy, so that ratios clip.
        weight.data += 0.05 * torch.randn_like(weight)

    ours = learner(agent, env, settings | {"scale_actions": False}).agent
    pairs = counterparts(ours.policy, peer.policy)
    for weight, modules in pairs:
        weight.data.copy_(flat(*modules).view_as(weight))
    stored = {
        name: torch.tensor(getattr(peer.rollout_buffer, name)).unsqueeze(0)
        for name in ("observations", "actions", "log_probs", "values", "advantages", "returns")
    }
    observation, action, *rest = stored.values()
    valid = torch.ones(1, 64, 1, dtype=torch.bool)
    inputs = PolicyInput(observation={"observation": observation}, first=~valid)
    samples = ScoredSteps(inputs, action.to(ours.spaces.actions.dtype), *rest)
    (batch,) = ours.minibatches([(samples, valid)])
    with ours.logs() as terms:
        loss = ours.loss(batch).mean()
    terms = ours.means([batch], [terms])
    gradients = torch.autograd.grad(loss.sum(), [weight for weight, _ in pairs], retain_graph=True)
    norm = torch.cat([gradient.flatten() for gradient in gradients]).norm()
    ours.optimizer.backward(loss)
    ours.optimizer.step(ours.values.learning_rate, ours.values.max_grad_norm)
    peer.train()

    logged = peer.logger.name_to_value
    if agent == "ppo":
        assert 0 < logged["train/clip_fraction"] == pytest.approx(terms["clip_fraction"].item())
        assert logged["train/approx_kl"] == pytest.approx(terms["approx_kl"].item(), rel=1e-3)
    policy_loss = logged["train/policy_gradient_loss" if agent == "ppo" else "train/policy_loss"]
    expected = policy_loss + 0.5 * logged["train/value_loss"] + 0.02 * logged["train/entropy_loss"]
    assert loss.sum().item() == pytest.approx(expected, rel=1e-5)
    close = functools.partial(torch.testing.assert_close, rtol=1e-3)
    for (weight, modules), gradient in zip(pairs, gradients, strict=True):
        close(gradient.flatten() * min(1, 0.5 / norm), flat(*modules, gradient=True), atol=1e-6)
        close(weight.data.flatten(), flat(*modules), atol=2e-5)


def test_a_last_minibatch_of_one_leaves_the_weights_finite():
    with population("ppo", "CartPole-v1", {"n_steps": 65, "batch_size": 64}) as group:
        group.advance(130)
        assert all(w.isfinite().all() for own in group.weights().values() for w in own.values())
        assert len(group.running) == 2


def test_the_kl_limit_stops_one_member_and_not_its_neighbour():
    settings = {"n_steps": 64, "batch_size": 64, "n_epochs": 10, "learning_rate": 0.01}
    steps = collect(env_config("CartPole-v1"), envs=1, length=64).steps
    pair = learner(
        "ppo", "CartPole-v1", [settings | {"target_kl": kl} for kl in (1e-4, 99)], [0, 0]
    )
    once = learner("ppo", "CartPole-v1", settings | {"n_epochs": 1})
    from cavvy.stacked import tree_map

    pair.learn(tree_map(lambda field: torch.cat([field, field]), steps))
    once.learn(steps)
    assert pair.agent.optimizer.steps.tolist() == [1, 10]
    stopped = {key: value[:1] for key, value in pair.agent.state().items()}
    torch.testing.assert_close(stopped, once.agent.state())


def test_accumulating_an_epoch_equals_one_big_minibatch():
    settings = {"n_steps": 50, "n_epochs": 3, "normalize_advantage": False}
    steps = collect(env_config("CartPole-v1"), envs=1, length=50).steps
    pieces = learner("ppo", "CartPole-v1", settings | {"batch_size": 16, "accumulate_gradients": 1})
    whole = learner("ppo", "CartPole-v1", settings | {"batch_size": 50})
    pieces.learn(steps)
    whole.learn(steps)
    torch.testing.assert_close(pieces.agent.state(), whole.agent.state(), atol=1e-5, rtol=1e-3)


def test_invalid_steps_change_nothing():
    weights = []
    for junk in (0.0, 1e4):
        steps = collect(env_config("CartPole-v1"), envs=2, length=16).steps
        steps.valid[:, 10:, 1] = False
        steps.reward[:, 10:, 1] = steps.observation["observation"][:, 10:, 1] = junk
        settings = {"n_envs": 2, "n_steps": 16, "batch_size": 8, "normalize_observations": True}
        one = learner("ppo", "CartPole-v1", settings | {"scale_rewards": "deviation"})
        one.learn(steps)
        weights.append(one.weights())
    assert same(*weights)


@pytest.mark.parametrize("batch_size", [8, 1000])
@pytest.mark.parametrize("length", [1, 4, 50])
def test_sequences_stay_in_one_environment_and_drop_no_step(length, batch_size):
    buffer = learner("ppo", Counting, seeds=[0, 1]).buffer
    labels = (torch.arange(10).view(10, 1) + 100 * torch.arange(3)).expand(2, 10, 3)
    for epoch in buffer.epochs(labels, labels >= 0, 2, StepSampler(size=batch_size, length=length)):
        seen = torch.cat([batch[1][valid[1]] for batch, valid in epoch])
        assert sorted(seen.tolist()) == sorted(labels[1].flatten().tolist())
        assert all((batch.diff(dim=1) == 1)[valid[:, 1:]].all() for batch, valid in epoch)


def test_a_rollout_buffer_gives_its_latest_whole_episodes_until_it_is_cleared():
    buffer = learner("ppo", Counting).buffer
    buffer.add(collect(env_config(Counting), envs=1, length=11).steps)
    episodes = buffer.latest_episodes(0, 5)
    assert [e.observation["observation"].flatten().tolist() for e in episodes] == [[0, 1, 2]] * 3
    buffer.clear()
    assert buffer.latest_episodes(0, 5) == []


def test_state_dependent_noise_holds_for_its_period_and_has_the_stated_spread():
    one = learner("ppo", TwoMotors, {"use_sde": True, "sde_sample_freq": 2, "n_envs": 2000})
    observation, first = torch.ones(1, 1, 2000, 1), torch.zeros(1, 1, 2000, dtype=torch.bool)
    with torch.no_grad():
        a, b, c = (
            one.act(PolicyInput(observation={"observation": observation}, first=first))
            for _ in range(3)
        )
    assert torch.equal(a.action, b.action) and not torch.equal(b.action, c.action)
    spread = a.distribution.log_std[0, 0, 0].exp()
    torch.testing.assert_close(a.action[0, 0].std(0), spread, rtol=0.1, atol=0)


@pytest.mark.parametrize(
    ("agent", "settings"),
    [("a2c", {"network": "gru"}), ("ppo", {"network": "lstm", "share_trunk": True, "n_epochs": 1})],
)
def test_memory_and_a_shared_trunk_keep_the_contract(agent, settings):
    check_agent(agent, settings | {"n_steps": 8})


def test_pictures_scored_in_pieces_give_the_same_update(monkeypatch):
    settings = {"n_steps": 12, "batch_size": 5, "n_epochs": 1}
    env = "benchmarks/helpers/catch.py:Catch"
    late, early = (learner("ppo", env, settings) for _ in range(2))
    early.agent._encodes_late = False
    steps = collect(env_config(env), envs=1, length=12).steps
    early.learn(steps)
    monkeypatch.setattr("cavvy_plugins.agents.on_policy._FEATURES_AT_A_TIME", 5 * 36 * 36 * 3)
    late.learn(steps)
    torch.testing.assert_close(late.weights(), early.weights(), atol=1e-5, rtol=0)


def at(*values):
    observation = torch.tensor(values).view(1, 1, -1, 1)
    return PolicyInput(observation={"observation": observation}, first=observation[..., 0] > 99)


class Wide(TwoMotors):
    action_space = gymnasium.spaces.Box(2, 10, (1,))


def test_the_network_may_give_the_deviation():
    settings = {"state_dependent_std": True, "network.hidden": [], "log_std_init": -1}
    agent = learner("ppo", Wide, settings).agent
    agent.policy.actor.layers.weights.data[0] = torch.tensor([0.5, 1.0, 0, 0])
    normal = agent.act(at(0.0, 1.0), greedy=True).distribution
    assert normal.mean.flatten().tolist() == [6, 8]
    assert normal.log_std.exp().flatten().tolist() == pytest.approx([4 / np.e, 4])


@pytest.mark.parametrize("use_sde", [False, True])
def test_squashed_actions_stay_in_bounds_and_have_the_stated_density(use_sde):
    settings = {"squash_output": True, "use_sde": use_sde, "network.hidden": [], "n_envs": 4000}
    agent = learner("ppo", Wide, settings).agent
    with torch.no_grad():
        output = agent.act(at(*[1.0] * 4000), greedy=False)
    assert 2 <= output.action.min() < output.action.max() <= 10
    # Before the tanh, the distribution is a standard normal one, with a mean near zero.
    assert ((output.action - 6).abs() < 4 * np.tanh(1)).float().mean() == pytest.approx(0.68, 0.05)
    density = output.distribution.log_prob(torch.linspace(2, 10, 4000).view(1, 1, -1, 1)).exp()
    assert 2 * density.mean().item() == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(
    ("env", "settings", "reason"),
    [
        ("CartPole-v1", {"squash_output": True}, "needs continuous actions for squash_output"),
        (Wide, {"use_sde": True, "state_dependent_std": True}, "use_sde or state_dependent_std"),
    ],
)
def test_a_gaussian_that_cannot_be_is_refused(env, settings, reason):
    assert reason in resolve(Catalog(), "ppo", settings).refusal(learner("random", env).spaces)
