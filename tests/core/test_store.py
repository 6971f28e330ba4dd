import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

import cavvy
from cavvy import Point, results
from cavvy.results.curves import thin
from cavvy.store import workspace as workspaces
from cavvy.store.models import Base
from cavvy.store.runs import RunWriter
from cavvy.store.workspace import VERSION_TABLE, Workspace
from tests.core.environments import Counting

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


def test_eight_processes_make_and_write_one_workspace_while_another_reads():
    writers = [subprocess.Popen([sys.executable, "-c", WRITER]) for _ in range(8)]
    while any(writer.poll() is None for writer in writers):
        results.runs()
    assert [writer.returncode for writer in writers] == [0] * 8
    assert sorted(run.name for run in results.runs()) == [f"same-{n}" for n in range(1, 9)]
    assert sum(len(results.metrics(run.name)) for run in results.runs()) == 1600


def test_the_migrations_make_the_tables_of_the_models():
    import cavvy.store.experiments  # noqa: F401  (It holds the other tables.)

    with Workspace.current().reading() as session:
        context = MigrationContext.configure(
            session.connection(), opts={"version_table": VERSION_TABLE}
        )
        assert compare_metadata(context, Base.metadata) == []


def test_a_workspace_from_a_newer_version_is_refused(monkeypatch):
    with Workspace.current().writing() as session:
        session.execute(sa.text(f"UPDATE {VERSION_TABLE} SET version_num = '9999'"))
    monkeypatch.setattr(workspaces, "_ready", set())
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


def test_the_interval_is_a_bootstrap_of_the_interquartile_mean():
    summary = results.estimate([0, 1, 2, 3, 4, 5, 6, 1000])
    assert (summary.iqm, summary.mean) == (3.5, 1021 / 8)
    normal = results.estimate(np.random.default_rng(0).normal(size=400).tolist())
    # The interquartile mean of normal scores has a variance of about 1.2 / n.
    assert normal.high - normal.low == pytest.approx(2 * 1.96 * (1.2 / 400) ** 0.5, rel=0.2)


def test_a_curve_has_a_band_across_members():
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
