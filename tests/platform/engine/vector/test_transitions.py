"""What the collector makes of a vector environment, in every way of resetting."""

from dataclasses import replace

import pytest
import torch

from cavvy.contracts import PolicyOutput
from cavvy.engine.collector import Collector, episodes_in
from cavvy.engine.envs.probe import probe
from tests.platform.engine.vector.simulators import Hundredths, Lab, clocks
from tests.support import env_config, lent

each_mode = pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])


def collect(made, length, members=1, envs=2, pieces=1, act=None, **options):
    made, spaces = probe(made, [])

    def still(inputs):
        return PolicyOutput(torch.zeros(members, 1, envs, 1, dtype=spaces.actions.dtype))

    with lent(made, spaces, range(members * envs), width=envs) as batch:
        episodes = episodes_in(batch, spaces, (members, envs), lambda slot, n: 100 * slot + n)
        collector = Collector(episodes, torch.device("cpu"), 0, **options)
        found = [collector.collect(act or still, length // pieces) for _ in range(pieces)]
    return found[0] if pieces == 1 else found


def valid(steps, field):
    """Each environment's values, one after the other."""
    return field.transpose(1, 2)[steps.valid.transpose(1, 2)].squeeze(-1).tolist()


@each_mode
@pytest.mark.parametrize("terminates", [False, True])
def test_four_episodes_of_three_steps_in_two_copies_are_24_transitions(mode, terminates):
    made = env_config(clocks, mode=mode, terminates=terminates)
    collection = collect(made, 15 if mode == "NextStep" else 12)
    steps = collection.steps
    assert valid(steps, steps.observation["observation"]) == [0, 1, 2] * 8
    assert valid(steps, steps.next_observation["observation"]) == [1, 2, 3] * 8
    assert valid(steps, steps.first) == [True, False, False] * 8
    assert valid(steps, steps.terminated) == [False, False, terminates] * 8
    assert valid(steps, steps.truncated) == [False, False, not terminates] * 8
    assert valid(steps, steps.mask) == [[True, False], [True, True], [True, True]] * 8
    assert valid(steps, steps.next_mask) == [[True, True], [True, True], [False, True]] * 8
    assert steps.reward.sum() == 24
    ends = [(own.length, own.total_reward, own.info["is_success"]) for own in collection.endings]
    assert ends == [(3, 3, True)] * 8


@each_mode
def test_episodes_of_different_lengths_go_on_from_one_collection_to_the_next(mode):
    found = collect(env_config(clocks, mode=mode, lengths=[2, 5]), 12, members=2, pieces=12)
    ends = {(own.member, own.env, own.length) for each in found for own in each.endings}
    assert ends == {(member, *own) for member in (0, 1) for own in enumerate([2, 5])}


@each_mode
@pytest.mark.parametrize(("padding", "before"), [(None, 0), (9.0, 9)])
def test_a_stack_of_frames_begins_anew_with_each_episode(mode, padding, before):
    made = replace(env_config(clocks, mode=mode), frame_stack=2, frame_padding=padding)
    steps = collect(made, 7 if mode == "NextStep" else 6, envs=1).steps
    assert valid(steps, steps.observation["observation"]) == [[before, 0], [0, 1], [1, 2]] * 2
    assert valid(steps, steps.next_observation["observation"]) == [[0, 1], [1, 2], [2, 3]] * 2


@pytest.mark.parametrize(("gives_final", "last"), [(False, 3), (True, 4)])
def test_a_time_limit_bootstraps_from_the_state_before_it_if_there_is_no_other(gives_final, last):
    collection = collect(env_config(Lab, gives_final=gives_final), 8, info_keys=["log"])
    steps = collection.steps
    seen, of_critic = steps.next_observation["observation"], steps.next_critic_observation
    assert valid(steps, seen[..., 0]) == [1, 2, 3, last] * 4
    assert torch.equal(of_critic["observation"][..., :2], seen)
    assert torch.equal(seen[..., 1], steps.observation["observation"][..., 1])
    bonus = steps.critic_observation["observation"][..., 2]
    assert torch.allclose(steps.reward, bonus - seen[..., 1].abs())
    assert collection.infos == [(0, "log", {"level": 2})] * 16


def test_a_nan_stops_only_its_member_or_costs_only_its_episode():
    made = env_config(Lab, poisoned_at=2)
    stopped = collect(made, 4, envs=3)
    assert stopped.faults == {0: (0, 1, "the reward was NaN or infinite")}
    assert stopped.steps.valid.sum() == 3 and stopped.steps.reward.isfinite().all()
    outlasted = collect(made, 4, envs=3, outlasts_faults=True)
    assert (outlasted.faults, len(outlasted.lost)) == ({}, 1)
    assert [own.env for own in outlasted.endings] == [1, 2]


def test_a_nan_action_never_reaches_the_simulator():
    action = torch.tensor([0.0, torch.nan]).view(2, 1, 1, 1)
    found = collect(env_config(Lab), 4, members=2, envs=1, act=lambda _: PolicyOutput(action))
    assert found.faults == {1: (0, 0, "the action was NaN or infinite")}
    assert found.steps.valid.sum((1, 2)).tolist() == [4, 0]


def test_a_policy_is_told_which_of_its_actions_only_a_reset_follows():
    idle = []

    def act(inputs):
        idle.append(set(inputs.idle))
        return PolicyOutput(torch.zeros(1, 1, 2, 1, dtype=torch.int64))

    collect(env_config(clocks, lengths=[1, 2]), 4, act=act)
    assert idle == [set(), {0}, {1}, {0}]


@pytest.mark.parametrize(("mode", "last"), [("NextStep", 3), ("SameStep", 2), ("Disabled", 3)])
def test_a_wrapper_that_overlooks_endings_is_never_gone_round(mode, last):
    wrappers = [{"wrapper": f"{Hundredths.__module__}:Hundredths", "arguments": {}}]
    collection = collect(replace(env_config(clocks, mode=mode), wrappers=wrappers), 3, envs=1)
    following = collection.steps.next_observation["observation"].flatten() * 100
    assert following.tolist() == pytest.approx([1, 2, last])
    assert [(own.info["scaled"], own.info["is_success"]) for own in collection.endings] == [(1, 1)]
