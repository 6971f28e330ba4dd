"""Experiments on a real Slurm. `test_slurm.py` runs this file inside a network namespace."""

import contextlib
import json
import os
import re
import threading
from pathlib import Path

import psutil
import pytest

from cavvy import results
from tests.cluster.gates import Gates, assert_same
from tests.cluster.slurm import Slurm
from tests.flows.waiting import until


@pytest.fixture(scope="module")
def daemons():
    (folder := Path.home() / "logs").mkdir()
    return Slurm(folder)


@pytest.fixture
def slurm(daemons, monkeypatch, tmp_path):
    variables = {"CAVVY_LEASE_SECONDS": "3", "CAVVY_HOME": str(tmp_path / "ann's work?")}
    for name, value in (daemons.variables | variables).items():
        monkeypatch.setenv(name, value)
    return daemons


@pytest.fixture
def gates(tmp_path, monkeypatch):
    own = Gates(tmp_path)
    monkeypatch.chdir(own.project)
    return own


def write(gates, **experiment):
    (file := gates.project / "study.yaml").write_text(json.dumps(experiment))
    return file


def jobs(outcome):
    return {name: own.get("slurm_job") for name, own in outcome.json["stages"].items()}


def log_of(job):
    return Path(os.environ["CAVVY_HOME"], f"slurm/logs/{job}_0_log.out").read_text()


@contextlib.contextmanager
def creeping(gates, label, is_told=lambda: True):
    """Let a stage pass a gate now and then, so that it gets to heed a signal, and not to end."""
    ended = threading.Event()

    def creep():
        until(is_told)
        for pause in (0.5, 2, 10, 60):
            if ended.wait(pause):
                return
            (gates.folder / f"{label}.at.{pid}").unlink(missing_ok=True)

    [pid] = gates.waiting(label)
    threading.Thread(target=creep).start()
    try:
        yield
    finally:
        ended.set()


def databases_in_use(pid):
    """By a stage's process, and by its job's."""
    stage = psutil.Process(pid)
    files = [file.path for own in (stage, stage.parent()) for file in own.open_files()]
    return {path for path in files if path.endswith("/cavvy.db")}


def test_a_matrix_outlives_all_that_can_befall_a_job(cavvy, slurm, gates):
    stage = gates.stage("calm", steps=800, checkpoint_every=64, seeds=1)
    expected = gates.undisturbed(stage)
    variants = {"hurt": {"env_args": {"label": "hurt"}}, "calm": {}}
    grid = stage | {"matrix": {"variant": variants}, "resources": {"gpus": 1}, "device": "cpu"}
    file = write(
        gates,
        slurm={"partition": "scavenger", "setup": ["export MACHINE=set-up.py"]},
        stages={
            "grid": grid | {"slurm": {"hold": True, "time": "0:50:00", "comment": "it's $HOME"}},
            "report": {"job": "compare", "runs": "stage:grid", "to": "csv:table.csv"},
        },
    )
    gates.hold("hurt")
    submitted = cavvy("run", file, "--slurm", "--detach", "--json")
    assert submitted.json["status"] == "submitted", submitted.err
    hurt, calm, report = jobs(submitted).values()
    assert (hurt[:-2], hurt[-2:], calm[-2:]) == (calm[:-2], "_0", "_1")
    asked = [slurm.show(hurt, key) for key in ("TimeLimit", "Comment", "NumCPUs", "tres-per-node")]
    assert asked == ["50:00", "it's $HOME", "1", "gres:gpu:1"]
    assert jobs(cavvy("run", file, "--slurm", "--detach", "--json")) == jobs(submitted)
    assert "has jobs on Slurm" in cavvy("run", file).err

    for name in ("gated.py", "corridor.py"):
        (gates.project / name).write_text("raise RuntimeError('edited while it waited')")
    slurm.call("scontrol", "release", hurt[:-2])
    [pid] = gates.waiting("hurt")
    opened = [databases_in_use(pid)]
    gates.restore_project()

    def shown():
        outcome = cavvy("show", "study-grid-hurt", "--json")
        return outcome.status == 0 and outcome.json["members"][0]["steps"] >= 64 and outcome.json

    assert until(shown)["status"] == "running"
    assert len(results.metrics("study-grid-hurt"))
    for command in ("resume", "delete"):
        assert "still running elsewhere" in cavvy(command, "study-grid-hurt").err
    slurm.wait_for(calm)

    def warn():  # As Slurm does ahead of a time limit.
        slurm.call("scancel", "--batch", "--signal=USR2", hurt)

    for restarts, cut in enumerate([warn, slurm.preempt], start=1):
        cut()
        with creeping(gates, "hurt"):
            slurm.hurry(hurt, restarts)
        opened.append(databases_in_use(*gates.waiting("hurt")))

    [pid] = gates.waiting("hurt")
    slurm.kill_node()
    gates.let_pass("hurt", pid)
    slurm.hurry(hurt, 3)
    slurm.revive_node()
    opened.append(databases_in_use(*gates.waiting("hurt")))
    assert [len(own) for own in opened] == [1] * 4
    assert len(set().union(*opened) - {f"{os.environ['CAVVY_HOME']}/cavvy.db"}) == 4

    with creeping(gates, "hurt", lambda: slurm.show(hurt) != "RUNNING"):
        cancelled = cavvy("cancel", "study", "--json").json["cancelled"]
    assert [own["job"] for own in cancelled] == [hurt, report]
    assert [slurm.show(job) for job in (hurt, report)] == ["CANCELLED"] * 2
    stopped = results.show("study-grid-hurt")
    assert stopped.status == "interrupted"

    gates.release("hurt")
    again = cavvy("run", file, "--slurm", "--detach", "--json", "--set", "grid.slurm.hold=false")
    assert jobs(again)["grid-calm"] is None
    slurm.wait_for(jobs(again)["report"])  # No command follows them.
    assert "hurt" in (gates.project / "table.csv").read_text()
    last = cavvy("run", file, "--slurm", "--json")
    assert (last.status, last.json["status"], last.err.count("Skipping")) == (0, "completed", 3)
    for name in ("study-grid-hurt", "study-grid-calm"):
        assert_same(name, expected)
    logs = log_of(hurt) + log_of(jobs(again)["grid-hurt"])
    resumed = [int(own.replace(",", "")) for own in re.findall(r"from step ([\d,]+)", logs)]
    assert len(resumed) == 4 and resumed == sorted({0, *resumed})[1:]
    assert resumed[-1] == stopped.steps
    assert {own for (own,) in gates.places("hurt", "machine")} == {"set-up.py"}
    assert gates.places("hurt", "gpus") | gates.places("calm", "gpus") <= {("0",), ("1",)}
    assert not list(Path(os.environ["CAVVY_HOME"], "slurm/jobs").iterdir())


def test_a_job_that_is_refused_lost_or_cancelled_says_why(cavvy, slurm, gates):
    stage = gates.stage("never")
    stages = {
        "nowhere": stage | {"slurm": {"partition": "nowhere"}},
        "misspelt": stage | {"slurm": {"partiton": "main"}},
        "greedy": stage | {"resources": {"gpus": 3}},
        "unready": stage | {"slurm": {"setup": "echo no such module; exit 3"}},
        "long": stage | {"slurm": {"time": 61}},
        "after": {"job": "evaluate", "policy": "stage:nowhere"},
        "later": {"job": "evaluate", "policy": "stage:unready", "slurm": {"hold": True}},
    }

    def cancel_when_explained():
        def noted():
            submitted = results.experiments()["id"]
            stages = [own for id in submitted for own in results.experiment(id).stages]
            return re.search(r"job (\d+) is pending \(PartitionTimeLimit", str(stages))

        slurm.call("scancel", until(noted)[1])

    threading.Thread(target=cancel_when_explained).start()
    outcome = cavvy("run", write(gates, stages=stages), "--slurm", "--json")
    assert (outcome.status, outcome.json["status"]) == (1, "failed")
    errors = dict(re.findall(r"Stage '(\w+)': (.*?)(?=\nStage|$)", outcome.json["error"], re.S))
    assert errors.keys() == {"nowhere", "misspelt", "greedy", "unready", "long"}
    assert "Invalid partition name" in errors["nowhere"]
    assert "unrecognized option '--partiton=main'" in errors["misspelt"]
    assert "Requested node configuration is not available" in errors["greedy"]
    assert "FAILED" in errors["unready"] and errors["unready"].endswith("no such module")
    assert errors["long"] == "Its Slurm job was cancelled."
    assert slurm.call("squeue", "-h") == "" and results.runs() == []
