"""Episodes whose every number is known, for the connectors to write and read."""

import numpy as np
from gymnasium import spaces

from cavvy.contracts import Episode
from cavvy.spaces import Spaces

VECTOR = Spaces(spaces.Box(-100, 100, (3,)), spaces.Box(-2, 2, (1,)))
NESTED = Spaces(
    spaces.Dict(
        camera=spaces.Box(0, 255, (32, 40, 3), np.uint8),
        parts=spaces.Tuple([spaces.Discrete(5), spaces.Box(-1, 1, (2, 2))]),
    ),
    spaces.MultiDiscrete([2, 3]),
)


class Listed(list):
    """A dataset in memory."""

    def __init__(self, episodes, spaces, origin=None):
        super().__init__(episodes)
        self.name, self.spaces, self.origin, self.action_names = "listed", spaces, origin, None


def episode(own, steps, **fields):
    """Rewards are 1, 2, 3, ..., and observations and actions are seeded samples."""
    seen, acted = own.observations.space, own.actions.space
    seen.seed(steps), acted.seed(steps)
    samples = [seen.sample() for _ in range(steps + 1)]
    leaves = own.observations.leaves
    usual = {
        "observations": {leaf.key: np.array([leaf.read(s) for s in samples]) for leaf in leaves},
        "actions": np.array([acted.sample() for _ in range(steps)]),
        "rewards": np.arange(1.0, steps + 1),
        "infos": [{} for _ in range(steps)],
    }
    return Episode(**usual | fields)


def two_episodes(own, origin=None, **fields):
    """Three steps that end for real, and two that are cut off."""
    infos = [{"speed": 0.5}, {"speed": 1.5}, {"speed": 2.5, "is_success": True}]
    ended = episode(own, 3, terminated=True, infos=infos, seed=7, **fields)
    return Listed([ended, episode(own, 2, truncated=True, **fields)], own, origin)


def assert_same(found, expected):
    assert len(found) == len(expected)
    for ours, theirs in zip(found, expected, strict=True):
        assert ours.observations.keys() == theirs.observations.keys()
        for key, rows in theirs.observations.items():
            np.testing.assert_array_equal(ours.observations[key], rows, strict=True)
        np.testing.assert_array_equal(ours.actions, theirs.actions, strict=True)
        np.testing.assert_array_equal(ours.rewards, theirs.rewards)
        assert (ours.terminated, ours.truncated) == (theirs.terminated, theirs.truncated)


def cut(path, keep=0.6):
    data = path.read_bytes()
    path.write_bytes(data[: int(len(data) * keep)])


class Trap:
    """Unpickled in the usual way, it creates a folder."""

    def __init__(self, folder):
        self.folder = str(folder)

    def __reduce__(self):
        import os

        return os.mkdir, (self.folder,)
