"""What the connector makes of a parallel environment, and what the collector records of it."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from gymnasium import spaces
from pettingzoo import ParallelEnv

import cavvy
from cavvy.contracts import PolicyOutput, TeamEnv
from cavvy.engine.collector import Collector
from cavvy.engine.envs.config import EnvConfig
from cavvy.engine.episodes import Episodes
from cavvy.jobs.checking import check_env
from cavvy.registry.catalog import Catalog
from cavvy.spaces import Spaces
from cavvy.stacked import Members, tree_map
from tests.plugins.games import named
from tests.plugins.relay import ENV
from tests.support import lent

T, F = True, False
FIXED = f"pettingzoo:{__name__}:Fixed"
BOX = spaces.Box(0, 9, (2,))


class Fixed(ParallelEnv):
    """Two agents with the spaces of a named case, whose episode never ends."""

    def __init__(self, case):
        self.possible_agents, (self.seen, self.done) = ["a", "b"], CASES[case]

    def observation_space(self, agent):
        return self.seen[agent == "b"]

    def action_space(self, agent):
        return self.done[agent == "b"]

    def reset(self, seed=None, options=None):
        self.agents = self.possible_agents[:]
        self.shown = {agent: self.observation_space(agent).sample() for agent in self.agents}
        return self.shown, {}

    def step(self, actions):
        assert all(self.action_space(agent).contains(own) for agent, own in actions.items())
        return self.shown, actions, {}, {}, {}


TWO = [spaces.Discrete(2)] * 2
KEYED = spaces.Dict(policy=BOX, critic=spaces.Dict(far=spaces.Box(0, 9, (5,)), near=TWO[0]))
MASKED = spaces.Dict(observation=BOX, action_mask=spaces.Box(1, 1, (2,), np.int8))
CASES = {
    "sizes": ([BOX, spaces.Box(1, 9, (3,))], [spaces.Discrete(2, start=5), spaces.Discrete(4)]),
    "keys": ([KEYED] * 2, TWO),
    "masks": ([MASKED] * 2, TWO),
    "kinds": ([BOX, TWO[0]], TWO),
    "boxes": ([BOX] * 2, [spaces.Box(0, 1, (2,)), spaces.Box(0, 1, (3,))]),
}


def collect(env_config, length, envs=1, members=1, cap=None, processes=1):
    """Random legal play."""
    found, noise = env_config.spaces(Catalog()), Members(range(members))
    seeds = list(range(members * envs))

    def act(inputs):
        batch = inputs.first.shape[1:]
        return PolicyOutput(found.actions.random(noise, "act", *batch, mask=inputs.mask))

    with lent(env_config, found, seeds, processes) as opened:
        episodes = Episodes(opened, found, (members, envs), lambda slot, n: 100 * slot + n)
        return Collector(episodes, torch.device("cpu"), 0, cap).collect(act, length)


@pytest.mark.parametrize("cut", [False, True])
def test_an_agents_ending_the_episodes_and_a_time_limit_are_told_apart(cut):
    steps = collect(EnvConfig(ENV, {"cut": cut}), 5).steps
    last = [F, not cut, not cut]
    assert steps.valid[0].tolist() == [[T, T, F], [T, T, F], [F, T, F], [F, T, T], [T, T, F]]
    assert steps.first[0].tolist() == [[T] * 3, [F] * 3, [F] * 3, [F, F, T], [T] * 3]
    assert steps.terminated[0].tolist() == [[F] * 3, [T, F, F], [F] * 3, last, [F] * 3]
    assert steps.truncated[0].tolist() == [[F] * 3] * 3 + [[F, cut, cut], [F] * 3]
    assert steps.episode_over[0].tolist() == [[F] * 3] * 3 + [[T] * 3, [F] * 3]
    assert steps.next_active[0, 1:4].tolist() == [[F, T, F], [F, T, T], [F, cut, cut]]
    assert not steps.reward[~steps.valid].any()
    # The final observations, at times 2 and 4, and not those of the reset.
    assert steps.next_observation["observation"][0, 3, :, 3].tolist() == [2, 4, 4]


@pytest.mark.parametrize(("limit", "cap"), [(3, None), (None, 3)])
def test_a_limit_cuts_off_only_the_agents_that_were_playing(limit, cap):
    collection = collect(EnvConfig(ENV, max_episode_steps=limit), 7, cap=cap)
    assert collection.steps.truncated[0, 2].tolist() == [F, T, F]
    assert collection.steps.next_active[0, 2].tolist() == [F, T, F]
    assert [(e.length, list(e.agent_returns)) for e in collection.endings] == [(3, [0, 1])] * 2


def test_an_episodes_return_is_the_mean_over_its_agents():
    collection = collect(EnvConfig(ENV), 4, envs=16)
    each = collection.steps.reward[0].sum(0).view(16, 3)
    assert each.any()
    assert [e.total_reward for e in collection.endings] == pytest.approx(each.mean(1).tolist())


def test_frames_are_stacked_from_when_each_agent_joins():
    steps = collect(EnvConfig(ENV, frame_stack=3), 4).steps
    times = steps.observation["observation"][0, 3, :, :, 3]
    assert times[1:].tolist() == [[1, 2, 3], [3, 3, 3]]


def test_the_critic_sees_the_state_or_every_observation_or_nothing_more():
    state = collect(EnvConfig(ENV), 3).steps.critic_observation
    assert state["state"][0, :, 1, 1].tolist() == [0, 1, 2]
    assert state["agent"][0, 0, :2].tolist() == [0, 1]
    steps = collect(EnvConfig(ENV, {"critic_sees": "observations", "cut": True}), 4).steps
    joined = steps.critic_observation
    assert joined["active"][0, :, 1].tolist() == [[1, 1, 0], [1, 1, 0], [0, 1, 0], [0, 1, 1]]
    assert steps.next_critic_observation["active"][0, 3, 1].tolist() == [0, 1, 1]
    assert joined["observations.1"][0, 0, 0].equal(steps.observation["observation"][0, 0, 1, :4])
    assert not joined["observations.0"][0, 2:, 1].any()
    assert collect(EnvConfig(ENV, {"critic_sees": "own"}), 1).steps.critic_observation is None


def test_the_keys_policy_and_critic_are_split():
    env = EnvConfig(FIXED, {"case": "keys", "agent_ids": False}).make(Catalog())
    observations, infos = env.reset()
    assert env.observation_space("a") == BOX
    assert observations["b"] is env.env.shown["b"]["policy"]
    assert (
        infos["b"][TeamEnv.CRITIC]["critic"]["far"] == env.env.shown["b"]["critic"]["far"]
    ).all()


def test_a_mask_in_the_observation_becomes_the_action_mask():
    found = EnvConfig(FIXED, {"case": "masks", "agent_ids": False}).spaces(Catalog())
    assert (found.masked, found.observations.space) == (True, BOX)


def test_smaller_spaces_are_padded_and_masked():
    steps = collect(EnvConfig(FIXED, {"case": "sizes"}), 40).steps
    assert steps.mask[0, 0].tolist() == [[T, T, F, F], [T] * 4]
    assert steps.observation["observation"][0, 0, 0, 2:].tolist() == [0, 1, 0]
    # The game pays each agent the action that it received.
    assert [set(own.tolist()) for own in steps.reward[0].T] == [{5, 6}, {0, 1, 2, 3}]


@pytest.mark.parametrize(
    ("env_config", "words"),
    [
        (EnvConfig(FIXED, {"case": "kinds"}), "'a' would observe Box.*'b' Discrete"),
        (EnvConfig(FIXED, {"case": "boxes"}), "pads only Discrete actions"),
        (EnvConfig(FIXED, {"case": "masks", "critic_sees": "state"}), "needs a state_space"),
        (EnvConfig(ENV, {"critic_sees": "stat"}), "Did you mean 'state'"),
        (EnvConfig(ENV, {"speed": 2}), "speed"),
        (EnvConfig("pettingzoo:json"), "has no parallel_env"),
        (EnvConfig(named("Nim"), {"critic_sees": "observations"}), "agents that act at once"),
        (EnvConfig("pettingzoo:mpe2.no_such_v1"), "Could not import mpe2.no_such_v1"),
        (EnvConfig(ENV, wrappers=[{"wrapper": "TimeLimit", "arguments": {}}]), "is Gymnasium's"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(env_config, words):
    with pytest.raises(cavvy.InputError, match=words):
        env_config.spaces(Catalog())


def test_a_nan_in_the_state_stops_the_member_and_names_the_field():
    collection = collect(EnvConfig(ENV, {"nan_at": 2}), 4, envs=2)
    assert collection.faults == {0: (0, 1, "the critic's 'state' was NaN or infinite")}
    assert not collection.steps.valid[0, 2:].any()


def test_sharing_environments_among_processes_changes_nothing():
    alone, shared = (collect(EnvConfig(ENV), 9, envs=3, processes=n).steps for n in (1, 2))
    tree_map(lambda ours, theirs: torch.testing.assert_close(ours, theirs), alone, shared)


def test_stored_spaces_remember_the_agents_and_the_critic():
    env_config = EnvConfig(ENV)
    found = Spaces.from_json(env_config.spaces(Catalog()).to_json())
    assert found.mismatch(env_config.spaces(Catalog())) is None
    other = replace(env_config, arguments={"critic_sees": "observations"}).spaces(Catalog())
    assert "its critic observes 'agent', 'state', not 'active'" in found.mismatch(other)
    alone = Spaces(found.observations.space, found.actions.space)
    assert found.mismatch(alone) == "it is for scout, anchor, closer, not for a single agent"


def test_check_describes_a_team():
    report = check_env(ENV)
    assert (report.team, report.random_length) == (["scout", "anchor", "closer"], 4)
    assert (report.masked, report.replayable, report.problems) == (True, True, [])
    assert {"ppo", "dqn", "mappo", "mat", "vdn"} <= set(report.agents)
