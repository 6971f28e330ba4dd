import numpy as np
import pytest

import cavvy
from cavvy import InputError, jobs, results

STEPS = np.arange(10.0).reshape(5, 2)
ENDS = [False, True, False, False, False]


def seen(dataset):
    return [episode.observations["observation"][:, 0].tolist() for episode in dataset]


@pytest.mark.parametrize(
    ("arrays", "expected"),
    [
        ({"observations": STEPS, "terminated": ENDS}, [[0, 2, 2], [4, 6, 8, 8]]),
        ({"obs": STEPS, "next_obs": STEPS + 2, "terminals": ENDS}, [[0, 2, 4], [4, 6, 8, 10]]),
        (
            {"observations": np.arange(7.0)[:, None], "terminated": ENDS},
            [[0, 1, 2], [3, 4, 5, 6]],
        ),
    ],
)
def test_flat_arrays_need_neither_actions_nor_rewards_and_may_stop_mid_episode(
    arrays, expected, tmp_path
):
    np.savez(tmp_path / "mine.npz", **arrays)
    for dataset in (cavvy.import_dataset(arrays, "a"), cavvy.import_dataset(tmp_path / "mine.npz")):
        assert seen(dataset) == expected
        assert [(e.terminated, e.truncated) for e in dataset] == [(True, False), (False, True)]
        assert dataset[0].actions is dataset[0].rewards is None
    assert [(own["name"], own["steps"], own["return"]) for own in results.datasets()] == [
        ("mine", 5, None),
        ("a", 5, None),
    ]


def test_every_kind_of_array_comes_back_as_it_went_in(tmp_path):
    random = np.random.default_rng(0)

    def episode(length):
        return {
            "observations": {
                "picture": random.integers(256, size=(length + 1, 9, 8, 3), dtype=np.uint8),
                "arm": {
                    "angle": random.normal(size=(length + 1, 2)),
                    "grip": np.ones(length + 1, int),
                },
            },
            "actions": random.integers(3, size=(length, 2)),
            "rewards": random.normal(size=length),
            "infos": [{"at": np.array([1, 2]), "text": "é", "odd": object()}] * length,
        }

    given = [episode(3), episode(1), episode(4)]
    stored = cavvy.import_dataset(given, "kinds")
    cavvy.export("dataset:kinds", f"npz:{tmp_path}/kinds.npz")
    for dataset in (stored, cavvy.dataset(tmp_path / "kinds.npz")):
        for ours, theirs in zip(dataset, given, strict=True):
            assert np.array_equal(ours.observations["picture"], theirs["observations"]["picture"])
            angle = theirs["observations"]["arm"]["angle"]
            assert ours.observations["arm.angle"].tobytes() == angle.tobytes()
            assert np.array_equal(ours.actions, theirs["actions"])
            assert np.array_equal(ours.rewards, theirs["rewards"])
            assert ours.final_info == {"at": [1, 2], "text": "é", "odd": "<object>"}


def test_one_flag_for_both_endings_is_read_by_the_time_limit_whenever_that_is_known():
    dones = np.isin(np.arange(207), [199, 206])
    arrays = {"observations": np.zeros((207, 3)), "dones": dones}
    at_once = cavvy.import_dataset(arrays, "a", env="Pendulum-v1")
    cavvy.import_dataset(arrays, "b")
    for dataset in (at_once, cavvy.dataset("b", env="Pendulum-v1")):
        assert [(e.terminated, e.truncated) for e in dataset] == [(False, True), (True, False)]


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"observations": STEPS}, "nothing says where episodes end"),
        ({"terminated": ENDS}, "'observations' is missing"),
        ({"observations": STEPS, "terminated": ENDS, "reward": ENDS}, "Did you mean 'rewards'"),
        ({"observations": STEPS, "terminated": ENDS, "actions": [0, 1]}, "terminated 5, actions 2"),
        ({"observations": STEPS[:4], "terminated": ENDS}, "need 5 observations, or 7"),
        ({"observations": STEPS, "terminated": ENDS, "rewards": [0, 0, 0, np.nan, 0]}, "1 .* NaN"),
        ({"observations": STEPS, "terminated": ENDS}, r"shape \(2,\), and not \(4,\)"),
        (
            {"observations": np.zeros((5, 4)), "terminated": ENDS, "actions": [0, 1, 0, 1, 2]},
            "Episode 1 .* 2 is not an action",
        ),
    ],
)
def test_bad_arrays_are_refused_with_the_cause_and_leave_nothing(arrays, cause, workspace):
    if "rewards" in arrays:
        arrays = arrays | {"observations": np.zeros((5, 4))}
    with pytest.raises(InputError, match=cause):
        cavvy.import_dataset(arrays, "bad", env="CartPole-v1")
    assert results.datasets() == []
    assert not list(workspace.glob("artifacts/datasets/*"))


def test_a_cut_or_pickled_file_is_refused(tmp_path):
    file = tmp_path / "mine.npz"
    np.savez(file, observations=np.array([{}, {}], object), terminated=[False, True])
    with pytest.raises(InputError, match="pickled objects"):
        cavvy.dataset(file)
    file.write_bytes(file.read_bytes()[:-30])
    with pytest.raises(InputError, match="damaged, cut short"):
        cavvy.dataset(file)


def test_merging_keeps_the_order_and_outlives_its_sources(workspace):
    options = {"env": "CartPole-v1", "episodes": 2, "workers": 1, "quiet": True}
    recorded = seen(cavvy.dataset(cavvy.collect("random", name="a", **options)))
    cavvy.import_dataset({"observations": np.ones((2, 4)), "episode_lengths": [2]}, "b")
    cavvy.import_dataset({"observations": STEPS, "terminated": ENDS}, "narrow")
    with pytest.raises(InputError, match="'narrow' does not fit"):
        jobs.merge_datasets(["a", "narrow"], "no")
    with pytest.raises(InputError, match="already exists"):
        jobs.merge_datasets(["a", "b"], "b")
    jobs.merge_datasets(["dataset:b", "a"], "both")
    for name in ("a", "b", "narrow"):
        jobs.delete_dataset(name)
    assert seen(cavvy.dataset("both")) == [[1, 1, 1], *recorded]
    assert [(own["name"], own["env"]) for own in results.datasets()] == [("both", "CartPole-v1")]
    assert len(list(workspace.glob("artifacts/datasets/*"))) == 1


def test_guessed_actions_cover_what_masks_and_other_datasets_show():
    def stored(name, actions, **arrays):
        return cavvy.import_dataset(
            [{"observations": np.zeros((3, 1)), "actions": actions, **arrays}], name
        )

    assert stored("masked", [0, 1], masks=np.ones((2, 3), bool)).spaces.actions.choices == (3,)
    merged = jobs.merge_datasets([stored("a", [0, 1]), stored("b", [3, 0])], "both")
    assert merged.spaces.actions.choices == (4,)
