"""Small environments, and models freshly saved by Stable-Baselines3."""

import base64
import json
import os
import zipfile

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

OBSERVATIONS = {
    "vector": spaces.Box(-3, 3, (4,)),
    "index": spaces.Discrete(7),
    "indices": spaces.MultiDiscrete([3, 4]),
    "picture": spaces.Box(0, 255, (36, 40, 2), np.uint8),
    "planes": spaces.Box(0, 255, (2, 36, 40), np.uint8),
    "goal": spaces.Dict(
        {key: spaces.Box(-3, 3, (2,)) for key in ("observation", "achieved_goal", "desired_goal")}
    ),
    "mixed": spaces.Dict(
        [
            ("speed", spaces.Box(-3, 3, (2,))),
            ("camera", spaces.Box(0, 255, (36, 40, 1), np.uint8)),
            ("gear", spaces.Box(-3, 3, (1,))),
        ]
    ),
}
ACTIONS = {
    "box": spaces.Box(np.float32([2, -1]), np.float32([10, 1])),
    "choice": spaces.Discrete(5),
    "choices": spaces.MultiDiscrete([3, 2]),
    "switches": spaces.MultiBinary(3),
}


class Noise(gymnasium.Env):
    """Random observations, in episodes of five steps."""

    def __init__(self, sees="vector", does="choice"):
        self.observation_space, self.action_space = OBSERVATIONS[sees], ACTIONS[does]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.look(), {}

    def step(self, action):
        self.time += 1
        return self.look(), 1.0, False, self.time == 5, {}

    def look(self):
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample()

    def compute_reward(self, achieved, desired, info):
        return np.zeros(len(achieved))


class Doubling(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 6)
        self.layer = torch.nn.Linear(4, 6)

    def forward(self, observations):
        return 2 * self.layer(observations)


class Trap:
    """Makes a folder if it is ever unpickled."""

    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def shaken(model):
    """An untrained model acts alike everywhere. Random weights make each one matter."""
    generator = torch.Generator().manual_seed(0)
    for name, tensor in model.policy.state_dict().items():
        if tensor.is_floating_point():
            noise = torch.randn(tensor.shape, generator=generator)
            noise = noise / tensor[0].numel() ** 0.5 if tensor.dim() > 1 else noise / 10
            tensor += noise.abs() if name.endswith("var") else noise
    return model


def rewrite(path, **entries):
    """Replace a zip's entries, or with None remove them."""
    with zipfile.ZipFile(path) as archive:
        kept = {name: archive.read(name) for name in archive.namelist()} | entries
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in kept.items():
            if content is not None:
                archive.writestr(name, content)


def change_data(path, **values):
    """Replace values in a model's `data`. Bytes are stored as a pickle."""
    with zipfile.ZipFile(path) as archive:
        data = json.loads(archive.read("data"))
    for key, value in values.items():
        is_pickle = isinstance(value, bytes)
        data[key] = {":serialized:": base64.b64encode(value).decode()} if is_pickle else value
    rewrite(path, data=json.dumps(data))
