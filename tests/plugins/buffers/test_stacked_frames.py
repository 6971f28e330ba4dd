import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

import cavvy
from cavvy import results
from cavvy.contracts import Steps
from cavvy.engine.envs.probe import probe
from cavvy.engine.envs.traits import Traits
from cavvy.stacked import tree_map
from cavvy_plugins.buffers import fit, stacked_ring
from tests.plugins.off_policy import between, world
from tests.plugins.pictures import Snow
from tests.support import env_config, learner

KEY, DEPTH, MEMBERS, ENVS = "observation", 4, 2, 3
STACKS = Traits(stacks=[KEY])


def stacked_steps(seed, length):
    """Episodes of any length, which begin with any frames. Some are cut with no flag."""
    rng = np.random.default_rng(seed)
    before, after = rng.integers(256, size=(2, MEMBERS, length, ENVS, DEPTH, 256), dtype=np.uint8)
    terminated, cut = rng.random((2, MEMBERS, length, ENVS)) < 0.12
    first = np.roll(terminated | cut, 1, axis=1)
    for time in range(length):
        if time:
            goes_on = ~first[:, time]
            before[:, time][goes_on] = after[:, time - 1][goes_on]
        after[:, time, :, :-1] = before[:, time, :, 1:]
    flags = torch.from_numpy(first)
    return Steps(
        observation={KEY: torch.from_numpy(before)},
        first=flags,
        action=torch.zeros(*flags.shape, 1, dtype=torch.int64),
        reward=torch.ones(flags.shape),
        next_observation={KEY: torch.from_numpy(after)},
        terminated=torch.from_numpy(terminated),
        truncated=torch.zeros_like(flags),
        valid=torch.ones_like(flags),
    )


def buffer(traits, size=30, shape=(DEPTH, 256), **options):
    env = world(spaces.Box(0, 255, shape, np.uint8), spaces.Discrete(2))
    settings = {"buffer_size": size, "n_envs": ENVS, "network": "mlp"}
    return learner("dqn", env, settings, range(MEMBERS), traits=traits, **options).buffer


def assert_alike(first, second):
    def held(replay):
        ring, members = replay.ring, len(replay.state()["written"])
        return ring.steps(ring.slots(torch.arange(len(ring)).expand(members, 1, -1)))

    tree_map(torch.testing.assert_close, held(first), held(second))


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize(("size", "piece"), [(3, 1), (30, 1), (30, 7), (1000, 3)])
def test_frames_kept_once_give_the_same_steps_back(size, piece, shared):
    once, whole = (buffer(own, size, shared_buffer=shared, total=9) for own in (STACKS, None))
    steps = stacked_steps(size + piece, 42)
    for start in range(0, 42, piece):
        for replay in (once, whole):
            replay.add(between(steps, start, start + piece))
        assert_alike(once, whole)
        once.restore(tree_map(torch.clone, once.state()))
    column = f"sights.observation.{KEY}"
    assert once.state()[column].nbytes * DEPTH == whole.state()[column].nbytes


@pytest.mark.parametrize("time", [0, 5, 25])
def test_what_only_looked_like_a_stack_is_kept_whole(time):
    once, whole, steps = buffer(STACKS), buffer(None), stacked_steps(0, 28)
    steps.next_observation[KEY][1, time, 2, 0] += 1
    steps.terminated[1, time, 2] = steps.first[1, time + 1, 2] = True
    for start in range(28):
        for replay in (once, whole):
            replay.add(between(steps, start, start + 1))
        assert_alike(once, whole)


def test_a_buffer_that_was_saved_with_whole_stacks_goes_on():
    later, whole, steps = buffer(STACKS), buffer(None), stacked_steps(1, 20)
    whole.add(between(steps, 0, 14))
    later.restore(whole.state())
    for replay in (later, whole):
        replay.add(between(steps, 14, 20))
    assert_alike(later, whole)


def test_the_probe_finds_stacks_whoever_made_them():
    def wrapped():
        return gymnasium.wrappers.FrameStackObservation(Snow(), 3)

    assert probe(env_config(wrapped), [])[0].traits.stacks == [KEY]
    assert probe(env_config(Snow), [])[0].traits.stacks == []


@pytest.mark.parametrize("kind", ["replay", "prioritized"])
def test_training_gives_the_same_weights_either_way(kind, monkeypatch):
    def weights():
        settings = {"frame_stack": 3, "buffer": kind, "buffer_size": 50, "n_steps": 2}
        settings |= {"learning_starts": 10, "network": "mlp", "n_envs": 2}
        run = cavvy.train("dqn", Snow, settings=settings, steps=160, seeds=2, workers=1)
        assert results.show(run.name).status == "completed"
        return [member.weights_sha256 for member in run.members]

    rebuilt, rest_of = [], stacked_ring.rest_of
    monkeypatch.setattr(
        stacked_ring, "rest_of", lambda *given: rebuilt.append(1) or rest_of(*given)
    )
    once, count = weights(), len(rebuilt)
    monkeypatch.setattr(stacked_ring, "_SMALLEST_FRAME", 10**9)
    assert weights() == once
    assert len(rebuilt) == count > 0


def test_the_check_counts_frames_once_and_every_member_and_process(monkeypatch):
    def fits(gigabytes, **options):
        monkeypatch.setattr(fit, "memory_limit", lambda: gigabytes * 1e9 / 2)
        try:
            buffer(STACKS, 10**6, (4, 84, 84), **options)
        except cavvy.InputError as error:
            assert "with the run's processes" in str(error)
            return False
        return True

    # Two members hold 14.1 GB of frames.
    assert fits(16) and not fits(15)
    assert fits(32, neighbours=2) and not fits(31, neighbours=2)
