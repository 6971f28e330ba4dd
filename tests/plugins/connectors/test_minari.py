import json
import sys

import gymnasium
import h5py
import minari
import numpy as np
import pytest
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer

import cavvy
from cavvy import InputError
from cavvy.contracts import Origin
from cavvy.references.objects import Imports
from cavvy.spaces import Spaces
from cavvy_plugins.connectors.babyai import vocabulary
from cavvy_plugins.connectors.minari.connector import Minari
from tests.plugins.recorded import NESTED, Listed, assert_same, cut, episode, two_episodes

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")
STORAGES = ["hdf5", "arrow", "parquet"]


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    return tmp_path / "minari"


def by_minari(observations, actions=None, infos=None, **options):
    """One episode of two steps, written by Minari itself."""
    buffer = EpisodeBuffer(
        seed=5,
        observations=observations,
        actions=np.array([1, 0]) if actions is None else actions,
        rewards=[1.0, 2.0],
        terminations=[False, True],
        truncations=[False, False],
        infos=infos,
    )
    if "env" not in options:
        options.setdefault("action_space", spaces.Discrete(2))
    return minari.create_dataset_from_buffers("mine/test-v0", [buffer], **options)


def cartpole(**options):
    return by_minari(np.zeros((3, 4), np.float32), **{"env": "CartPole-v1"} | options)


def edit(root, **changes):
    path = root / "mine/test-v0/data/metadata.json"
    metadata = json.loads(path.read_text())
    metadata["env_spec"] = json.dumps(json.loads(metadata["env_spec"]) | changes)
    path.write_text(json.dumps(metadata))


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("jpeg", [True, False])
def test_nested_spaces_images_and_infos_read_as_minari_reads_them(storage, jpeg):
    given = episode(NESTED, 2)
    seen = given.observations
    theirs = by_minari(
        {"camera": seen["camera"], "parts": (seen["parts.0"], seen["parts.1"])},
        given.actions,
        {"at": np.arange(6).reshape(3, 2), "inner": {"word": ["reset", "a", "b"]}},
        observation_space=NESTED.observations.space,
        action_space=NESTED.actions.space,
        data_format=storage,
        jpeg_encoding=jpeg,
    )
    source = Minari().dataset("mine/test-v0")
    [ours] = source.episodes
    assert NESTED.mismatch(source.spaces) is None
    np.testing.assert_array_equal(ours.observations["camera"], theirs[0].observations["camera"])
    np.testing.assert_array_equal(ours.observations["parts.1"], seen["parts.1"])
    np.testing.assert_array_equal(ours.actions, given.actions)
    assert (ours.total_reward, ours.terminated, ours.truncated, ours.seed) == (3, True, False, 5)
    assert ours.infos == [
        {"at": [2, 3], "inner": {"word": "a"}},
        {"at": [4, 5], "inner": {"word": "b"}},
    ]


def test_minari_loads_what_is_written_without_loss():
    dataset = two_episodes(NESTED)
    Minari().export(dataset, "ours/nested-v1")
    theirs = minari.load_dataset("ours/nested-v1")
    assert (theirs.total_episodes, theirs.total_steps) == (2, 5)
    assert theirs.observation_space == NESTED.observations.space
    assert list(minari.list_local_datasets()) == ["ours/nested-v1"]
    np.testing.assert_array_equal(
        theirs[0].observations["camera"], dataset[0].observations["camera"]
    )
    assert theirs[0].terminations.tolist() == [False, False, True]
    assert theirs[1].truncations.tolist() == [False, True]
    assert theirs[0].infos["speed"][1:].tolist() == [0.5, 1.5, 2.5]
    assert theirs[0].infos["is_success"].tolist() == [False, False, False, True]
    assert_same(Minari().dataset("ours/nested-v1").episodes, dataset)
    with pytest.raises(InputError, match="overwrites nothing"):
        Minari().export(dataset, "ours/nested-v1")


def test_a_recording_goes_out_and_comes_back_with_its_environment_and_masks(tmp_path):
    taxi = max(name for name in gymnasium.registry if name.startswith("Taxi"))
    wrappers = [{"ClipReward": {"min_reward": -2}}]
    options = {"env_args": {"max_episode_steps": 6}, "wrappers": wrappers}
    cavvy.collect("random", env=taxi, episodes=2, name="rides", workers=1, quiet=True, **options)
    cavvy.export("dataset:rides", f"minari:{tmp_path}/my rides")
    env = minari.MinariDataset(tmp_path / "my rides" / "data").recover_environment()
    assert (env.spec.id, env.spec.max_episode_steps, type(env).__name__) == (taxi, 6, "ClipReward")
    before, after = cavvy.dataset("dataset:rides"), cavvy.dataset(f"minari:{tmp_path}/my rides")
    assert_same(after, before)
    assert after.origin == before.origin
    np.testing.assert_array_equal(after[0].masks, before[0].masks)


@pytest.mark.parametrize("storage", ["hdf5", "arrow"])
def test_a_babyai_mission_becomes_tokens_and_then_text_again(storage):
    import minigrid  # noqa: F401

    missions = ["go to the red ball"] * 3
    own = gymnasium.make("BabyAI-GoToLocal-v0").observation_space
    by_minari(
        {"image": np.ones((3, 7, 7, 3), np.uint8), "direction": [0, 1, 2], "mission": missions},
        env="BabyAI-GoToLocal-v0",
        observation_space=spaces.Dict(dict(own) | {"mission": spaces.Text(99)}),
        data_format=storage,
    )
    dataset = cavvy.dataset("minari:mine/test-v0", env="babyai:GoToLocal")
    assert dataset[0].observations["mission"][0, :6].tolist() == [13, 14, 21, 2, 10, 0]
    assert dataset.spaces.observations.space["mission"] == vocabulary.SPACE
    cavvy.export("minari:mine/test-v0", "minari:again-v0")
    again = minari.load_dataset("again-v0")
    assert again[0].observations["mission"] == missions
    assert again.observation_space["image"] == own["image"]
    assert again.env_spec.id == "BabyAI-GoToLocal-v0"


def test_other_text_is_left_out_with_a_note():
    space = spaces.Dict(label=spaces.Text(9), place=spaces.Discrete(3))
    by_minari({"label": ["a", "b", "c"], "place": [0, 1, 2]}, observation_space=space)
    source = Minari().dataset("mine/test-v0")
    assert list(source.episodes[0].observations) == ["place"]
    assert "'label'" in source.notes[0]


@pytest.mark.parametrize(
    "changes",
    [
        {"id": "Trap-v0", "entry_point": "trap:Env"},
        {"id": "trap:CartPole-v1"},
        {"additional_wrappers": [{"name": "Env", "entry_point": "trap:Env", "kwargs": {}}]},
        {"kwargs": {"part": {"python:object": "trap:Env"}}},
    ],
)
def test_code_that_the_metadata_names_is_not_imported(root, tmp_path, monkeypatch, changes):
    (tmp_path / "trap.py").write_text("Env = None")
    monkeypatch.syspath_prepend(tmp_path)
    cartpole()
    edit(root, **changes)
    source = Minari().dataset("mine/test-v0")
    assert source.origin is None and "--allow-import" in source.notes[0]
    assert len(cavvy.dataset("minari:mine/test-v0")[0]) == 2
    assert "trap" not in sys.modules


def test_an_allowed_wrapper_and_changed_arguments_are_part_of_the_origin(root):
    cartpole()
    wrapper = {"name": "Mine", "entry_point": "mine.wrappers:Mine", "kwargs": {"k": 1}}
    edit(root, additional_wrappers=[wrapper], kwargs={"render_mode": "human"}, max_episode_steps=9)
    expected = Origin("CartPole-v1", {"max_episode_steps": 9}, [("mine.wrappers:Mine", {"k": 1})])
    assert Minari(Imports(["mine"])).dataset("mine/test-v0").origin == expected


def test_releases_that_kept_their_metadata_in_the_hdf5_file_are_read(root):
    cartpole()
    folder = root / "mine/test-v0/data"
    with h5py.File(folder / "main_data.hdf5", "a") as file:
        metadata = json.loads((folder / "metadata.json").read_text())
        file.attrs.update({key: metadata[key] for key in metadata if key != "data_format"})
    (folder / "metadata.json").unlink()
    source = Minari().dataset(str(folder.parent))
    assert (source.origin.env, source.episodes[0].total_reward) == ("CartPole-v1", 3)


@pytest.mark.parametrize("storage", STORAGES)
def test_a_cut_file_is_named(root, storage):
    cartpole(data_format=storage)
    cut(next(root.rglob(f"*.{storage}")))
    with pytest.raises(InputError, match=r"Episode 0 of .*test-v0.* cut short"):
        Minari().dataset("mine/test-v0")


def test_a_missing_dataset_is_not_downloaded():
    cartpole()
    with pytest.raises(InputError, match=r"Did you mean 'mine/test-v0'.*minari download"):
        Minari().dataset("mine/test-v1")


def test_episodes_without_rewards_are_refused_and_leave_nothing(root):
    own = Spaces(spaces.Discrete(2), spaces.Discrete(2))
    with pytest.raises(InputError, match="has no rewards"):
        Minari().export(Listed([episode(own, 2, rewards=None)], own), "ours/bare-v0")
    assert not root.exists()
