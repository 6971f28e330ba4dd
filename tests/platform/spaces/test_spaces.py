import json

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

from cavvy import InputError
from cavvy.engine.envs.config import EnvConfig
from cavvy.registry.catalog import Catalog
from cavvy.spaces import Actions, Gaussian, Observations, Spaces
from cavvy.stacked import Members


def encode(space, observation):
    observations = Observations(space)
    raw = observations.allocate(1)
    for leaf in observations.leaves:
        raw[leaf.key][0] = leaf.read(observation)
    return observations.encode({key: torch.from_numpy(array) for key, array in raw.items()})


def flat(space, observation):
    return Observations(space).flatten(encode(space, observation))[0].tolist()


def test_a_discrete_space_may_start_below_zero():
    space = spaces.Discrete(3, start=-1)
    assert Actions(space).to_env(np.array([[0], [1], [2]])) == [-1, 0, 1]
    assert flat(space, -1) == [1, 0, 0]


def test_nested_multi_discrete_has_a_logit_for_each_option():
    space = spaces.MultiDiscrete([[2, 3], [4, 5]])
    actions = Actions(space)
    drawn = actions.to_env(actions.random(Members([0]), "test", 500)[0].numpy())
    assert actions.logits == 14
    assert drawn.shape == (500, 2, 2)
    assert drawn.max(0).tolist() == [[1, 2], [3, 4]]
    assert actions.categorical(torch.zeros(14)).entropy() == pytest.approx(np.log(2 * 3 * 4 * 5))


def test_multi_binary_has_a_logit_for_each_bit():
    actions = Actions(spaces.MultiBinary((2, 3)))
    logits, bits = torch.linspace(-2, 2, 6), torch.tensor([0, 1, 1, 0, 1, 0])
    expected = torch.distributions.Bernoulli(logits=logits).log_prob(bits.float()).sum()
    assert actions.logits == 6
    assert actions.categorical(logits).log_prob(bits) == pytest.approx(float(expected))


@pytest.mark.parametrize(
    ("space", "action", "features"),
    [
        (spaces.MultiDiscrete([2, 3]), [1, 0], [0, 1, 1, 0, 0]),
        (spaces.Box(2, 10, (3,)), [2.0, 8.0, 99.0], [-1, 0.5, 1]),
        (spaces.Box(0, np.inf, (1,)), [7.0], [7]),
    ],
)
def test_an_action_is_encoded_as_the_environment_receives_it(space, action, features):
    actions = Actions(space)
    assert actions.encode(torch.tensor(action)).tolist() == features
    assert actions.features == len(features)


def test_a_masked_action_is_never_drawn_and_adds_no_entropy():
    actions = Actions(spaces.Discrete(3))
    policy = actions.categorical(torch.tensor([0.0, 50, 0]), torch.tensor([True, False, True]))
    drawn = policy.sample(actions.noise(Members([0]), "test", 2000))
    assert drawn.flatten().bincount().tolist() == pytest.approx([1000, 0, 1000], rel=0.1)
    assert policy.entropy() == pytest.approx(np.log(2))


def test_blackjack_encodes_to_45_features():
    features = flat(gymnasium.make("Blackjack-v1").observation_space, (14, 10, 1))
    assert len(features) == 45
    assert np.flatnonzero(features).tolist() == [14, 32 + 10, 43 + 1]


def test_key_order_changes_nothing():
    inner = [("y", spaces.Discrete(2)), ("x", spaces.Box(0, 9, (1,)))]
    pairs = [("b", spaces.Dict(inner)), ("a", spaces.MultiBinary(2))]
    turned = [pairs[1], ("b", spaces.Dict(inner[::-1]))]
    observation = {"a": [1, 0], "b": {"x": [7], "y": 1}}
    assert flat(spaces.Dict(pairs), observation) == [1, 0, 7, 0, 1]
    assert flat(spaces.Dict(turned), observation) == [1, 0, 7, 0, 1]


def test_float64_bounds_map_onto_the_unit_interval():
    actions = Actions(spaces.Box(2, 10, (3,), np.float64))
    sent = actions.to_env(actions.from_unit(torch.tensor([[-1.0, 0, 1]])).numpy())
    assert sent.tolist() == [[2, 6, 10]]
    assert sent.dtype == np.float64


def test_a_picture_encodes_alike_with_channels_first_or_last():
    picture = np.random.default_rng(0).integers(0, 256, (10, 14, 3), np.uint8)
    last = encode(spaces.Box(0, 255, (10, 14, 3), np.uint8), picture)["observation"]
    first = encode(spaces.Box(0, 255, (3, 10, 14), np.uint8), picture.transpose(2, 0, 1))
    assert torch.equal(last, first["observation"])
    assert last[0, 2, 4, 9] == pytest.approx(picture[4, 9, 2] / 255)


@pytest.mark.parametrize(
    ("wrappers", "frames", "side"), [([], 1, 7), (["minigrid.wrappers:FullyObsWrapper"], 2, 5)]
)
def test_minigrid_cells_stay_categories(wrappers, frames, side):
    wrappers = [{"wrapper": name, "arguments": {}} for name in wrappers]
    env = EnvConfig("minigrid:MiniGrid-Empty-5x5-v0", {}, wrappers, frames).make(Catalog())
    observation, _ = env.reset(seed=0)
    cells = encode(env.observation_space, observation)["image"][0]
    assert cells.shape == (frames * (11 + 6 + 4), side, side)
    assert cells.unique().tolist() == [0, 1]
    assert (cells[:11].argmax(0).numpy() == observation["image"][..., 0]).all()


@pytest.mark.parametrize("shape", [(8, 8, 17), (17, 8, 8)])
def test_a_square_board_may_have_more_planes_than_rows(shape):
    assert Observations(spaces.Box(0, 1, shape)).shapes == {"observation": (17, 8, 8)}


def test_several_action_dimensions_have_one_joint_probability():
    mean, log_std, action = torch.tensor([[0.0, 1], [0.3, -0.2], [0.5, 0.5]])
    normal = torch.distributions.Normal(mean, log_std.exp())
    assert Gaussian(mean, log_std).log_prob(action) == pytest.approx(normal.log_prob(action).sum())
    assert Gaussian(mean, log_std).entropy() == pytest.approx(normal.entropy().sum())


def test_spaces_survive_json():
    observation = spaces.Dict(
        a=spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiBinary((2, 3))]),
        b=spaces.Box(np.array([-np.inf, 0.1], "f"), np.array([1, np.inf], "f")),
        c=spaces.Box(0, 255, (9, 9, 3), np.uint8),
        d=spaces.Box(0, 1, (2,), bool),
    )
    action = spaces.MultiDiscrete([[2, 3], [4, 5]], start=[[1, 0], [0, -2]])
    stored = json.dumps(Spaces(observation, action).to_json(), allow_nan=False)
    again = Spaces.from_json(json.loads(stored))
    assert (again.observations.space, again.actions.space) == (observation, action)


def test_a_policy_fits_other_observation_bounds_but_not_other_action_bounds():
    ours = Spaces(spaces.Box(-3.4e38, 3.4e38, (2,)), spaces.Box(-1, 1, (1,)))
    assert ours.mismatch(Spaces(spaces.Box(-np.inf, np.inf, (2,)), spaces.Box(-1, 1, (1,)))) is None
    assert "acts in" in ours.mismatch(Spaces(spaces.Box(0, 1, (2,)), spaces.Box(-2, 2, (1,))))
    assert "observes" in ours.mismatch(Spaces(spaces.Box(0, 1, (3,)), spaces.Box(-1, 1, (1,))))


def test_a_space_that_cannot_be_encoded_is_named():
    with pytest.raises(InputError, match="'mission', a Text space"):
        Observations(spaces.Dict(mission=spaces.Text(5)))
