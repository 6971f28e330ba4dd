import math

import pytest
import torch
from gymnasium import spaces

from cavvy import InputError
from cavvy.contracts import Batch
from cavvy.stacked import TargetNetwork, tree_map
from tests.plugins.off_policy import POINT, Fixed, inputs, random_batch, story, world
from tests.support import learner, population

THREE = world(POINT, spaces.Discrete(3))


def constant(name, online, target=None, **settings):
    """An agent whose networks give the same outputs everywhere."""
    agent = learner(name, THREE, settings | {"network.hidden": []}).agent
    for network, outputs in (
        (agent.network, online),
        (getattr(agent, "target_network", None), target),
    ):
        if outputs is not None:
            next(network.parameters()).data[0] = torch.tensor([0.0] * len(outputs) + outputs)
    return agent


def loss_and_error(agent, mask=None, discount=0.5):
    """For one step that takes action 0 and earns 1."""
    mask = None if mask is None else torch.tensor(mask, dtype=torch.bool).view(1, 1, 1, 3)
    one = torch.ones(1, 1, 1)
    batch = Batch(
        current=inputs(one[None]),
        action=torch.zeros(1, 1, 1, 1, dtype=torch.int64),
        valid=one.bool(),
        reward=one,
        discount=discount * one,
        following=inputs(one[None], mask),
    )
    metrics, (error,) = agent.gradient_step([agent.samples(batch)], True)
    return [metrics["loss"].item(), error.item()]


@pytest.mark.parametrize(
    ("name", "settings", "mask", "bootstrap"),
    [
        ("vdqn", {}, None, 4),
        ("vdqn", {}, [1, 0, 1], 2),
        ("dqn", {}, None, 30),
        ("dqn", {}, [0, 1, 1], 20),
        ("dqn", {"double": True}, None, 10),
        ("dqn", {"double": True}, [1, 0, 1], 20),
    ],
)
def test_targets_bootstrap_from_the_best_legal_action(name, settings, mask, bootstrap):
    agent = constant(name, [0, 4, 2], [30, 10, 20] if name == "dqn" else None, **settings)
    assert loss_and_error(agent, mask)[1] == -(1 + 0.5 * bootstrap)


def test_a_final_state_may_have_no_legal_action():
    assert loss_and_error(constant("vdqn", [0, 4, 2]), [0, 0, 0], discount=0) == [0.5, -1]


def test_the_penalty_adds_the_taken_actions_squared_value():
    loss, _ = loss_and_error(constant("vdqn", [3, 0, 0], q_penalty=0.1), discount=0)
    assert loss == pytest.approx(1.5 + 0.1 * 9)


def test_duelling_centres_advantages_on_the_value():
    agent = constant("dqn", [1, 2, 6, 10], duelling=True)
    output = agent.act(inputs(torch.zeros(1, 1, 1, 1)), greedy=True)
    assert output.q_values.flatten().tolist() == [8, 9, 13]


def test_soft_exploitation_samples_legal_actions_from_the_softmax_unless_greedy():
    agent = constant("dqn", [0, 9, 2 * math.log(3)], soft_exploitation=True, temperature=2)
    now = inputs(torch.zeros(1, 1, 5000, 1), torch.tensor([1, 0, 1]).bool().expand(1, 1, 5000, 3))
    shares = agent.act(now, greedy=False).action.flatten().bincount() / 5000
    assert shares.tolist() == pytest.approx([0.25, 0, 0.75], abs=0.025) and shares[1] == 0
    assert (agent.act(now, greedy=True).action == 2).all()


def test_training_takes_only_legal_actions():
    env = world(POINT, spaces.Discrete(3, start=-1), [1, 0, 1])
    with population("dqn", env, {"learning_starts": 20}, total=100) as members:
        members.advance(100)
    assert set(env.received) == {-1, 1}


@pytest.mark.parametrize("n_envs", [1, 3, 4])
@pytest.mark.parametrize("reload_every", [None, 700])
def test_the_target_is_updated_every_interval_of_steps(n_envs, reload_every, monkeypatch):
    settings = {"target_update_interval": 1000, "n_envs": n_envs, "train_freq": 10}
    settings |= {"gradient_steps": 0}
    updates = []
    monkeypatch.setattr(
        TargetNetwork, "update", lambda self, tau: updates.append(made.progress.steps)
    )
    made, steps = learner("dqn", "CartPole-v1", settings), story(*["." * 9 + "T"] * n_envs)
    while made.progress.steps < 6000:
        made.learn(steps)
        if reload_every and made.progress.crossed(reload_every):
            old, made = made, learner("dqn", "CartPole-v1", settings)
            made.progress.steps = old.progress.steps
            made.restore(old.state())
    assert [step // 1000 for step in updates] == [1, 2, 3, 4, 5, 6]
    assert all(step % 1000 < 10 * n_envs for step in updates)


@pytest.mark.parametrize(
    ("spelt", "moved"),
    [
        ("hard[update_freq=4]", 1),
        ("hard[update_freq=5]", 0),
        ("soft[tau=0.5]", 1 - 0.5**4),
        ("soft[tau=0.1, update_freq=2]", 0.19),
    ],
)
def test_how_far_four_steps_move_the_target(spelt, moved):
    agent = constant("dqn", [1, 1, 1], [0, 0, 0], target_update=spelt)
    agent.progress.steps = 4
    agent.learn(None)
    assert next(agent.target_network.parameters())[0, -1].item() == pytest.approx(moved)


@pytest.mark.parametrize(
    ("spelt", "message"),
    [
        ("soft", r"should look like hard\[update_freq=10\]"),
        ("hard[tau=0.1]", "should look like"),
        ("soft[tau=2]", "'tau' should be less than or equal to 1"),
    ],
)
def test_a_misspelt_target_update_is_refused(spelt, message):
    with pytest.raises(InputError, match=message):
        learner("dqn", THREE, {"target_update": spelt})


@pytest.mark.parametrize("actions", [POINT, spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(2)])
def test_other_actions_than_discrete_are_refused(actions):
    made = learner("random", world(POINT, actions))
    assert learner("dqn", THREE).choices[0].refusal(made.spaces) == "dqn needs Discrete actions"


def gradient(batches, **settings):
    agent = learner("dqn", THREE, settings).agent
    agent.progress.steps = 101
    agent.learn(Fixed(*batches))
    assert agent.optimizer.steps == 1
    return agent.optimizer.mean_0


def test_accumulated_batches_give_the_gradient_of_one_large_batch():
    batches = [random_batch(1, torch.arange(6).view(-1, 1) % 3, seed) for seed in range(3)]
    whole = tree_map(lambda *parts: torch.cat(parts, dim=2), *batches)
    accumulated = gradient(batches, gradient_steps=3, accumulate_gradients=True)
    torch.testing.assert_close(accumulated, gradient([whole]))


def test_invalid_steps_count_for_nothing_and_importance_weights_scale_the_rest():
    batch = random_batch(1, torch.arange(8).view(-1, 1) % 3, 0)
    kept = tree_map(lambda field: field[:, :, :5].clone(), batch)
    batch.valid[..., 5:] = False
    batch.weight = torch.full((1, 1, 8), 0.5)
    torch.testing.assert_close(gradient([batch]), 0.5 * gradient([kept]))


def test_minus_one_gradient_steps_is_one_for_each_step_collected_after_the_warm_up():
    settings = {"gradient_steps": -1, "train_freq": 2, "n_envs": 3, "learning_starts": 12}
    made = learner("vdqn", "CartPole-v1", settings)
    for _ in range(4):
        made.learn(story(".T", ".T", ".T"))
    assert made.agent.optimizer.steps == 12
