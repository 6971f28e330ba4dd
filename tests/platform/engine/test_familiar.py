"""A library's environment is probed once in a process, unless something about it has changed."""

import random
from dataclasses import replace

import gymnasium
import pytest
from gymnasium.envs.classic_control import CartPoleEnv

from cavvy.engine.envs import familiar
from cavvy.engine.envs.config import EnvConfig
from cavvy.engine.envs.probe import Examination, probe
from tests.platform.environments import Counting
from tests.support import env_config

POLE = EnvConfig("CartPole-v1")


@pytest.fixture
def examined(monkeypatch):
    seen, run = [], Examination.run
    monkeypatch.setattr(familiar, "_found", {})
    monkeypatch.setattr(Examination, "run", lambda own: seen.append(own) or run(own))
    return seen


def test_the_second_probe_gives_a_copy_of_what_the_first_found(examined):
    first, spaces = probe(POLE, [])
    second, again = probe(POLE, [])
    assert len(examined) == 1
    assert (second.traits, again.to_json()) == (first.traits, spaces.to_json())
    second.traits.info_keys.append("mine")
    assert probe(POLE, [])[0].traits == first.traits


def test_another_limit_a_new_registration_and_a_patch_are_all_noticed(examined, monkeypatch):
    assert probe(POLE, [])[0].traits.generators == []
    assert probe(replace(POLE, max_episode_steps=7), [])[1].time_limit == 7
    with monkeypatch.context() as patch:
        shorter = replace(gymnasium.spec("CartPole-v1"), max_episode_steps=9)
        patch.setitem(gymnasium.registry, "CartPole-v1", shorter)
        assert probe(POLE, [])[1].time_limit == 9
    step = CartPoleEnv.step
    monkeypatch.setattr(CartPoleEnv, "step", lambda env, _: step(env, random.randrange(2)))
    assert probe(POLE, [])[0].traits.generators == ["random"]


@pytest.mark.parametrize(
    "config",
    [
        env_config(Counting),
        replace(POLE, wrappers=[{"wrapper": "NormalizeObservation", "arguments": {}}]),
    ],
)
def test_a_users_environment_or_wrappers_are_probed_every_time(config, examined):
    probe(config, []), probe(config, [])
    assert len(examined) == 2
