import numpy as np
import pandas as pd
import pytest

from cavvy import collect, dataset, results, train
from cavvy.contracts import decode_video

QUICK = {"workers": 1, "quiet": True}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "out").mkdir()
    monkeypatch.chdir(tmp_path / "out")
    return tmp_path / "out"


def test_metrics_go_to_csv_and_parquet_and_nothing_is_overwritten(cavvy, folder):
    train("a2c", "CartPole-v1", name="one", steps=40, seeds=2, eval_episodes=1, **QUICK)
    logged = results.metrics("one")
    assert (
        cavvy("export", "run:one", "--to", "csv:my metrics.csv", "--json").json["format"] == "csv"
    )
    pd.testing.assert_frame_equal(pd.read_csv("my metrics.csv"), logged)
    assert cavvy("export", "run:one/1", "--to", "parquet:a/b.parquet").status == 0
    own = logged[logged.member == 1].reset_index(drop=True)
    pd.testing.assert_frame_equal(pd.read_parquet("a/b.parquet"), own)
    before = (folder / "my metrics.csv").read_bytes()
    refused = cavvy("export", "run:one", "--to", "cavvy:my metrics.csv")
    assert refused.status == 2 and "overwrites nothing" in refused.err
    assert (folder / "my metrics.csv").read_bytes() == before
    assert sorted(path.name for path in folder.iterdir()) == ["a", "my metrics.csv"]


def test_a_recording_goes_to_every_dataset_format_and_its_scores_to_csv(cavvy):
    run = collect("random", env="CartPole-v1", episodes=3, name="demos", **QUICK)
    recorded = dataset("dataset:demos")
    for to in ("npz:flat.npz", "imitation:demos", "minari:./local-v0", "blender:blend.npz"):
        assert cavvy("export", "dataset:demos", "--to", to).status == 0
        for ours, theirs in zip(recorded, dataset(to.removeprefix("npz:")), strict=True):
            np.testing.assert_array_equal(*(e.observations["observation"] for e in (ours, theirs)))
            assert (theirs.actions.tolist(), theirs.terminated) == (ours.actions.tolist(), True)
    assert cavvy("export", "run:demos", "--to", "csv:scores.csv").status == 0
    scores = pd.read_csv("scores.csv").set_index("name").value
    assert scores["return"] == pytest.approx(np.mean([len(one) for one in recorded]))
    assert scores["avg_length"] == pytest.approx(run.metrics["avg_length"])


def test_an_episodes_video_goes_to_mp4_as_collect_says(cavvy, folder):
    brief = (
        "--env",
        "CartPole-v1",
        "--episodes",
        1,
        "--workers",
        1,
        "--set",
        "max_episode_steps=5",
    )
    cavvy("collect", "random", *brief, "--name", "clips")
    assert "has no videos" in cavvy("export", "dataset:clips/0", "--to", "mp4:a.mp4").err
    said = " ".join(cavvy("collect", "random", *brief, "--append", "clips", "--video").out.split())
    assert "cavvy export dataset:clips/1 --to mp4:episode.mp4" in said
    for reference, frames in (("dataset:clips/1", 6), ("clips/1@1:3", 3)):
        assert cavvy("export", reference, "--to", f"mp4:{frames}.mp4").status == 0
        assert len(list(decode_video((folder / f"{frames}.mp4").read_bytes()))) == frames
    for reference, cause in {
        "dataset:clips/0": "Episode 0 of 'clips' was not filmed",
        "dataset:clips/2": "are 0 to 1, not 2",
        "dataset:clips": "as in dataset:clips/1",
        "dataset:clips/1@2:9": "has the steps 0:5",
    }.items():
        refused = cavvy("export", reference, "--to", "mp4:a.mp4")
        assert refused.status == 2 and cause in refused.err
    assert not (folder / "a.mp4").exists()


@pytest.mark.parametrize(
    ("reference", "to", "cause"),
    [
        ("run:one", "metrics.parquet", "such as parquet:metrics.parquet"),
        ("run:one", "minary:a", "Did you mean 'minari'"),
        ("run:one", "heuristic:a", "no format 'heuristic'"),
        ("run:one", "csv:a.csv", "no run"),
        ("dataset:one", "csv:a.csv", "Metrics come from run:NAME"),
        ("random", "imitation:a", "dataset"),
        ("random", "cavvy:/dev/null/a", "Could not write"),
    ],
)
def test_bad_requests_are_named_and_write_nothing(cavvy, folder, reference, to, cause):
    refused = cavvy("export", reference, "--to", to)
    assert refused.status == 2 and cause in refused.err
    assert not list(folder.iterdir())
