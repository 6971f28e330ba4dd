"""Other tools' libraries leave the process, the working folder and the workspace as they were."""

import subprocess
import sys

import gymnasium
import pytest

import cavvy
from cavvy import InputError, results
from cavvy_plugins.connectors.gymnasium import Gymnasium

SCRIPT = """
import sys, gymnasium
from cavvy.engine.envs.config import EnvConfig
from cavvy.registry.catalog import Catalog
from cavvy.registry.listing import list_plugins

list_plugins()
assert not {"minigrid", "stable_baselines3", "minari", "h5py"} & set(sys.modules)

EnvConfig("HalfCheetah-v5").spaces(Catalog())
assert EnvConfig("CartPoleNoVel-v1").spaces(Catalog()).time_limit == 500
assert "rl_zoo3" not in sys.modules

limit = gymnasium.wrappers.TimeLimit
history = {"wrapper": "rl_zoo3.wrappers:HistoryWrapper", "arguments": {}}
EnvConfig("Pendulum-v1", wrappers=[history]).spaces(Catalog())
assert gymnasium.wrappers.TimeLimit is gymnasium.wrappers.common.TimeLimit is limit

from rl_zoo3.wrappers import MaskVelocityWrapper
from cavvy_plugins.connectors.hidden_velocities import _VELOCITIES
assert _VELOCITIES == {env: list(own) for env, own in MaskVelocityWrapper.velocity_indices.items()}
"""


def test_listing_and_making_environments_leave_no_trace(tmp_path):
    (folder := tmp_path / "empty").mkdir()
    subprocess.run([sys.executable, "-c", SCRIPT], cwd=folder, check=True)
    assert not list(folder.iterdir())


def test_a_novel_id_hides_the_velocities():
    seen, _ = Gymnasium().environment("CartPoleNoVel-v1", {}).reset(seed=0)
    whole, _ = gymnasium.make("CartPole-v1").reset(seed=0)
    assert seen.tolist() == [whole[0], 0, whole[2], 0]


@pytest.mark.parametrize(("agent", "instead"), [("babyai-bot", "babyai:bot"), ("sb3", "zoo:PATH")])
def test_an_agent_that_only_plays_is_refused_before_a_run_is_made(agent, instead):
    with pytest.raises(InputError, match=instead):
        cavvy.train(agent, "babyai:GoToObj", steps=10, seeds=1, workers=1)
    assert not results.runs()
