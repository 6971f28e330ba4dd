"""The losses of IQL and TD3+BC, against the papers' equations written out in ordinary torch."""

import copy

import pytest
import torch
from gymnasium import spaces
from torch import nn

from cavvy import InputError
from cavvy.testing import check_agent
from tests.plugins.off_policy import Fixed, random_batch, world
from tests.support import learner

BATCH, SEEN = 24, spaces.Box(-9, 9, (3,))


def agent_for(name, actions, settings):
    made = learner(name, world(SEEN, actions), settings | {"network.hidden": [8]})
    made.progress.steps = made.progress.previous = 1000
    return made.agent


def ordinary(network, inputs, outputs):
    layers = nn.Sequential(nn.Linear(inputs, 8), nn.ReLU(), nn.Linear(8, outputs))
    weights = torch.cat([own.detach().flatten() for own in network.parameters()])
    nn.utils.vector_to_parameters(weights, layers.parameters())
    return layers


def assert_gradient(optimizer, loss, parameters):
    """After one step, Adam's first moment is a tenth of the gradient."""
    means = [own.flatten() for key, own in optimizer.state_dict().items() if key.startswith("mean")]
    expected = torch.cat([own.flatten() for own in torch.autograd.grad(loss, parameters)])
    torch.testing.assert_close(10 * torch.cat(means), expected, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("is_discrete", [False, True])
def test_iql_follows_its_three_equations(is_discrete):
    settings = {"expectile": 0.8, "beta": 10, "max_weight": 1.5, "learning_rate": 0}
    if is_discrete:
        action = torch.arange(BATCH).view(-1, 1) % 2
        agent, encoded = agent_for("iql", spaces.Discrete(2), settings), torch.eye(2)[action[:, 0]]
    else:
        encoded = torch.linspace(-1, 1, 2 * BATCH).view(-1, 2)
        agent, action = agent_for("iql", spaces.Box(2, 10, (2,)), settings), 6 + 4 * encoded
    for weight in agent.target_critics.parameters():
        weight.mul_(1.3)
    *_, bias = agent.value.parameters()
    bias.data -= 0.8  # So that advantages have both signs.
    critics, targets = (
        nn.ModuleList(ordinary(own, 5, 1) for own in each)
        for each in (agent.critics, agent.target_critics.network)
    )
    value, actor = ordinary(agent.value, 3, 1), ordinary(agent.actor, 3, 2)
    batch = random_batch(3, action, seed=0)
    metrics = agent.learn(Fixed(batch))

    now, then = (own.observation["observation"][0, 0] for own in (batch.current, batch.following))
    pair = torch.cat([now, encoded], 1)
    u = torch.minimum(*(own(pair) for own in targets)).detach()[:, 0] - value(now)[:, 0]
    value_loss = (torch.where(u > 0, 0.8, 0.2) * u**2).mean()
    y = (batch.reward + batch.discount * value(then)[:, 0]).detach().flatten()
    critic_loss = sum(nn.functional.mse_loss(own(pair)[:, 0], y) for own in critics)
    of_actor = list(actor.parameters())
    if is_discrete:
        log_prob = -nn.functional.cross_entropy(actor(now), action[:, 0], reduction="none")
    else:
        of_actor.append(torch.zeros(2, requires_grad=True))
        normal = torch.distributions.Normal(6 + 4 * actor(now).tanh(), 4 * of_actor[-1].exp())
        log_prob = normal.log_prob(action).sum(1)
    weight = (10 * u.detach()).exp()
    assert weight.min() < 1 and weight.max() > 1.5
    actor_loss = -(weight.clamp(max=1.5) * log_prob).mean()

    for name, loss, parameters in [
        ("value", value_loss, list(value.parameters())),
        ("critic", critic_loss, list(critics.parameters())),
        ("actor", actor_loss, of_actor),
    ]:
        assert metrics[f"{name}_loss"].item() == pytest.approx(loss.item(), rel=1e-5)
        assert_gradient(getattr(agent, f"{name}_optimizer"), loss, parameters)


def test_td3bc_weighs_q_by_its_mean_size():
    settings = {"policy_delay": 1, "alpha": 4, "learning_rate": 0}
    agent = agent_for("td3bc", spaces.Box(2, 10, (2,)), settings)
    actor, critics = ordinary(agent.actor, 3, 2), copy.deepcopy(agent.critics)
    unit = torch.linspace(-1, 1, 2 * BATCH).view(-1, 2)
    batch = random_batch(3, 6 + 4 * unit, seed=0)
    metrics = agent.learn(Fixed(batch))

    chosen = actor(batch.current.observation["observation"]).tanh()
    q, cloning = critics(batch.current, chosen)[..., 0], ((chosen - unit) ** 2).mean()
    loss = -4 / q.abs().mean().item() * q.mean() + cloning
    assert metrics["actor_loss"].item() == pytest.approx(loss.item(), rel=1e-5)
    assert metrics["bc_loss"].item() == pytest.approx(cloning.item(), rel=1e-5)
    assert_gradient(agent.actor_optimizer, loss, list(actor.parameters()))


def test_recurrent_iql_keeps_the_contract():
    check_agent("iql", {"network": "gru", "network.memory": 4}, env="CartPole-v1", steps=18)


@pytest.mark.parametrize(
    ("actions", "bounds", "message"),
    [
        (spaces.Box(-1, 1, (2,)), [1, -1], "lowest action and then the highest"),
        (spaces.Box(-1, 1, (2,)), [[0, 0, 0], [1, 1]], "as many numbers"),
        (spaces.Box(-1, 1, (2,)), [[0, 0, 0], 1], "does not fit Box"),
        (spaces.Discrete(2), [0, 1], "does not fit Discrete"),
    ],
)
def test_wrong_action_bounds_are_refused(actions, bounds, message):
    with pytest.raises(InputError, match=message):
        made = learner("iql", world(SEEN, actions), {"action_bounds": bounds})
        made.choices[0].own_spaces(made.spaces)
