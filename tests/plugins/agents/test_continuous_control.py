import numpy as np
import pytest
import torch
from gymnasium import spaces

from cavvy import InputError
from cavvy.registry.catalog import Catalog
from cavvy.stacked import tree_map
from tests.plugins.off_policy import POINT, Fixed, inputs, random_batch, world
from tests.support import learner, population

AGENTS = ["ddpg", "td3", "sac"]
SMALL = {"network.hidden": [8], "batch_size": 16}
WIDE = spaces.Box(2, 10, (1,), np.float64)


@pytest.mark.parametrize("name", AGENTS)
@pytest.mark.parametrize(
    ("actions", "reason"),
    [(spaces.Box(0, np.inf, (1,)), "needs finite bounds"), (spaces.Discrete(2), "needs Box")],
)
def test_actions_that_tanh_cannot_cover_are_refused(name, actions, reason):
    other = learner("random", world(POINT, actions)).spaces
    assert (
        learner(name, "Pendulum-v1", SMALL).choices[0].refusal(other).startswith(f"{name} {reason}")
    )


@pytest.mark.parametrize("name", AGENTS)
@pytest.mark.parametrize(("output", "action"), [(-50, 2), (0, 6), (50, 10)])
def test_the_actors_range_is_mapped_onto_the_box(name, output, action):
    agent = learner(name, world(POINT, WIDE), {"network.hidden": []}).agent
    next(agent.actor.parameters()).data.fill_(output)
    assert agent.act(inputs(torch.zeros(1, 1, 1, 1)), greedy=True).action == action


@pytest.mark.parametrize("name", AGENTS)
def test_the_warm_up_covers_a_float64_box(name, monkeypatch):
    # The probe would see that the copies share a list, and give each a process.
    monkeypatch.setattr("tests.support.probe", lambda made, _: (made, made.spaces(Catalog())))
    env = world(POINT, WIDE)
    settings = SMALL | {"learning_starts": 1000, "n_envs": 20}
    with population(name, env, settings, seeds=(0,)) as members:
        members.advance(1000)
    assert len(env.received) == 1000 and all(WIDE.contains(action) for action in env.received)
    assert np.quantile(env.received, [0.05, 0.5, 0.95]) == pytest.approx([2.4, 6, 9.6], abs=0.4)


def test_sac_gives_explorers_a_distribution_over_the_box():
    agent = learner("sac", world(POINT, WIDE), {"network.hidden": []}).agent
    next(agent.actor.parameters()).data[0] = torch.tensor([0, 0, 0.3, -1.0])
    grid = torch.linspace(2.001, 9.999, 4000).view(1, 1, -1, 1)
    output = agent.act(inputs(torch.zeros_like(grid)), greedy=False)
    log_density = output.distribution.log_prob(grid)
    chances = log_density.exp() * 2 / 4000
    assert chances.sum().item() == pytest.approx(1, abs=0.01)
    assert output.action.mean().item() == pytest.approx(
        (chances * grid[..., 0]).sum().item(), abs=0.1
    )
    entropy = -(chances * log_density).sum().item()
    assert output.distribution.entropy().mean().item() == pytest.approx(entropy, abs=0.02)


def test_members_may_differ_in_a_fixed_entropy_bonus():
    settings = [SMALL | {"ent_coef": value} for value in (0, 0.5)]
    made = learner("sac", "Pendulum-v1", settings, seeds=(0, 1))
    assert made.choices[0].structure() == made.choices[1].structure()
    assert made.agent.ent_coef.flatten().tolist() == [0, 0.5]


@pytest.mark.parametrize("value", ["automatic", "auto_0", "auto_x", -1, None])
def test_a_bad_entropy_bonus_is_refused(value):
    with pytest.raises(InputError, match=r"'ent_coef'.*'auto'"):
        learner("sac", "Pendulum-v1", {"ent_coef": value})


def after(name, batches, **settings):
    agent = learner(name, "Pendulum-v1", SMALL | settings).agent
    agent.progress.steps = 101
    agent.members.normal = lambda purpose, *shape: torch.full((1, *shape), 0.7)
    agent.learn(Fixed(*batches))
    return agent


def batches(count):
    return [random_batch(3, torch.linspace(-2, 2, 8).view(-1, 1), seed) for seed in range(count)]


@pytest.mark.parametrize("name", ["ddpg", "sac"])
def test_accumulated_batches_give_the_update_of_one_large_batch(name):
    whole = tree_map(lambda *parts: torch.cat(parts, dim=2), *batches(3))
    accumulated = after(name, batches(3), gradient_steps=3, accumulate_gradients=True)
    torch.testing.assert_close(accumulated.state(), after(name, [whole]).state())


@pytest.mark.parametrize("name", ["ddpg", "sac"])
def test_a_shared_trunk_is_trained_by_the_critics_alone(name):
    start, agent = (after(name, batches(1), share_trunk=True, gradient_steps=n) for n in (0, 1))
    before, trunk = (next(each.critics.trunk.parameters()) for each in (start, agent))
    assert not torch.equal(before, trunk)
    loss = agent._climb(agent.samples(batches(1)[0]))[0]
    of_trunk, of_head = torch.autograd.grad(
        loss.sum(), [trunk, *agent.actor.parameters()], materialize_grads=True
    )
    assert not of_trunk.any() and of_head.any()
