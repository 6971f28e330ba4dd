"""What a release stored opens, whole, in every later one. Each archive was made by one."""

import hashlib
import json
import tarfile
from pathlib import Path

import pytest

import cavvy
from cavvy import feedback, results
from cavvy.experiments.planning import plan_experiment
from cavvy.experiments.saved import run_stage, save_experiment
from cavvy.workspaces.merging import merge_workspace
from tests.promises import contents

ARCHIVES = Path(__file__).with_name("workspaces")
DIGESTS = {"0.1.0": "8a91b904147e864e", "format-2": "fb388b01e19a5550"}
HERE = {"workers": 1, "quiet": True}


@pytest.fixture(params=DIGESTS)
def expected(request, tmp_path, monkeypatch):
    """Unpack an old workspace as the current one, and give what its maker read from it."""
    for extra in ("minigrid", "mpe2", "av"):
        pytest.importorskip(extra)
    archive = ARCHIVES / f"{request.param}.tar.xz"
    digest = hashlib.sha256(archive.read_bytes()).hexdigest()[:16]
    assert digest == DIGESTS[request.param], "A released archive never changes. Add another."
    with tarfile.open(archive) as packed:
        packed.extraction_filter = getattr(tarfile, "data_filter", None)  # New in Python 3.11.4.
        packed.extractall(tmp_path)
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("expected.json").read_text())


def within(found, expected):
    """`found`, without the keys that were added since."""
    if isinstance(found, dict) and isinstance(expected, dict):
        return {key: within(found[key], expected[key]) for key in expected.keys() & found.keys()}
    if isinstance(found, list) and isinstance(expected, list) and len(found) == len(expected):
        return [within(*pair) for pair in zip(found, expected, strict=True)]
    return pytest.approx(found) if isinstance(found, float) else found


def test_every_archive_is_tested():
    assert {file.name.removesuffix(".tar.xz") for file in ARCHIVES.iterdir()} == DIGESTS.keys()


def test_everything_reads_as_it_did(expected):
    found = contents.stored()
    # Two members are too few for the interval that the first release gave them.
    expected["stored"]["runs"]["experiment-learn"]["return"] |= {"low": None, "high": None}
    for part, then in expected["stored"].items():
        assert within(found[part], then) == then, part
    assert feedback.import_records("feedback.jsonl") == []


@pytest.mark.parametrize("expected", ["0.1.0"], indirect=True)
def test_a_merge_brings_everything_and_migrates_nothing(expected, workspace, monkeypatch):
    before = (workspace / "cavvy.db").read_bytes()
    monkeypatch.setenv("CAVVY_HOME", "merged")
    merge_workspace(workspace)
    test_everything_reads_as_it_did(expected)
    assert (workspace / "cavvy.db").read_bytes() == before


def test_policies_act_and_score_as_they_did(expected):
    found = contents.acts()
    for reference, then in expected["acts"].items():
        assert found[reference] == pytest.approx(then, abs=1e-4), reference
    then = expected["stored"]["runs"]["experiment-score"]
    again = cavvy.evaluate("run:experiment-learn/best", episodes=2, **HERE)
    assert again.members[0].returns == then["members"][0]["returns"]


def test_every_unfinished_run_resumes_from_its_checkpoint(expected, capfd):
    for query in feedback.open_queries("first"):
        feedback.give("comparison", query.targets, rater="first", ranks=[1, 2])
    runs = expected["stored"]["runs"]
    unfinished = [name for name, run in runs.items() if run["status"] != "completed"]
    assert {runs[name]["status"] for name in unfinished} == {"interrupted", "waiting"}
    for name in unfinished:
        run = cavvy.resume(name, **HERE)
        assert (run.status, run.steps) == ("completed", run.spec["steps"]), name
        assert run.score.mean is not None
        # The seconds would differ if it had begun again.
        points = contents.rows(results.metrics(name))
        assert [own for own in expected["stored"]["metrics"][name] if own not in points] == [], name
    assert "Warning" not in capfd.readouterr().err


def test_finished_runs_extend_and_finished_stages_are_skipped(expected):
    submitted = save_experiment(plan_experiment(expected["experiment"], Path.cwd()))
    for stage in expected["experiment"]["stages"]:
        then = expected["stored"]["runs"][f"experiment-{stage}"]
        assert run_stage(submitted, stage, quiet=True).id == then["id"]
    assert cavvy.resume("experiment-learn", steps=128, **HERE).steps == 128
    cavvy.resume("tuned", trials=3, **HERE)
    assert len(results.trials("tuned")) == 3
    cavvy.collect("run:experiment-learn/0", append="demos", episodes=1, **HERE)
    assert len(cavvy.dataset("demos")) == len(expected["stored"]["episodes"]["demos"]) + 1
