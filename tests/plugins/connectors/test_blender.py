import numpy as np
import pytest

import cavvy
from cavvy import InputError
from cavvy.contracts import decode_video
from cavvy.video import encode_video
from cavvy_plugins.connectors.blender.connector import Blender
from tests.plugins.recorded import (
    NESTED,
    VECTOR,
    Listed,
    Trap,
    assert_same,
    cut,
    episode,
    two_episodes,
)


def read(path):
    return list(Blender().dataset(str(path)).episodes)


def save(path, arrays):
    np.savez(path, **{name: array for name, array in arrays.items() if array is not None})
    return path


def aligned(**changes):
    """As the first recorder wrote: episodes of two steps and of one, and one more left open."""
    return {
        "obs": np.arange(4.0).repeat(3).reshape(4, 3),
        "actions": np.array([0.5, 1.0, 1.5, 2.0]),
        "rewards": np.array([1.0, 2.0, 4.0, 8.0]),
        "dones": np.array([False, True, True, False]),
        "infos": np.array([{"value": n / 2, "entropy": 0.1, "id": n} for n in range(4)]),
        "renders": np.zeros(1),
        "feature_extractor_buffer": np.eye(4),
        "probs": np.zeros(4),
        "episode_rewards": np.array([3.0, 4.0]),
        "episode_lengths": np.array([2, 1]),
        "additional_metrics": np.array({"avg_reward": 3.5}),
    } | changes


def late():
    """As later recorders write episodes with rewards (1, 2) and (4, 8): outcomes a row late."""
    infos = [{"value": float(row)} for row in range(5)]
    infos[2] |= {"terminal_observation": np.array([-2.0]), "TimeLimit.truncated": False}
    infos[4] |= {"terminal_observation": np.array([-4.0]), "TimeLimit.truncated": True}
    return {
        "obs": np.arange(5.0)[:, None],
        "actions": np.array([0, 1, 1, 0, 1]),
        "rewards": np.array([0.0, 1.0, 2.0, 4.0, 8.0]),
        "dones": np.array([False, False, True, False, True]),
        "infos": np.array([np.squeeze([info]) for info in infos]),
        "probs": np.tile([0.25, 0.75], (5, 1, 1)),
        "features": np.zeros(0),
    }


def test_the_first_recorders_file_is_split_at_its_dones(tmp_path):
    source = Blender().dataset(str(save(tmp_path / "a.npz", aligned())))
    first, second, last = source.episodes
    assert [one.total_reward for one in source.episodes] == [3, 4, 8]
    assert (second.terminated, last.terminated, last.truncated) == (True, False, True)
    assert first.actions.tolist() == [[0.5], [1.0]]
    assert first.observations["observation"][:, 0].tolist() == [0, 1, 1]
    assert "3 of 3 episodes lack their final observation" in source.notes[0]
    assert (first.values.tolist(), first.probabilities) == ([0, 0.5], None)
    assert second.features.tolist() == [[0, 0, 1, 0]]
    assert len(cavvy.dataset(f"blender:{tmp_path}/a.npz", env="Pendulum-v1")) == 3


@pytest.mark.parametrize("as_folder", [False, True])
def test_rewards_that_arrive_a_row_late_go_back_to_their_actions(tmp_path, as_folder):
    if as_folder:
        for name, rows in (("benchmark_9.npz", slice(3)), ("benchmark_10.npz", slice(3, 5))):
            save(tmp_path / name, {key: array[rows] for key, array in late().items()})
    else:
        save(tmp_path / "a.npz", late() | {"additional_metrics": np.array({})})
    first, second = read(tmp_path if as_folder else tmp_path / "a.npz")
    assert (first.rewards.tolist(), second.rewards.tolist()) == ([1, 2], [4, 8])
    assert (first.actions.tolist(), second.actions.tolist()) == ([0, 1], [1, 0])
    assert second.observations["observation"].ravel().tolist() == [2, 3, -4]
    assert (first.terminated, second.terminated, second.truncated) == (True, False, True)
    assert second.values.tolist() == [2, 3]
    assert second.probabilities.tolist() == [[0.25, 0.75]] * 2


def test_each_environment_of_a_vector_has_its_own_episodes(tmp_path):
    arrays = {
        "obs": np.arange(12.0).reshape(2, 2, 3, 1),
        "actions": np.array([[0, 1], [1, 1]]),
        "rewards": np.array([[1.0, 10.0], [2.0, 20.0]]),
        "dones": np.array([[False, True], [True, True]]),
    }
    found = read(save(tmp_path / "a.npz", arrays))
    assert [one.total_reward for one in found] == [3, 10, 20]
    assert found[1].observations["observation"].tolist() == [[3, 4, 5]] * 2


def test_a_babyai_mission_becomes_tokens(tmp_path):
    seen = {"image": np.ones((7, 7, 3), np.uint8), "direction": 1, "mission": "go to a key"}
    save(tmp_path / "a.npz", aligned(obs=np.array([seen] * 4), actions=np.arange(4)))
    dataset = cavvy.dataset(f"blender:{tmp_path}/a.npz", env="babyai:GoToLocal")
    assert dataset[0].observations["mission"][2, :5].tolist() == [13, 14, 20, 9, 0]


@pytest.mark.parametrize("own", [VECTOR, NESTED])
def test_what_is_written_reads_back(tmp_path, own):
    dataset = two_episodes(own)
    Blender().export(dataset, str(tmp_path / "out"))
    assert_same(found := read(tmp_path / "out"), dataset)
    assert found[0].final_info["is_success"] is True


def test_numpy_finds_every_array_that_blender_expects(tmp_path):
    video = encode_video(np.full((16, 24, 3), shade, np.uint8) for shade in (0, 100, 200))
    fields = {"values": np.array([3.0, 1.0]), "probabilities": np.array([[0.1, 0.9], [0.5, 0.5]])}
    one = episode(VECTOR, 2, terminated=True, video=video, features=np.ones((2, 5)), **fields)
    Blender().export(Listed([one, one], VECTOR), str(tmp_path / "out.npz"))
    found = np.load(tmp_path / "out.npz", allow_pickle=True)
    stepwise = {"obs", "rewards", "dones", "actions", "infos", "renders", "features", "probs"}
    assert set(found) == stepwise | {"episode_rewards", "episode_lengths", "additional_metrics"}
    assert {len(found[name]) for name in stepwise} == {4}
    assert found["dones"].tolist() == [False, True] * 2
    assert (found["episode_rewards"].tolist(), found["episode_lengths"].tolist()) == (
        [3, 3],
        [2, 2],
    )
    assert [info.item()["value"] for info in found["infos"]] == [3, 1, 3, 1]
    assert found["renders"].mean((1, 2, 3)) == pytest.approx([0, 100, 0, 100], abs=4)
    expected = {"avg_reward": 3, "avg_length": 2, "avg_value": 2, "avg_action_prob": 0.7}
    expected |= {"avg_entropy": None, "avg_reward_freq": 1}
    assert found["additional_metrics"].item() == pytest.approx(expected)
    assert len(list(decode_video(read(tmp_path / "out.npz")[1].video))) == 3


def test_pickled_infos_are_not_run(tmp_path):
    infos = np.array([{"trap": Trap(tmp_path / "sprung"), "lives": 2}] * 4)
    assert read(save(tmp_path / "a.npz", aligned(infos=infos)))[1].infos == [{"lives": 2}]
    assert not (tmp_path / "sprung").exists()


def test_damage_is_named(tmp_path):
    with pytest.raises(InputError, match="lacks dones"):
        read(save(tmp_path / "a.npz", aligned(dones=None)))
    with pytest.raises(InputError, match="4 dones but 3 rows of 'rewards'"):
        read(save(tmp_path / "a.npz", aligned(rewards=np.ones(3))))
    cut(save(tmp_path / "a.npz", aligned()))
    with pytest.raises(InputError, match="cut short"):
        read(tmp_path / "a.npz")
