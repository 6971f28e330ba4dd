"""The built-in networks, against torch's own layers and on every kind of space."""

from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from torch import nn

import cavvy
from cavvy.stacked import Members
from cavvy.testing import check_network
from cavvy_plugins.networks.convolutions import Convolutions, choose_layers
from cavvy_plugins.networks.cores import GRUCore, LSTMCore
from tests.support import population, same

VECTOR = Box(-1, 1, (3,))
PICTURE = Box(0, 255, (9, 12, 3), np.uint8)
NESTED = Dict(view=PICTURE, body=Dict(pose=VECTOR, held=Tuple([Discrete(3), MultiBinary(2)])))


class Noise(gymnasium.Env):
    """Random observations from any space. It raises on an action outside its own."""

    def __init__(self, observations=VECTOR, actions=None):
        self.observation_space, self.action_space = observations, actions or Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.time += 1
        return self.observe(), self.np_random.random(), self.time == 5, False, {}

    def observe(self):
        self.observation_space.seed(int(self.np_random.integers(1000)))
        return self.observation_space.sample()


@pytest.mark.parametrize(("kind", "reference"), [(GRUCore, nn.GRU), (LSTMCore, nn.LSTM)])
def test_cores_compute_what_torch_does(kind, reference):
    members = Members([0, 1])
    core, theirs = kind(members, 3, 4, orthogonal=False), reference(3, 4)
    inputs, memory = members.normal("x", 6, 5, 3), members.normal("h", 5, 4 * kind.vectors)
    output, last = core(inputs, torch.zeros(2, 6, 5, dtype=torch.bool), memory)
    (gradient,) = torch.autograd.grad(output.square().sum(), core.from_state.weights)

    (matrix, bias), (own_matrix, own_bias) = core.from_input.layers() + core.from_state.layers()
    weights = [matrix[1], own_matrix[1], bias[1], own_bias[1]]
    theirs.load_state_dict(dict(zip(theirs.state_dict(), weights, strict=True)))
    start = memory[1:].split(4, -1)
    expected, state = theirs(inputs[1], start if reference is nn.LSTM else start[0])
    expected.square().sum().backward()
    torch.testing.assert_close(output[1], expected)
    torch.testing.assert_close(last[1:], torch.cat(state, -1) if reference is nn.LSTM else state)
    expected_gradient = torch.cat([theirs.weight_hh_l0.grad.flatten(), theirs.bias_hh_l0.grad])
    torch.testing.assert_close(gradient[1], expected_gradient)


def test_big_pictures_get_the_nature_cnn():
    members, shape = Members([0, 1]), (4, 84, 84)
    ours = Convolutions(members, shape, choose_layers(shape, None), orthogonal=False)
    layers = [nn.Conv2d(4, 32, 8, 4), nn.Conv2d(32, 64, 4, 2), nn.Conv2d(64, 64, 3, 1)]
    pictures = members.uniform("pictures", 2, 3, *shape)
    expected = pictures[1].flatten(0, 1)
    for layer, kernel, bias in zip(layers, ours.kernels, ours.biases, strict=True):
        layer.load_state_dict({"weight": kernel[1], "bias": bias[1]})
        expected = layer(expected).relu()
    torch.testing.assert_close(ours(pictures)[1], expected.view(2, 3, 3136))


@pytest.mark.parametrize("size", [(1, 1), (2, 9), (7, 7), (10, 10), (20, 35)])
def test_every_cell_of_a_small_grid_is_seen(size):
    members, shape = Members([0]), (2, *size)
    convolutions = Convolutions(members, shape, choose_layers(shape, None), orthogonal=True)
    grids = members.normal("grids", 1, 8, *shape).clone().requires_grad_()
    convolutions(grids).sum().backward()
    assert grids.grad.abs().sum(2).all()


def test_a_recurrent_network_over_nested_observations_keeps_the_contract():
    check_network("lstm", {"memory": 8, "branch": [8]}, env=partial(Noise, NESTED), steps=28)


@pytest.mark.parametrize(
    ("observations", "settings", "message"),
    [
        (VECTOR, {}, "cnn needs a picture or a grid"),
        (PICTURE, {"network.convolutions": [[8, 8, 4], [8, 3, 1]]}, "nothing of .* 9 by 12"),
    ],
)
def test_a_cnn_that_cannot_fit_is_refused(observations, settings, message):
    env = partial(Noise, observations)
    with pytest.raises(cavvy.InputError, match=message):
        cavvy.train("ppo", env, settings={"network": "cnn"} | settings, workers=1, quiet=True)


def assert_trains(agent, env, network):
    quick = {"n_steps": 8, "n_epochs": 1} if agent == "ppo" else {"learning_starts": 8}
    settings = quick | {"batch_size": 8, "network": network, "network.hidden": [8]}
    with population(agent, env, settings, total=16) as members:
        before = members.weights()
        members.advance(16)
        after = members.weights()
        assert [len(score.returns) for score in members.evaluate(2).values()] == [2, 2]
    assert not any(same(before[index], after[index]) for index in (0, 1))


@pytest.mark.parametrize(
    ("observations", "network"),
    [
        (Box(-1, 1, (2, 3), np.float64), "mlp"),
        (Discrete(3, start=-1), "gru"),
        (MultiDiscrete([[2, 3], [4, 5]]), "mlp"),
        (MultiDiscrete(np.broadcast_to([4, 3], (5, 5, 2))), "cnn"),
        (MultiBinary((2, 3)), "lstm"),
        (Tuple([Discrete(4), VECTOR]), "branches"),
        (PICTURE, "cnn"),
        (NESTED, "mlp"),
        (NESTED, "cnn"),
        (NESTED, "gru"),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
@pytest.mark.parametrize("agent", ["ppo", "dqn", "sac"])
def test_every_kind_of_observation_trains(agent, observations, network):
    actions = VECTOR if agent == "sac" else Discrete(2)
    assert_trains(agent, partial(Noise, observations, actions), network)


@pytest.mark.parametrize(
    ("agent", "actions"),
    [
        ("ppo", Box(2, 10, (2, 2), np.float64)),
        ("ppo", Box(-np.inf, np.inf, (2,))),
        ("ppo", Discrete(3, start=-1)),
        ("ppo", MultiDiscrete([[2, 3], [4, 5]])),
        ("ppo", MultiBinary((2, 3))),
        ("dqn", Discrete(3, start=-1)),
        ("td3", Box(2, 10, (2, 2), np.float64)),
    ],
    ids=str,
)
def test_every_kind_of_action_trains(agent, actions):
    assert_trains(agent, partial(Noise, VECTOR, actions), "mlp")
