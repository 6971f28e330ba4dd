"""Workspaces that are full, read-only, crowded, or from a newer version."""

import contextlib
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

import cavvy
from cavvy import results
from cavvy.store import checkpoints, parts, snapshots
from cavvy.store.backends.connections import close_connections
from cavvy.store.workspace import Workspace
from tests.dashboards.harness import load_page, open_page
from tests.kills import SERVER
from tests.platform.dials import Dial, Echo
from tests.platform.store.crowd import COLLECT, SMALL, job


def test_full_and_read_only_disks_get_a_message_and_lose_nothing(tmp_path):
    unshare = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*unshare, "true"]).returncode:
        pytest.skip("needs a mount namespace")
    command = [*unshare, sys.executable, "-m", "tests.platform.disks", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[3])
    assert (done.returncode, done.stderr) == (0, "")


def test_eight_jobs_make_one_workspace_at_once_beside_the_dashboard(workspace):
    start = SERVER.Barrier(9)
    jobs = [SERVER.Process(target=job, args=(n, start, workspace)) for n in range(8)]
    for process in jobs:
        process.start()
    open_page("runs")
    assert not workspace.exists()
    start.wait(120)
    while any(process.is_alive() for process in jobs):
        open_page("runs")
        jobs[1].join(2)
    assert [process.exitcode for process in jobs] == [0] * 8
    assert [run.status for run in results.runs()] == ["completed"] * 8


def contents(folder):
    close_connections()
    return {file: file.is_file() and file.read_bytes() for file in folder.rglob("*")}


def test_closing_reaches_the_latest_of_many_workspaces(tmp_path, monkeypatch):
    for number in range(64):
        monkeypatch.setenv("CAVVY_HOME", str(tmp_path / str(number)))
        with Workspace.current().writing() as session:
            session.connection().exec_driver_sql("CREATE TABLE note (text)")
    close_connections()
    assert [n for n in range(56, 64) if (tmp_path / f"{n}/cavvy.db-wal").exists()] == []


@pytest.mark.parametrize("left", ["closed", "killed", "without a log"])
def test_a_newer_database_is_refused_untouched(left, workspace, tmp_path, cavvy):
    assert cavvy("collect", "random", "--env=CartPole-v1", "--episodes=1", "--name=old").status == 0
    close_connections()
    workspace.rename(made := tmp_path / "made")
    shutil.rmtree(made / "locks")
    with contextlib.closing(sqlite3.connect(made / "cavvy.db", isolation_level=None)) as newer:
        newer.execute("UPDATE cavvy_version SET version_num = '9999'")
        if left == "without a log":
            newer.execute("PRAGMA journal_mode=DELETE")
        elif left == "closed":
            newer.close()
        shutil.copytree(made, workspace)
    before = contents(workspace)
    for words in (
        "runs",
        "show old",
        "resume old",
        "delete old",
        "compare old",
        "datasets list",
        "env add CartPole-v1",
        "train a2c CartPole-v1 --workers 1",
        "evaluate random --env CartPole-v1",
        "feedback fit old",
        f"export run:old --to csv:{tmp_path}/metrics.csv",
        f"workspace copy --artifacts {tmp_path}/copy",
    ):
        outcome = cavvy(*words.split())
        assert (words, outcome.status, "A newer version of Cavvy" in outcome.err) == (
            words,
            2,
            True,
        )
    assert "A newer version" in str([own.value for own in load_page("runs").code])
    assert contents(workspace) == before


@pytest.mark.parametrize("module", [checkpoints, snapshots, parts])
def test_newer_files_are_refused_untouched(module, workspace, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(module, "FORMAT", module.FORMAT + 1)
        run = cavvy.train(Dial, Echo, **SMALL)
        demos = cavvy.collect(run, **COLLECT)
    attempts = [lambda: cavvy.resume(run, steps=40)]
    if module is snapshots:
        attempts += [lambda: cavvy.load(run), lambda: cavvy.evaluate(run, workers=1)]
        attempts += [lambda: cavvy.train(Dial, Echo, start_from=run, **SMALL)]
    if module is parts:
        attempts = [lambda: cavvy.dataset(demos)[0], lambda: cavvy.resume(demos)]
        attempts += [lambda: cavvy.collect(run, append=demos.name, **COLLECT)]
        attempts += [lambda: cavvy.jobs.merge_datasets([demos], "merged")]
    before = contents(workspace)
    for attempt in attempts:
        with pytest.raises(cavvy.InputError, match="A newer version of Cavvy made"):
            attempt()
    assert contents(workspace) == before
