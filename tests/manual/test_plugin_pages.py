"""The example of each kind of plugin works as its page gives it."""

import json
from pathlib import Path

import pytest

from cavvy import results
from cavvy.registry.catalog import KINDS
from tests.dashboards.harness import open_page
from tests.manual.pages import ROOT

FOLDER = ROOT / "docs/plugins"
NAMES = {"method": "imitation"}


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind not in ("page", "tracker")])
def test_the_example_of_a_kind_makes_finished_runs(kind, follow):
    follow(FOLDER / f"{NAMES.get(kind, kind)}.md")
    assert {run.status for run in results.runs()} == {"completed"}


def test_the_hooks_hear_evaluations_and_the_end(follow):
    follow(FOLDER / "hooks.md")
    [run] = results.runs()
    *evaluations, end = Path("diary.txt").read_text().splitlines()
    assert evaluations[0].startswith(f"{run.name}/0 at step ")
    assert end == f"{run.name} completed"


def test_the_tracker_has_each_point_once_after_training_and_a_sync(follow):
    follow(FOLDER / "tracker.md")
    [run], [file] = results.runs(), Path().glob("*.jsonl")
    rows = [json.loads(line) for line in file.read_text().splitlines()]
    stored = results.metrics(run.name)
    assert sorted(row[:2] for row in rows) == sorted(stored[["name", "step"]].to_numpy().tolist())


def test_the_dashboard_draws_the_installed_page(follow):
    follow(FOLDER / "page.md")
    [table] = open_page("costs").dataframe
    assert table.value["agent"].tolist() == ["ppo"]


def test_every_page_here_is_of_a_kind():
    assert {page.stem for page in FOLDER.iterdir()} == {
        "hooks",
        *(NAMES.get(kind, kind) for kind in KINDS),
    }
