"""Ordinary environments that step together: in other processes, or in a pool under wrappers."""

from dataclasses import replace

import cloudpickle
import gymnasium
import pytest
import torch

import cavvy
from cavvy.engine.envs.batches import useful_processes
from cavvy.engine.envs.traits import Traits
from cavvy.registry.catalog import Catalog
from cavvy.stacked import tree_map
from cavvy_plugins.connectors import envpool
from tests.platform.engine.test_collector import collect
from tests.support import env_config, lent


@pytest.mark.parametrize(
    ("env", "actions"), [("Taxi-v4", [1, 2, 3]), ("pettingzoo:mpe2.simple_v3", None)]
)
def test_a_step_in_another_process_is_the_same_and_needs_no_pickle(env, actions, monkeypatch):
    made = replace(env_config(env), max_episode_steps=4)
    spaces, slots = made.spaces(Catalog()), [0, 1, 2]
    actions = actions or torch.zeros(3, spaces.n_agents, 1, dtype=torch.int64).numpy()
    with lent(made, spaces, slots) as alone, lent(made, spaces, slots, 2) as shared:
        for batch in (alone, shared):
            batch.reset(slots, [4, 5, 6])
        for some in (slots, slots, [1], [2, 1]):
            with monkeypatch.context() as patch:
                patch.delattr(cloudpickle, "dumps"), patch.delattr(cloudpickle, "loads")
                ours = shared.step(some, actions[: len(some)])
            theirs = alone.step(some, actions[: len(some)])
            for outcome in (ours, theirs):
                outcome.infos, outcome.score = [outcome.infos[-1], *outcome.infos], None
            assert gymnasium.utils.env_checker.data_equivalence(vars(ours), vars(theirs), True)
        assert ours.truncated.tolist() == [False, True]


def test_episodes_that_end_in_other_processes_are_the_same():
    made = replace(env_config("Pendulum-v1"), max_episode_steps=3, wrappers=[wrapper(Counted)])
    alone, shared = (collect(made, 3, 7, count) for count in (1, 2))
    assert [own.info for own in shared.endings] == [{"steps": 3}] * 6
    assert alone.endings == shared.endings
    tree_map(torch.testing.assert_close, alone.steps, shared.steps)


@pytest.mark.parametrize(
    ("seconds", "slots", "steps", "wanted"),
    [(1e-5, 8, 1e6, 1), (3e-5, 64, 1e5, 6), (2e-3, 32, 1e5, 16), (2e-3, 32, 100, 1)],
)
def test_processes_are_started_only_where_they_repay_it(seconds, slots, steps, wanted):
    traits = Traits(step_seconds=seconds)
    assert useful_processes(traits, slots, steps, cores=16) == wanted
    assert useful_processes(replace(traits, can_be_sent=False), slots, steps, cores=16) == 1


class Counted(gymnasium.Wrapper):
    def reset(self, **options):
        self.steps = 0
        return self.env.reset(**options)

    def step(self, action):
        self.steps += 1
        return *self.env.step(action)[:4], {"steps": self.steps}


class TwiceTheOtherWay(gymnasium.Wrapper):
    def step(self, action):
        first = self.env.step(1 - action)
        if first[2] or first[3]:
            return first
        assert first[4]["players"]["env_id"] == first[4]["env_id"]
        observation, reward, *rest = self.env.step(1 - action)
        return observation, first[1] + reward, *rest


def wrapper(kind):
    return {"wrapper": f"{__name__}:{kind.__name__}", "arguments": {}}


def test_envpool_steps_as_one_pool_under_wrappers(monkeypatch):
    pytest.importorskip("envpool")
    sizes, step = [], envpool._Pool.step
    monkeypatch.setattr(
        envpool._Pool,
        "step",
        lambda pool, *given: sizes.append(len(given[0])) or step(pool, *given),
    )
    made = env_config("envpool:CartPole-v1")
    made = replace(made, wrappers=[wrapper(TwiceTheOtherWay)], frame_stack=2, max_episode_steps=3)
    collection = collect(made, envs=3, length=6)
    assert sizes == [3] * 12
    assert [(own.length, own.total_reward) for own in collection.endings] == [(3, 6)] * 6
    frames = collection.steps.next_observation["observation"][0, ..., 1]
    pushes = ((frames[..., 1] - frames[..., 0]) / 0.195).round()
    assert pushes.tolist() == [[2] * 3] * 6


@pytest.mark.parametrize("more", [{}, {"wrappers": ["NormalizeObservation"]}])
def test_envpool_trains_with_and_without_wrappers(more):
    pytest.importorskip("envpool")
    options = {"settings": {"n_envs": 2, "n_steps": 16}, "eval_every": 0, "workers": 1, **more}
    run = cavvy.train("ppo", "envpool:CartPole-v1", steps=32, seeds=2, quiet=True, **options)
    assert all(member.score > 5 for member in run.members)
