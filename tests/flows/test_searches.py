"""PBT and tuning from the command line and as stages."""

import pytest

from cavvy import InputError
from cavvy.experiments.planning import plan_experiment
from cavvy.experiments.saved import run_stage, save_experiment

DIAL = {"agent": "tests.platform.dials:Dial", "env": "tests.platform.dials:Echo"}
SMALL = {"steps": 50, "workers": 1, "eval_episodes": 1}
SEARCH = {"search": {"gain": "uniform:0:5"}}


@pytest.fixture
def command(cavvy):
    def call(*words):
        done = cavvy(*words)
        assert done.status == 0, done.err
        return done.json

    return call


def test_a_schedule_is_found_exported_and_replayed(command, tmp_path):
    common = [*DIAL.values(), "--steps=50", "--workers=1", "--json"]
    found = command("pbt", *common, "--population=4", "--interval=10", "--search=gain=log:0.1:5")
    command(
        "export", f"run:{found['name']}", "--to", f"schedule:{tmp_path}/my schedule.json", "--json"
    )
    replayed = command("train", *common, "--schedule", tmp_path / "my schedule.json", "--seed=9")
    assert len(found["lineage"]) == 4
    assert replayed["return"]["mean"] == found["return"]["mean"]


def test_a_study_is_run_and_extended(command):
    search = ["--search=gain=choice:2,4,3", "--sampler=grid", "--trials=2", "--name=grid"]
    first = command("tune", *DIAL.values(), "--steps=10", "--workers=1", "--json", *search)
    more = command("resume", "grid", "--trials=4", "--json")
    assert [own["best"]["settings"]["gain"] for own in (first, more)] == [2, 4]
    assert more["best"]["return"]["iqm"] == more["return"]["iqm"] == 4


def test_stages_take_the_settings_that_earlier_searches_found(tmp_path):
    stages = {
        "search": {"job": "tune", "trials": 3, **SEARCH},
        "evolve": {"job": "pbt", "population": 3, "interval": 10, **SEARCH},
        "expert": {"job": "train", "preset": "stage:search"},
        "replay": {"job": "train", "schedule": "stage:evolve"},
        "score": {"job": "evaluate", "policy": "stage:evolve/best"},
    }
    saved = save_experiment(
        plan_experiment({"name": "x", **DIAL, **SMALL, "stages": stages}, tmp_path)
    )
    score = {name: run_stage(saved, name, quiet=True).score.mean for name in stages}
    assert score["expert"] == score["search"]
    assert score["replay"] == score["score"] == score["evolve"]

    stages["replay"]["schedule"] = "stage:search"
    with pytest.raises(InputError, match="Only a pbt stage has a schedule"):
        plan_experiment({"name": "x", **DIAL, "stages": stages}, tmp_path)
