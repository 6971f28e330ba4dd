"""Transitions are stored as given, and only those that chain make an episode with a return."""

import numpy as np
import pytest

import cavvy
from cavvy import InputError, jobs, results

LENGTHS = [3, 4, 5, 6, 7]


def transitions(order=slice(None)):
    """Episodes that pay 1 a step. An observation is its episode's number and its time."""
    seen = np.float32([(n, t) for n, length in enumerate(LENGTHS) for t in range(length)])
    columns = {
        "observations": seen,
        "next_observations": seen + np.float32([0, 1]),
        "actions": np.arange(len(seen)) % 2,
        "rewards": np.ones(len(seen)),
        "terminated": np.isin(range(len(seen)), np.cumsum(LENGTHS) - 1),
    }
    return {name: own[order] for name, own in columns.items()}


def assert_as_given(stored, given):
    each = [episode.observations["observation"] for episode in stored]
    assert np.array_equal(np.concatenate([own[:-1] for own in each]), given["observations"])
    assert np.array_equal(np.concatenate([own[1:] for own in each]), given["next_observations"])
    ends = [np.arange(len(own)) == len(own) - 1 for own in stored]
    terminated = [end & own.terminated for end, own in zip(ends, stored, strict=True)]
    assert np.array_equal(np.concatenate(terminated), given["terminated"])


@pytest.mark.parametrize(
    ("order", "returns"),
    [
        (np.arange(25), LENGTHS),
        (np.random.default_rng(0).permutation(25), []),
        (np.random.default_rng(0).permutation(25)[:15], []),
        (np.arange(25)[::-1], []),
        (np.delete(np.arange(25), 9), [3, 4, 6, 7]),
        # A ring buffer: one episode has wrapped round, and the next has overwritten some steps.
        (np.r_[23:25, 0:2, 4:23], [5, 6]),
        (np.r_[23:25, 0:9, 10:23], [3, 4, 6]),
    ],
    ids=["chained", "shuffled", "sampled", "reversed", "gap", "ring", "rotated"],
)
def test_only_whole_episodes_have_returns(order, returns):
    stored = cavvy.import_dataset(given := transitions(order), "mine")
    assert_as_given(stored, given)
    assert [own.total_reward for own in stored if not own.is_piece] == returns
    assert all(own.total_reward is None for own in stored if own.is_piece)
    mean = pytest.approx(np.mean(returns)) if returns else None
    measured = jobs.measure_dataset("mine")
    assert results.datasets()[0]["return"] == measured["avg_reward"] == mean
    assert (measured["avg_length"], measured["avg_reward_freq"]) == (mean, 1)


def test_pieces_stay_pieces_when_they_are_merged_or_exported(tmp_path):
    given = transitions(np.random.default_rng(0).permutation(25))
    cavvy.import_dataset(given, "mine")
    jobs.merge_datasets(["mine"], "merged")
    cavvy.export("dataset:merged", to=f"npz:{tmp_path}/again.npz")
    again = cavvy.dataset(f"{tmp_path}/again.npz")
    assert_as_given(again, given)
    assert all(own.is_piece for own in again)


def test_imitation_takes_no_return_from_a_piece_and_refuses_where_it_needs_one():
    given = transitions(np.random.default_rng(0).permutation(25))
    for name in ("observations", "next_observations"):
        given[name] = np.tile(given[name], 2)
    cavvy.import_dataset(given, "mine")
    options = {"demos": "dataset:mine", "steps": 25, "seeds": 1, "workers": 1, "quiet": True}
    assert cavvy.imitate("bc", "CartPole-v1", **options).outcome["expert_return"] is None
    for method, more in (("apprenticeship", {}), ("bc", {"min_return": -1})):
        with pytest.raises(InputError, match="has only pieces"):
            cavvy.imitate(method, "CartPole-v1", **options | more)


def test_one_leaf_that_does_not_chain_is_enough_and_rounding_is_not():
    exact = np.arange(5) / 3
    given = {"obs.a": exact[:-1], "next_obs.a": np.float32(exact[1:]), "episode_lengths": [4]}
    assert [own.is_piece for own in cavvy.dataset(given)] == [False]
    given |= {"obs.b": [0, 1, 5, 6], "next_obs.b": [1, 2, 6, 7]}
    assert [own.observations["b"].tolist() for own in cavvy.dataset(given)] == [
        [0, 1, 2],
        [5, 6, 7],
    ]
    del given["next_obs.b"]
    with pytest.raises(InputError, match=r"'next_observations' has 'a' of shape \(4,\), but"):
        cavvy.dataset(given)
