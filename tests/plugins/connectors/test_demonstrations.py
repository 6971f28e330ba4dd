import json
import pickle
import shutil

import numpy as np
import pyarrow as pa
import pytest

import cavvy
from cavvy import InputError
from cavvy_plugins.connectors.imitation.connector import Imitation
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

SHARD = "data-00000-of-00001.arrow"


class Trajectory:
    def __init__(self, **fields):
        vars(self).update(fields)


def read(path):
    return list(Imitation().dataset(str(path)).episodes)


def old_npz(path, **changes):
    """Episodes of two steps and of one. The second stops before its end."""
    arrays = {
        "obs": np.arange(20, dtype=np.float32).reshape(5, 4) / 100,
        "acts": np.array([0, 1, 1]),
        "rews": np.array([1.0, 2.0, 4.0]),
        "infos": np.array([{}, {}, {}]),
        "terminal": np.array([True, False]),
        "indices": np.array([2]),
    }
    np.savez(path, **{name: a for name, a in (arrays | changes).items() if a is not None})
    return path


@pytest.mark.parametrize(
    ("name", "env", "episodes", "steps", "mean", "limit"),
    [
        ("cartpole", "CartPole-v1", 57, 26_964, 473.05, 500),
        ("pendulum", "Pendulum-v1", 56, 11_200, -189.40, 200),
    ],
)
def test_the_samples_have_their_documented_figures_and_a_time_limit_is_a_truncation(
    data, name, env, episodes, steps, mean, limit
):
    found = list(cavvy.dataset(f"imitation:{data}/imitation/{name}.npz", env=env))
    assert (len(found), sum(map(len, found))) == (episodes, steps)
    assert np.mean([one.total_reward for one in found]) == pytest.approx(mean, abs=0.005)
    for one in found:
        assert (one.truncated, one.terminated) == (len(one) == limit, len(one) < limit)


def test_demonstrations_that_stop_mid_episode_end_in_a_truncation(tmp_path):
    first, last = cavvy.dataset(f"imitation:{old_npz(tmp_path / 'a.npz')}", env="CartPole-v1")
    assert (first.terminated, first.truncated, first.total_reward) == (True, False, 3)
    assert (last.terminated, last.truncated, last.total_reward) == (False, True, 4)
    assert last.observations["observation"][:, 0] == pytest.approx([0.12, 0.16])


@pytest.mark.parametrize("own", [VECTOR, NESTED])
@pytest.mark.parametrize("fields", [{}, {"rewards": None}])
def test_what_is_written_reads_back(tmp_path, own, fields):
    dataset = two_episodes(own, **fields)
    Imitation().export(dataset, str(tmp_path / "demos"))
    found = read(tmp_path / "demos")
    assert_same(found, dataset)
    assert [info["speed"] for info in found[0].infos] == [0.5, 1.5, 2.5]


def test_shards_are_read_in_order_and_a_missing_one_is_named(tmp_path):
    dataset = two_episodes(VECTOR)
    for number, one in enumerate(dataset):
        Imitation().export(Listed([one], VECTOR), str(tmp_path / str(number)))
    shutil.copy(tmp_path / "1" / SHARD, tmp_path / "0" / "a.arrow")
    files = [{"filename": SHARD}, {"filename": "a.arrow"}]
    (tmp_path / "0" / "state.json").write_text(json.dumps({"_data_files": files}))
    assert_same(read(tmp_path / "0"), dataset)
    (tmp_path / "0" / "a.arrow").unlink()
    with pytest.raises(InputError, match=r"a\.arrow is incomplete"):
        read(tmp_path / "0")


def test_the_oldest_pickles_and_pickled_infos_are_read_without_being_run(tmp_path):
    infos = np.array([{"lives": np.int64(3), "trap": Trap(tmp_path / "sprung")}] * 3)
    one = Trajectory(obs=np.zeros((4, 2)), acts=np.array([1, 0, 1]), infos=infos)
    (tmp_path / "final.pkl").write_bytes(pickle.dumps([one]))
    [found] = read(tmp_path / "final.pkl")
    assert (found.actions.tolist(), found.rewards, found.terminated) == ([1, 0, 1], None, True)
    assert found.infos == [{"lives": 3}] * 3
    assert read(old_npz(tmp_path / "a.npz", infos=infos))[1].infos == [{"lives": 3}]
    assert not (tmp_path / "sprung").exists()


def test_jsonpickles_orders_are_neither_followed_nor_passed_on(tmp_path):
    order = {"py/reduce": [{"py/function": "os.mkdir"}, {"py/tuple": [str(tmp_path / "sprung")]}]}
    kind = {"py/reduce": [{"py/type": "numpy.dtype"}, {"py/tuple": ["f4", False, True]}]}
    half = {"py/reduce": [{}, {"py/tuple": [kind, {"py/b64": "AAAAPw=="}]}]}
    info = json.dumps({"trap": order, "half": half})
    table = pa.table({"obs": [[0, 1]], "acts": [[0]], "infos": [[info]], "terminal": [True]})
    with pa.ipc.new_stream(tmp_path / SHARD, table.schema) as stream:
        stream.write_table(table)
    assert read(tmp_path / SHARD)[0].infos == [{"half": 0.5}]
    assert not (tmp_path / "sprung").exists()
    dataset = Listed([episode(VECTOR, 1, infos=[{"trap": order}])], VECTOR)
    Imitation().export(dataset, str(tmp_path / "out"))
    assert b"py/" not in (tmp_path / "out" / SHARD).read_bytes()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"acts": None}, "lacks acts"),
        ({"obs": np.zeros((4, 4))}, "need 5 rows of 'obs', not 4"),
        ({"rews": np.zeros(2)}, "need 3 rows of 'rews', not 2"),
        ({"indices": np.array([7])}, "indices do not rise"),
    ],
)
def test_arrays_that_disagree_are_named(tmp_path, changes, cause):
    with pytest.raises(InputError, match=cause):
        read(old_npz(tmp_path / "a.npz", **changes))


def test_a_file_that_is_cut_anywhere_is_refused(tmp_path):
    cut(old_npz(tmp_path / "a.npz"))
    with pytest.raises(InputError, match=r"a\.npz.*cut short"):
        read(tmp_path / "a.npz")
    Imitation().export(two_episodes(VECTOR), str(tmp_path / "demos"))
    whole = (tmp_path / "demos" / SHARD).read_bytes()
    for length in range(0, len(whole), 8):
        (tmp_path / "demos" / SHARD).write_bytes(whole[:length])
        with pytest.raises(InputError, match="cut short"):
            read(tmp_path / "demos")


def test_demonstrations_of_another_environment_are_not_imported(tmp_path):
    with pytest.raises(InputError, match=r"shape \(4,\), and not \(3,\)"):
        cavvy.import_dataset(
            f"imitation:{old_npz(tmp_path / 'a.npz')}", env="Pendulum-v1", name="a"
        )
    with pytest.raises(InputError, match="no dataset"):
        cavvy.dataset("dataset:a")


def test_an_export_that_fails_halfway_leaves_nothing(tmp_path):
    mixed = Listed([episode(VECTOR, 2), episode(VECTOR, 2, rewards=None)], VECTOR)
    with pytest.raises(InputError, match="Only some episodes"):
        Imitation().export(mixed, str(tmp_path / "new" / "demos"))
    assert not list(tmp_path.iterdir())
