"""The store, on SQLite and on PostgreSQL."""

import importlib
import math
import os
import pkgutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import sqlalchemy as sa
import torch
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

import cavvy
from cavvy import Point, results, store
from cavvy.outages import Superseded
from cavvy.results.curves import thin
from cavvy.store import studies
from cavvy.store.backends import connections
from cavvy.store.backends.connections import VERSION_TABLE
from cavvy.store.checkpoints import Checkpoints
from cavvy.store.models import Base, LeaseRecord, Run, RunMember
from cavvy.store.pieces import StoredState
from cavvy.store.runs import RunWriter
from cavvy.store.snapshots import Snapshots
from cavvy.store.workspace import Workspace
from cavvy.workspaces.copying import copy_workspace
from tests import servers
from tests.flows.waiting import until
from tests.platform.environments import Counting

SMALL = {"steps": 20, "seeds": 1, "workers": 1, "quiet": True}


@pytest.fixture(scope="module")
def postgres():
    with servers.postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def either(request, monkeypatch):
    if request.param == "postgresql":
        monkeypatch.setenv("CAVVY_DATABASE_URL", request.getfixturevalue("postgres").new_database())


def new_run(name=None, status="running"):
    member = RunMember(index=0, seed=0, status="running", steps=0, episodes=0, settings={})
    empty = {"spaces": {}, "layout": {}, "provenance": {}, "spec": {"tags": []}}
    run = Run(name=name, job="train", status=status, agent="a", env="e", members=[member], **empty)
    return RunWriter.create(Workspace.current(), run, "same")


WRITER = """
from cavvy import Point
from cavvy.store.models import Run, RunMember
from cavvy.store.runs import RunWriter
from cavvy.store.workspace import Workspace

member = RunMember(index=0, seed=0, status="running", steps=0, episodes=0, settings={})
empty = dict(spaces={}, layout={}, provenance={}, spec={"tags": []}, members=[member])
run = Run(job="train", status="running", agent="a", env="e", **empty)
with RunWriter.create(Workspace.current(), run, "same") as writer:
    for step in range(200):
        writer.write([{"index": 0, "steps": step}], [Point(0, step, "x", 1.0)])
"""


def test_eight_processes_make_and_write_one_workspace_while_another_reads(either, tmp_path):
    # With PostgreSQL they share no folder, like eight machines.
    homes = [{"CAVVY_HOME": f"{tmp_path}/{n}"} for n in range(8)]
    homes = homes if "CAVVY_DATABASE_URL" in os.environ else [{}] * 8
    command = [sys.executable, "-c", WRITER]
    writers = [subprocess.Popen(command, env=os.environ | home) for home in homes]
    while any(writer.poll() is None for writer in writers):
        results.runs()
        time.sleep(0.05)
    assert [writer.returncode for writer in writers] == [0] * 8
    assert sorted(run.name for run in results.runs()) == [f"same-{n}" for n in range(1, 9)]
    assert sum(len(results.metrics(run.name)) for run in results.runs()) == 1600


def test_the_migrations_make_the_tables_of_the_models(either):
    for module in pkgutil.iter_modules(store.__path__, "cavvy.store."):
        importlib.import_module(module.name)
    with Workspace.current().reading() as session:
        context = MigrationContext.configure(
            session.connection(), opts={"version_table": VERSION_TABLE}
        )
        assert compare_metadata(context, Base.metadata) == []


def test_a_workspace_from_a_newer_version_is_refused(either, monkeypatch):
    with Workspace.current().writing() as session:
        session.execute(sa.text(f"UPDATE {VERSION_TABLE} SET version_num = '9999'"))
    monkeypatch.setattr(connections, "_ready", {})
    with pytest.raises(cavvy.InputError, match="newer version"):
        results.runs()


def test_reading_makes_no_workspace(workspace):
    assert results.runs() == []
    assert not workspace.exists()


def test_the_database_and_artifacts_can_live_elsewhere(tmp_path, monkeypatch):
    monkeypatch.setenv("CAVVY_DATABASE_URL", f"sqlite:///{tmp_path}/other.db")
    monkeypatch.setenv("CAVVY_ARTIFACTS", str(tmp_path / "my [files] é*"))
    run = cavvy.train("a2c", Counting, steps=20, seeds=1, quiet=True)
    assert (tmp_path / "other.db").exists()
    assert len(list((tmp_path / "my [files] é*" / "runs" / run.id / "checkpoints").iterdir())) == 2
    assert cavvy.evaluate(run).score.mean == 3


def test_odd_numbers_and_text_come_back(either):
    outcome = {"low": -math.inf, "high": math.inf, "none": math.nan, "text": '"NaN" Infinity \\'}
    with new_run("odd") as writer:
        writer.write(outcome=outcome, error="a NUL \0 byte")
    assert repr(results.show("odd").outcome) == repr(outcome)
    assert results.show("odd").error == "a NUL \ufffd byte"


HOLDER = """
import sys
from cavvy.outages import Superseded
from cavvy.store.runs import RunWriter
from cavvy.store.workspace import Workspace

with RunWriter.reopen(Workspace.current(), "held") as writer:
    print(flush=True)
    sys.stdin.readline()
    try:
        writer.write(status="failed")
    except Superseded:
        sys.exit(7)
"""


@pytest.mark.parametrize("fate", ["killed", "frozen"])
def test_a_silent_writer_shows_as_interrupted_and_loses_its_run(fate, either):
    with new_run("held"):
        pass
    seconds = {"CAVVY_LEASE_SECONDS": "1" if fate == "frozen" else "3600"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLDER], env=os.environ | seconds, **pipes) as own:
        try:
            own.stdout.readline()
            if fate == "killed":
                assert results.show("held").status == "running"
                with pytest.raises(cavvy.InputError, match="still running elsewhere"):
                    cavvy.resume("held")
                own.kill()
                own.wait()
            else:
                first = renewed()
                until(lambda: renewed() > first + 1)  # The heartbeat outlasts the lease.
                with Workspace.current().writing() as session:  # So not within a heartbeat.
                    session.execute(sa.update(LeaseRecord).values(seconds=1))
                    own.send_signal(signal.SIGSTOP)
                until(lambda: results.show("held").status == "interrupted")
            assert results.show("held").status == "interrupted"
            with RunWriter.reopen(Workspace.current(), "held") as successor:
                successor.write(status="completed")
            own.send_signal(signal.SIGCONT)
            own.communicate()
        finally:
            own.kill()
    assert own.returncode == (7 if fate == "frozen" else -signal.SIGKILL)
    assert results.show("held").status == "completed"


def renewed():
    with Workspace.current().reading() as session:
        return session.scalar(sa.select(LeaseRecord.renewed))


def test_a_stale_writer_changes_no_row_file_or_trial_of_its_successor(either):
    def checkpoint(writer, text):
        contents = {"steps": 1, "seconds": 0, "members": [], "cohorts": [[0]], "job": {}}
        Checkpoints(writer).write(
            lambda files: [StoredState(files[0].file.write(text), [])], contents
        )

    def snapshot(writer, value):
        weights = {0: {"w": torch.tensor([value])}}
        Snapshots(writer.workspace, writer.run).add(weights, {0: 5}, {}, keep=2)

    with new_run("fought") as stale, studies.storage(stale.workspace) as trials:
        checkpoint(stale, b"first")
        with Workspace.current().writing() as session:
            session.execute(sa.update(LeaseRecord).values(holder=None))
        with RunWriter.reopen(Workspace.current(), "fought") as heir:
            with pytest.raises(Superseded):
                checkpoint(stale, b"stale")
            assert Checkpoints(heir).latest(pytest.fail).file(0).file.read() == b"first"
            checkpoint(heir, b"heir")
            snapshot(heir, 1.0)
            snapshots = Snapshots(heir.workspace, heir.run)
            for attempt in (
                lambda: checkpoint(stale, b"stale"),
                lambda: snapshot(stale, 2.0),
                lambda: Snapshots(stale.workspace, stale.run).drop_after({0: 0}),
                lambda: stale.write(points=[Point(0, 1, "x", 1.0)], status="failed"),
                lambda: stale.drop_members_from(0),
                lambda: trials.create_new_study([], "study"),
                stale.discard,
            ):
                with pytest.raises(Superseded):
                    attempt()
            assert Checkpoints(heir).latest(pytest.fail).file(0).file.read() == b"heir"
            assert snapshots.read(snapshots.by_member()[0][0])["w"] == 1
            assert results.show("fought").status == "running"
            assert results.metrics("fought").empty and trials.get_all_studies() == []


def test_listing_runs_takes_no_query_for_each(either):
    for status in ("running", "completed") * 10:
        with new_run(status=status):
            pass
    queries = []

    def count(*arguments):
        queries.append(arguments[2])

    sa.event.listen(sa.Engine, "before_cursor_execute", count)
    try:
        assert [run.status for run in results.runs()] == ["completed", "interrupted"] * 10
    finally:
        sa.event.remove(sa.Engine, "before_cursor_execute", count)
    assert len(queries) < 5


def test_a_writer_outlives_a_restart_of_postgresql(postgres, monkeypatch):
    monkeypatch.setenv("CAVVY_DATABASE_URL", postgres.new_database())
    inside, restarted = threading.Event(), threading.Event()

    def pause(connection, cursor, statement, *_):
        if statement.startswith("INSERT INTO metrics"):
            inside.set()
            restarted.wait()

    with new_run("steady") as writer, ThreadPoolExecutor() as pool:
        sa.event.listen(writer.workspace.engine, "after_cursor_execute", pause)
        cut = pool.submit(writer.write, points=[Point(0, 1, "x", 1.0)])
        inside.wait()
        postgres.stop()
        meanwhile = pool.submit(writer.write, points=[Point(0, 2, "x", 2.0)])
        restarted.set()
        postgres.start()
        cut.result(), meanwhile.result()
        assert results.show("steady").status == "running"
    assert results.metrics("steady").value.tolist() == [1, 2]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("CAVVY_DATABASE_URL", "postgresql://cavvy:swordfish@127.0.0.1:{port}/postgres"),
        ("CAVVY_DATABASE_URL", "postgres://cavvy@127.0.0.1:{port}/none?password=swordfish"),
        ("CAVVY_DATABASE_URL", "postgresql://cavvy:a@swordfish@127.0.0.1:{port}/postgres"),
        ("CAVVY_DATABASE_URL", "postgresql://cavvy:swordfish/postgres"),
        ("CAVVY_DATABASE_URL", "mysql://cavvy:swordfish@127.0.0.1:{port}/postgres"),
        ("CAVVY_ARTIFACTS", "s3://key:swordfish@bucket/folder"),
        ("CAVVY_ARTIFACTS", "unheard://key:swordfish@127.0.0.1/folder"),
    ],
)
def test_a_bad_address_is_refused_without_its_password(name, value, postgres, monkeypatch):
    monkeypatch.setenv(name, value.format(port=postgres.port))
    with pytest.raises(cavvy.InputError) as refusal, new_run():
        pass
    shown = refusal.getrepr(style="native")
    assert "swordfish" not in str(shown)


def test_a_workspace_moves_to_postgresql_whole_and_goes_on_there(postgres, tmp_path, monkeypatch):
    def tables():
        names = [run.name for run in results.runs()]
        frames = [results.trials("search"), *map(results.metrics, names)]
        return [run.to_json() for run in results.runs()], [frame.to_csv() for frame in frames]

    search = {"trials": 2, "confirm": 1, "confirm_seeds": 1, "eval_every": 20}
    cavvy.tune("a2c", Counting, name="search", **SMALL, **search)
    cavvy.pbt("a2c", Counting, name="herd", population=2, interval=10, **SMALL)
    cavvy.collect("run:herd/best", name="demos", episodes=2, workers=1, quiet=True)
    with Workspace.current().writing() as session:
        session.execute(sa.text("CREATE TABLE notes (id INTEGER PRIMARY KEY, body JSON)"))
        session.execute(sa.text("INSERT INTO notes VALUES (1, 'null'), (2, NULL), (7, '[1]')"))
    before, places = tables(), {"database": postgres.new_database(), "artifacts": f"{tmp_path}/new"}
    with (
        RunWriter.reopen(Workspace.current(), "herd"),
        pytest.raises(cavvy.InputError, match="Stop"),
    ):
        copy_workspace(**places)

    copied = copy_workspace(**places)
    assert (copied.rows["runs"], copied.rows["trials"], copied.rows["notes"]) == (3, 2, 3)
    assert "hunter2" not in repr(copied) and tables() == before
    with pytest.raises(cavvy.InputError, match="not empty"):
        copy_workspace(**places)
    expected = cavvy.resume("herd", steps=40, quiet=True)

    monkeypatch.setenv("CAVVY_HOME", str(tmp_path / "another machine"))
    monkeypatch.setenv("CAVVY_DATABASE_URL", places["database"])
    monkeypatch.setenv("CAVVY_ARTIFACTS", places["artifacts"])
    assert tables() == before and len(cavvy.dataset("demos")) == 2
    assert cavvy.resume("herd", steps=40, quiet=True).members == expected.members
    assert cavvy.resume("search", trials=3, quiet=True).outcome["trials"] == 3
    assert cavvy.train("a2c", Counting, **SMALL).status == "completed"
    with Workspace.current().writing() as session:
        session.execute(sa.text("INSERT INTO notes (body) VALUES ('2')"))
        notes = session.execute(sa.text("SELECT id, body::text FROM notes ORDER BY id")).all()
    assert notes == [(1, "null"), (2, None), (7, "[1]"), (8, "2")]
    assert "hunter2" not in repr([Workspace.current(), tables()])


def test_the_interval_is_a_bootstrap_of_the_interquartile_mean():
    summary = results.estimate([0, 1, 2, 3, 4, 5, 6, 1000])
    assert (summary.iqm, summary.mean) == (3.5, 1021 / 8)
    normal = results.estimate(np.random.default_rng(0).normal(size=400).tolist())
    # The interquartile mean of normal scores has a variance of about 1.2 / n.
    assert normal.high - normal.low == pytest.approx(2 * 1.96 * (1.2 / 400) ** 0.5, rel=0.2)


def test_a_curve_has_a_band_across_members(either):
    run = cavvy.train("a2c", Counting, steps=5, seeds=2, workers=1, quiet=True)
    points = [Point(0, 1, "x", 0), Point(0, 3, "x", 2), *(Point(1, s, "x", 10) for s in (1, 2, 3))]
    with RunWriter.reopen(Workspace.current(), run.name) as writer:
        writer.write(points=points)
    expected = [[1, 5, 0, 10], [2, 5, 0, 10], [3, 6, 2, 10]]
    assert results.curve(run.name, "x").to_numpy().tolist() == expected


def test_a_million_points_are_thinned_and_a_lone_spike_survives():
    values = np.sin(np.arange(1_000_000) / 9999)
    values[[123_457, 765_431]] = 50, -50
    drawn = thin(pd.DataFrame({"step": np.arange(len(values)), "low": values, "high": values}))
    assert len(drawn) <= 2000
    assert {0, 123_457, 765_431, 999_999} <= set(drawn.step)
