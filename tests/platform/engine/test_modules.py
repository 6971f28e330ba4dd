"""A user's ordinary `torch.nn.Module` as a network."""

import math
from functools import partial

import gymnasium
import pytest
import torch
from gymnasium.spaces import Box, Dict
from torch import nn

import cavvy
from cavvy import InputError
from cavvy.contracts import PolicyInput
from cavvy.testing import BestActionByObservation, Recall, check_agent, check_network
from tests.support import learner, population


def plain(shape, size):
    return nn.Sequential(
        nn.Flatten(), nn.Linear(math.prod(shape), 8), nn.Tanh(), nn.Linear(8, size)
    )


def regularized(shape, size):
    return nn.Sequential(nn.Linear(*shape, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, size))


class Branching(nn.Linear):
    """Reads a tensor's value in Python, which vmap cannot do."""

    def __init__(self, shape, size):
        super().__init__(*shape, size)

    def forward(self, inputs):
        return super().forward(inputs if inputs.sum() > 0 else -inputs)


class ByKey(nn.Module):
    def __init__(self, shapes, size):
        super().__init__()
        self.each = nn.ModuleDict({key: nn.Linear(*shape, size) for key, shape in shapes.items()})

    def forward(self, inputs):
        return sum(layer(inputs[key]) for key, layer in self.each.items())


class Viewing(nn.Module):
    """`view` needs contiguous pictures, and a convolution keeps the layout that it is given."""

    def __init__(self, shape, size):
        super().__init__()
        self.convolution = nn.Conv2d(shape[0], 2, 1)
        self.head = nn.Linear(2 * math.prod(shape[1:]), size)

    def forward(self, inputs):
        return self.head(self.convolution(inputs).view(len(inputs), -1))


def policy_input(observations):
    first = torch.zeros(observations.shape[:3], dtype=torch.bool)
    return PolicyInput(observation={"observation": observations}, first=first)


@pytest.mark.parametrize("factory", [plain, regularized, Branching])
def test_each_member_computes_what_the_module_would_with_its_weights(factory):
    policy = learner("dqn", "CartPole-v1", {"network": factory}, seeds=(0, 1))
    network, inputs = policy.agent.network, policy.members.normal("inputs", 2, 3, 4)
    output = network(policy_input(inputs))[0]
    gradients = torch.autograd.grad(output.square().sum(), list(network.parameters()))
    assert not gradients[0][0].equal(gradients[0][1])
    for row in range(2):
        module = factory((4,), 2).eval()
        rows = [stacked[row] for stacked in network.state().values()]
        names = [key.removeprefix("module/").replace("/", ".") for key in network.state()]
        module.load_state_dict(dict(zip(names, rows, strict=True)))
        expected = module(inputs[row].flatten(0, 1))
        expected.square().sum().backward()
        torch.testing.assert_close(output[row].flatten(0, 1), expected)
        for gradient, weight in zip(gradients, module.parameters(), strict=True):
            torch.testing.assert_close(gradient[row], weight.grad)


def test_dropout_and_batch_norm_follow_the_mode_for_each_member():
    agent = learner("dqn", "CartPole-v1", {"network": regularized}, seeds=(0, 1)).agent
    seen = policy_input(agent.members.normal("inputs", 1, 6, 4))
    means = agent.network.state()["module/1/running_mean"]
    assert agent.network(seen)[0].equal(agent.network(seen)[0])
    agent.train()
    assert agent.target_network(seen)[0].equal(agent.target_network(seen)[0])
    assert not means.any()
    state = agent.network.state()
    hidden = seen.observation["observation"][:, 0] @ state["module/0/weight"].mT
    first = agent.network(seen)[0]
    torch.testing.assert_close(means, 0.1 * (hidden.mean(1) + state["module/0/bias"]))
    assert not first.equal(agent.network(seen)[0])


def test_a_module_with_noise_and_buffers_resumes_exactly():
    check_agent("dqn", {"network": regularized}, steps=36)


def test_a_module_may_view_stacked_pictures():
    settings = {"network": Viewing, "frame_stack": 2, "n_steps": 4, "n_epochs": 1}
    env = "benchmarks/helpers/catch.py:Catch"
    run = cavvy.train("ppo", env, steps=8, seeds=1, settings=settings, eval_episodes=1)
    assert run.status == "completed"


@pytest.mark.parametrize(
    ("factory", "env"), [(ByKey, "Blackjack-v1"), (plain, partial(Recall, picture=True))]
)
def test_modules_take_structured_observations_and_pictures(factory, env):
    check_network(factory, env=env, steps=28)


@pytest.mark.parametrize(
    ("agent", "settings"), [("ppo", {"n_steps": 4, "n_epochs": 2}), ("dqn", {"train_freq": 1})]
)
def test_built_in_agents_learn_with_a_users_module(agent, settings):
    settings = settings | {"network": plain, "n_envs": 8, "learning_rate": "lin_0.02"}
    with population(agent, BestActionByObservation, settings, total=800) as members:
        members.advance(800)
        assert [score.mean for score in members.evaluate(16).values()] == [1, 1]


@pytest.mark.parametrize(
    ("factory", "message"),
    [
        (lambda shape, size: nn.Linear(*shape, 7), r"\(3, 2\) for 3 inputs, .* returned \(3, 7\)"),
        (lambda shape, size: nn.GRU(*shape, size), "returned a tuple"),
        (lambda shape, size: nn.Linear(9, size), r"failed on a batch of inputs of shape \(4,\)"),
        (lambda shape, size: nn.LazyLinear(size), "has a lazy layer"),
        (lambda: nn.Tanh(), r"\(\(4,\), 2\) raised TypeError"),
        (lambda shape, size: None, "should be a torch.nn.Module"),
    ],
)
def test_a_module_that_does_not_fit_is_refused(factory, message):
    with pytest.raises(InputError, match=message):
        learner("dqn", "CartPole-v1", {"network": factory})


class ActionAware(nn.Module):
    def __init__(self, shapes, size, action_size):
        super().__init__()
        self.seen = nn.Linear(*shapes["goal"], size)
        self.done = nn.Linear(action_size, size, bias=False) if action_size else None

    def forward(self, observation, action=None):
        return self.seen(observation["goal"]) + (0 if action is None else self.done(action))


def test_a_critic_module_gets_the_action_beside_a_dict_observation():
    class Reaching(gymnasium.Env):
        action_space = Box(-1, 1, (2,))
        observation_space = Dict(goal=Box(-1, 1, (3,)), hand=Box(-1, 1, (1,)))

        def reset(self, *, seed=None, options=None):
            return self.observation_space.sample(), {}

    agent = learner("ddpg", Reaching, {"network": ActionAware}, seeds=(0, 1)).agent
    noise, own = agent.members.normal, agent.critics.each[0].state()
    goal, action = noise("goal", 1, 5, 3), noise("action", 1, 5, 2)
    observation = {"goal": goal, "hand": noise("hand", 1, 5, 1)}
    inputs = PolicyInput(observation=observation, first=torch.zeros(2, 1, 5, dtype=torch.bool))
    expected = goal[:, 0] @ own["module/seen/weight"].mT + own["module/seen/bias"][:, None]
    expected += action[:, 0] @ own["module/done/weight"].mT
    torch.testing.assert_close(agent.critics(inputs, action)[:, 0], expected)
    assert agent.act(inputs, greedy=True).action.shape == (2, 1, 5, 2)
