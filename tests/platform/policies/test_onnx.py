import copy
import json

import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from torch import nn

import cavvy
from cavvy import InputError
from cavvy.contracts import SoloAgent
from cavvy.jobs import Spec
from cavvy.policies.files import write_policy_file
from cavvy.policies.finding import find_policies
from cavvy.spaces import Spaces

VECTOR = spaces.Box(5, 15, (3,))
NESTED = spaces.Dict(
    camera=spaces.Box(0, 255, (10, 12, 3), np.uint8),
    memory=spaces.Tuple([spaces.Discrete(3, start=-1), VECTOR]),
    mask=spaces.MultiDiscrete([2, 3]),
)
ON_POLICY = {"n_steps": 16}
OFF_POLICY = {"learning_starts": 24, "batch_size": 4, "buffer_size": 64, "network.hidden": [16]}


class Sampled(gymnasium.Env):
    """Shows seeded samples of any space."""

    def __init__(self, seen=VECTOR, acted=None, masked=False):
        # Copies that shared a space's generator would each be given a process.
        self.observation_space, self.masked = copy.deepcopy(seen), masked
        self.action_space = spaces.Discrete(4) if acted is None else acted

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        self.left = 8
        return self.step(None)[::4]

    def step(self, action):
        self.left -= 1
        info = {"action_mask": np.roll([1, 1, 0, 0], self.left)} if self.masked else {}
        return self.observation_space.sample(), self.np_random.normal(), not self.left, False, info


class Lone(SoloAgent):
    def __init__(self, settings, own):
        super().__init__(settings, own)
        self.layer = nn.Linear(3, 4)

    def act(self, observation, mask, greedy):
        return self.layer(observation - 10).argmax(-1)

    def learn(self, experience):
        return {}


class Branching(nn.Linear):
    def __init__(self, shape, size):
        super().__init__(shape[0], size)

    def forward(self, inputs):
        return super().forward(torch.from_numpy(np.sqrt(inputs.detach().numpy())))


class Passing(Branching):
    def forward(self, inputs):
        return inputs[:, :1] + 0 * self.bias


def normed(shape, size):
    return nn.Sequential(nn.BatchNorm1d(shape[0]), nn.Dropout(0.5), nn.Linear(shape[0], size))


def train(agent, settings, **arguments):
    options = {"steps": 32, "seeds": 1, "eval_every": 0, "eval_episodes": 1, "workers": 1}
    return cavvy.train(
        agent, lambda: Sampled(**arguments), settings=settings, quiet=True, **options
    )


def assert_agrees(reference, path, seen, rows=20):
    """Over three steps, so that memory counts."""
    cavvy.export(reference, f"onnx:{path}")
    session, policy = onnxruntime.InferenceSession(path), cavvy.load(reference)
    stored = session.get_modelmeta().custom_metadata_map
    about = {key.removeprefix("cavvy."): json.loads(text) for key, text in stored.items()}
    own, shapes = Spaces.from_json(about["spaces"]), {i.name: i.shape for i in session.get_inputs()}
    feed = {"memory": np.zeros((rows, shapes["memory"][1]), "f")} if "memory" in shapes else {}
    batches, distinct = gymnasium.vector.utils.batch_space(seen, rows), set()
    batches.seed(0)
    for step in range(3):
        observation = batches.sample()
        for name, leaf in zip(about["observation_inputs"], own.observations.leaves, strict=True):
            feed[name] = leaf.read(observation).astype(leaf.dtype)
        if own.masked:
            feed["mask"] = np.array(
                [np.roll([1, 1, 0, 0], step + row) for row in range(rows)], bool
            )
        action, *memory = session.run(None, feed)
        expected = policy.predict(observation, mask=feed.get("mask"))
        np.testing.assert_allclose(action, expected, atol=1e-4, strict=True)
        feed |= {"memory": memory[0]} if memory else {}
        distinct |= {row.tobytes() for row in action}
    assert len(distinct) > 1
    return about


@pytest.mark.parametrize(
    ("agent", "settings", "arguments"),
    [
        (
            "ppo",
            ON_POLICY | {"network": "lstm", "normalize_observations": True, "n_epochs": 1},
            {
                "seen": NESTED,
                "acted": spaces.MultiDiscrete([[2, 3], [4, 5]], start=[[1, 0], [0, -2]]),
            },
        ),
        ("a2c", ON_POLICY | {"network": normed}, {"acted": spaces.Box(-0.3, 0.3, (2,))}),
        ("dqn", OFF_POLICY, {"acted": spaces.Discrete(4, start=-1), "masked": True}),
        ("sac", OFF_POLICY | {"network": "gru"}, {"acted": spaces.Box(2, 10, (2,), np.float64)}),
        ("crossq", OFF_POLICY | {"critic.hidden": [8]}, {"acted": spaces.Box(-1, 1, (2,))}),
        (Lone, {"n_steps": 16}, {}),
    ],
)
def test_onnxruntime_gives_the_actions_of_predict(tmp_path, agent, settings, arguments):
    run = train(agent, settings, **arguments)
    about = assert_agrees(run, tmp_path / "policy.onnx", arguments.get("seen", VECTOR))
    assert (about["name"], about["steps"]) == (run.name, 32)
    assert b"site-packages" not in (tmp_path / "policy.onnx").read_bytes()


def test_a_normaliser_with_mean_10_and_deviation_2_maps_14_to_2_in_both_exports(tmp_path):
    settings = {"normalize_observations": True, "network": Passing, "scale_actions": False}
    run = train("a2c", settings, acted=spaces.Box(-9, 9, (1,)))
    policies = find_policies(f"run:{run.name}", Spec())
    policies.weights[0]["view.moments.0.mean"].fill_(10)
    policies.weights[0]["view.moments.0.variance"].fill_(4)
    write_policy_file(policies, None, file := tmp_path / "a.cavvy")
    cavvy.export(file, f"onnx:{tmp_path}/a.onnx", allow_import=[__name__])
    seen = np.full((1, 3), 14, np.float32)
    [action] = onnxruntime.InferenceSession(tmp_path / "a.onnx").run(None, {"observation": seen})
    loaded = cavvy.load(file, allow_import=[__name__])
    assert [action.item(), loaded.predict(seen).item()] == pytest.approx([2, 2])


def test_a_zoo_model_takes_its_normaliser_along(data, tmp_path):
    seen = gymnasium.make("Acrobot-v1").observation_space
    about = assert_agrees(f"zoo:{data}/zoo/ppo/Acrobot-v1_1", tmp_path / "policy.onnx", seen)
    assert about["env"] == "Acrobot-v1"


def test_what_cannot_be_traced_is_refused_and_leaves_no_file(tmp_path):
    with pytest.raises(InputError, match=r"cannot become an ONNX model.*--to cavvy:FILE"):
        cavvy.export(train("a2c", {"network": Branching}), f"onnx:{tmp_path}/out/policy.onnx")
    with pytest.raises(InputError, match="has no network"):
        cavvy.export("random", f"onnx:{tmp_path}/out/policy.onnx", env="CartPole-v1")
    assert not (tmp_path / "out").exists()
