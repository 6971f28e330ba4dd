import random

import numpy as np
import psutil
import pytest
import torch
from gymnasium import spaces

from cavvy import InputError
from cavvy.stacked import tree_map
from cavvy.stacked.pages import reuse_freed_memory
from tests.plugins.off_policy import between, story, world
from tests.support import learner, same

KINDS = ["replay", "prioritized"]


def buffer(settings=None, members=1, env="CartPole-v1", total=None):
    return learner("dqn", env, settings, seeds=range(members), total=total).buffer


def seen(inputs):
    return inputs.observation["observation"]


def by_reward(batch, values):
    """Each distinct step of a batch, named by its reward, with its entry of `values`."""
    return dict(zip(batch.reward.flatten().tolist(), values.flatten().tolist(), strict=True))


def random_letters(seed, length, count):
    rng = random.Random(seed)
    return ["".join(rng.choices(".Tt", [5, 1, 1], k=length)) for _ in range(count)]


def filled(replay, steps, piece):
    for start in range(0, steps.valid.shape[1], piece):
        replay.add(between(steps, start, start + piece))
    return replay


@pytest.mark.parametrize(("letter", "expected"), [("t", 10), ("T", 1), ("both", 1)])
def test_only_truncation_bootstraps_and_from_the_final_observation(letter, expected):
    steps = story("t." if letter == "t" else "T.")
    steps.truncated[:, 0] = letter != "T"
    batch = filled(buffer({"gamma": 0.9}), steps, 1).sample(32)
    is_final = seen(batch.following)[..., 1] == 0
    assert by_reward(batch, batch.target(torch.where(is_final, 10, -5)))[1] == pytest.approx(
        expected
    )


@pytest.mark.parametrize("earlier", ["", "..T", "......t", "..T...t...T"])
@pytest.mark.parametrize(("letter", "expected"), [("t", 4), ("T", 2)])
def test_n_step_returns_stop_at_the_end_of_an_episode(earlier, letter, expected):
    steps = story(f"{earlier}.{letter}..")
    steps.reward[0, len(earlier) :, 0] = torch.tensor([1.0, 2, 100, 100])
    replay = buffer({"gamma": 0.5, "n_steps": 3, "buffer_size": 4})
    batch = filled(replay, steps, 1).sample(64)
    is_final = seen(batch.following)[..., 1] == len(earlier.replace(".", ""))
    begins = (seen(batch.current) == steps.observation["observation"][0, len(earlier), 0]).all(-1)
    assert set(batch.target(torch.where(is_final, 8, -5))[begins].tolist()) == {expected}


def expected_return(letters, time, n, gamma):
    """The reward, discount and length of an n-step return, by walking the letters."""
    total = 0.0
    for count, now in enumerate(range(time, min(time + n, len(letters))), start=1):
        total += gamma ** (count - 1) * (now + 1)
        if letters[now] != ".":
            break
    return total, 0.0 if letters[now] == "T" else gamma**count, count


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("n", "piece"), [(1, 1), (1, 50), (3, 7)])
def test_samples_are_the_latest_steps_with_each_members_own_returns(kind, n, piece):
    letters, gammas = random_letters(n + piece, 100, 3), [0.5, 0.9]
    steps = story(*letters, members=2)
    common = {"buffer": kind, "buffer_size": 60, "n_envs": 3, "n_steps": n}
    replay = filled(buffer([common | {"gamma": g} for g in gammas], members=2), steps, piece)
    batch = replay.sample(800)
    assert len(replay) == 60
    for member, gamma in enumerate(gammas):
        rows = steps.observation["observation"][member].tolist()
        times = {tuple(row): time for time, envs in enumerate(rows) for row in envs}
        found = set()
        for column, (env, episode, step, owner) in enumerate(
            seen(batch.current)[member, 0].tolist()
        ):
            time, at = times[env, episode, step, owner], (member, 0, column)
            reward, discount, count = expected_return(letters[int(env)], time, n, gamma)
            assert batch.reward[at].item() == pytest.approx(reward)
            assert batch.discount[at].item() == pytest.approx(discount)
            assert seen(batch.following)[at].tolist() == [env, episode, step + count, member]
            assert batch.action[at] == time % 2
            found.add((env, time))
        assert found == {(env, time) for env in range(3) for time in range(80, 100)}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("length", "burn_in", "n"), [(1, 0, 1), (4, 0, 2), (5, 3, 3)])
def test_sequences_stay_in_one_episode_of_one_environment(kind, length, burn_in, n):
    letters = [*random_letters(length, 70, 2), "." * 70]
    steps = story(*letters, memory=True)
    settings = {"buffer": kind, "buffer_size": 90, "n_envs": 3, "n_steps": n, "gamma": 0.5}
    settings |= {"buffer.sequence_length": length, "buffer.burn_in": burn_in}
    batch = filled(buffer(settings), steps, 9).sample(1200 * length)
    assert batch.valid.shape == (1, burn_in + length, 1200)
    assert batch.current.burn_in == burn_in and not batch.valid[:, :burn_in].any()
    rows = steps.observation["observation"][0].tolist()
    times = {tuple(row): time for time, envs in enumerate(rows) for row in envs}
    fields = (
        seen(batch.following),
        batch.current.first,
        batch.current.memory[:, :, :, 0],
        batch.valid,
        batch.target(seen(batch.following)[..., 2]),
    )
    learned = set()
    columns = zip(*[field[0].transpose(0, 1).tolist() for field in fields], strict=True)
    for sequence, first, memory, valid, targets in columns:
        assert len({(env, episode) for env, episode, _, _ in sequence}) == 1
        assert memory == [times[tuple(sequence[0])]]
        for index in np.flatnonzero(valid):
            env, _, step, _ = sequence[index]
            # All that the network reads first: the true past, padded with the episode's start.
            past = [max(step - back, 0) for back in range(index, -1, -1)]
            assert [row[2] for row in sequence[: index + 1]] == past
            assert first[: index + 1] == [earlier == 0 for earlier in past]
            time = times[tuple(sequence[index])]
            reward, discount, count = expected_return(letters[int(env)], time, n, 0.5)
            assert targets[index] == reward + discount * (step + count)
            learned.add((env, time))
    assert learned >= {(env, time) for env in range(3) for time in range(40 + burn_in, 70)}
    assert min(time for _, time in learned) >= 40


@pytest.mark.parametrize("kind", KINDS)
def test_an_episode_that_a_resume_cut_short_counts_as_truncated(kind):
    replay = buffer({"buffer": kind, "n_steps": 3, "gamma": 0.5})
    replay.add(story(".."))
    fresh = story("...")
    fresh.reward += 100
    replay.add(fresh)
    batch = replay.sample(64)
    last = seen(batch.following)[..., 2]
    assert set(last[batch.reward < 100].tolist()) == {2}
    assert set(batch.discount[batch.reward < 100].tolist()) == {0.25, 0.5}
    (episode,) = replay.latest_episodes(0, 5)
    assert episode.truncated.tolist() == [False, True]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("memory", [False, True])
def test_invalid_steps_are_never_valid_and_hold_no_nan(kind, memory):
    steps = story("......", memory=memory)
    steps.valid[:, 2:4] = False
    for field in (steps.reward, seen(steps), steps.next_observation["observation"]):
        field[:, 2:4] = torch.nan
    batch = filled(buffer({"buffer": kind, "n_steps": 2, "gamma": 1.0}), steps, 3).sample(256)
    assert set(batch.reward[batch.valid].tolist()) <= {1 + 2, 2, 5 + 6, 6}
    assert memory or len(set(batch.reward[batch.valid].tolist())) == 4
    assert batch.target(seen(batch.following).sum(-1)).isfinite().all()


@pytest.mark.parametrize("kind", KINDS)
def test_a_round_gets_as_many_different_batches_as_it_asks_for(kind):
    replay = filled(buffer({"buffer": kind}, members=2), story("." * 500, members=2), 500)
    batches = list(replay.batches(5000, 8))
    assert len({batch.reward.sum().item() for batch in batches}) == len(batches) == 8
    for batch in batches:
        assert batch.reward.shape == (2, 1, 5000)
        assert torch.equal(seen(batch.following)[..., 2], batch.reward)
        assert seen(batch.current)[..., 3].mean((1, 2)).tolist() == [0, 1]


def test_masks_follow_their_observations():
    steps = story(*random_letters(0, 30, 1))
    odd = torch.tensor([0, 1])
    steps.mask = seen(steps)[..., 2:3] % 2 == odd
    steps.next_mask = ~steps.mask
    batch = filled(buffer({"buffer_size": 10}), steps, 4).sample(100)
    for inputs in (batch.current, batch.following):
        assert torch.equal(inputs.mask, seen(inputs)[..., 2:3] % 2 == odd)


def test_normalisers_are_applied_as_they_stand_when_sampling():
    made = learner("dqn", "CartPole-v1", {"scale_rewards": "max", "learning_starts": 10**6})
    made.learn(story("."))
    assert set(made.buffer.sample(32).reward.flatten().tolist()) == {1}
    made.learn(between(story("...."), 1, 4))
    assert set(made.buffer.sample(64).reward.flatten().tolist()) == {0.25, 0.5, 0.75, 1}


def test_a_reward_source_changes_each_summed_reward_and_not_what_is_stored():
    def ten_for_each_step_taken(observation, action, reward):
        return 10 * observation[2]

    settings = {"reward": "intrinsic", "reward.function": ten_for_each_step_taken}
    replay = filled(buffer(settings | {"n_steps": 2, "gamma": 0.5}), story("..T"), 3)
    assert set(replay.sample(64).reward.flatten().tolist()) == {1 + 12 / 2, 12 + 23 / 2, 23}
    assert replay.latest_episodes(0, 1)[0].reward.tolist() == [1, 2, 3]


def test_latest_episodes_are_whole_and_oldest_first():
    replay = buffer({"buffer_size": 16, "n_envs": 2}, members=2)
    episodes = filled(replay, story("...T.t..T.", "T....T.T..", members=2), 3).latest_episodes(1, 9)
    assert [episode.reward.tolist() for episode in episodes] == [[5, 6], [7, 8], [7, 8, 9]]
    assert episodes[0].next_observation["observation"][-1].tolist() == [0, 1, 2, 1]
    assert [len(episode.reward) for episode in replay.latest_episodes(1, 1)] == [3]
    replay.clear()
    assert len(replay) == 0 and replay.latest_episodes(1, 9) == []


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("stop", [0, 20, 90])
def test_a_member_restored_alone_goes_on_as_it_would_have(kind, stop):
    settings = {"buffer": kind, "buffer_size": 120, "n_envs": 2, "n_steps": 2}
    own = story(*random_letters(1, 150, 2))
    steps = tree_map(lambda a, b: torch.cat([a, b]), story("T" * 150, "t" * 150), own)
    # Both runs outlast their planned length, so their storage has to grow.
    pair = learner("dqn", "CartPole-v1", settings, seeds=(0, 1), total=10)
    alone = learner("dqn", "CartPole-v1", settings, seeds=(1,), total=100)

    def go(made, steps):
        for start in range(0, steps.valid.shape[1], 10):
            made.buffer.add(between(steps, start, start + 10))
            batch = made.buffer.sample(16)
            made.buffer.prioritize(batch, batch.reward)
        return batch if steps.valid.shape[1] else None

    go(pair, between(steps, 0, stop))
    alone.restore({key: value[1:].clone() for key, value in pair.state().items()})
    expected, found = go(pair, between(steps, stop, 150)), go(alone, between(own, stop, 150))
    tree_map(lambda a, b: torch.testing.assert_close(a[1:], b, rtol=0, atol=0), expected, found)
    copy = buffer(settings)
    copy.restore(alone.buffer.state())
    assert same(copy.state(), alone.buffer.state())


def size_of(state):
    return sum(tensor.numel() * tensor.element_size() for tensor in state.values())


@pytest.mark.parametrize("kind", KINDS)
def test_a_million_cartpole_transitions_take_under_60_megabytes(kind):
    reuse_freed_memory()
    # Episodes of 10 steps, shorter than a random policy's, so there are many final observations.
    steps = story(*[("." * 9 + "T") * 100] * 10)
    replay, process = buffer({"buffer": kind, "n_envs": 10}), psutil.Process()
    before = process.memory_info().rss
    replay.add(steps)
    assert size_of(replay.state()) < 60 * 10_000
    assert process.memory_info().rss - before < 30e6
    for _ in range(110):
        replay.add(steps)
    assert len(replay) == 1_000_000
    assert size_of(replay.state()) < 60e6


PICTURES = world(spaces.Box(0, 255, (84, 84, 4), np.uint8), spaces.Discrete(2))


def test_pictures_stay_bytes_and_are_stored_once():
    steps = story("." * 99 + "T")
    frames = (
        torch.arange(101, dtype=torch.uint8).view(1, -1, 1, 1, 1, 1).expand(-1, -1, 1, 84, 84, 4)
    )
    steps.observation = {"observation": frames[:, :-1]}
    steps.next_observation = {"observation": frames[:, 1:]}
    replay = filled(buffer({"buffer_size": 1000}, env=PICTURES), steps, 10)
    assert size_of(replay.state()) < 1.05 * 100 * 84 * 84 * 4
    batch = replay.sample(16)
    torch.testing.assert_close(seen(batch.following).mean((3, 4, 5)), batch.reward / 255)


def test_a_buffer_larger_than_memory_is_refused_with_its_size():
    with pytest.raises(InputError, match=r"needs 29,690\.8 GB.*Lower buffer_size"):
        buffer({"buffer_size": 10**9}, env=PICTURES)
    assert len(buffer({"buffer_size": 10**9}, env=PICTURES, total=1000)) == 0


def prioritized(errors, members=1, **settings):
    """A learner whose steps have these errors, and rewards that count from 1."""
    settings = {"buffer": "prioritized", "buffer.alpha": 0.5, "buffer.beta": 0.5} | settings
    made = learner("dqn", "CartPole-v1", settings, seeds=range(members), total=100)
    made.buffer.add(story("." * errors.shape[1], members=members))
    for _ in range(3):
        batch = made.buffer.sample(10 * errors.shape[1])
        made.buffer.prioritize(batch, errors.gather(1, batch.reward[:, 0].long() - 1)[:, None])
    return made


def test_steps_are_drawn_in_proportion_to_their_priority():
    errors = torch.tensor([[1.0, -4, 9, 16], [16, 9, 4, 1]]).repeat_interleave(300, 1)
    batch = prioritized(errors, members=2).buffer.sample(20_000)
    for rewards, shares in zip(batch.reward, ([1, 2, 3, 4], [4, 3, 2, 1]), strict=True):
        found = ((rewards.flatten().long() - 1) // 300).bincount() / 20_000
        assert found.tolist() == pytest.approx([share / 10 for share in shares], abs=0.015)


def test_importance_weights_undo_more_of_the_preference_as_the_run_goes_on():
    made = prioritized(torch.tensor([[1.0, 16, 256]]))
    batch = made.buffer.sample(500)
    assert by_reward(batch, batch.weight) == pytest.approx({1: 1, 2: 1 / 2, 3: 1 / 4}, rel=1e-4)
    made.progress.steps = 100
    batch = made.buffer.sample(500)
    assert by_reward(batch, batch.weight) == pytest.approx({1: 1, 2: 1 / 4, 3: 1 / 16}, rel=1e-4)


def test_a_new_step_gets_the_top_priority_so_far():
    replay = prioritized(torch.tensor([[1.0, 16, 256]])).buffer
    replay.add(between(story("...."), 3, 4))
    batch = replay.sample(500)
    assert by_reward(batch, batch.weight)[4] == pytest.approx(1 / 4, rel=1e-4)


def test_one_members_nan_errors_change_nothing_for_the_others():
    healthy = torch.tensor([[1.0, 2, 3], [4, 5, 6]])
    broken = torch.tensor([[torch.nan, torch.inf, 0], [4, 5, 6]])
    first, second = (prioritized(e, members=2).buffer.sample(64) for e in (healthy, broken))
    assert torch.equal(first.reward[1], second.reward[1])
    assert torch.equal(first.weight[1], second.weight[1]) and second.weight.isfinite().all()
