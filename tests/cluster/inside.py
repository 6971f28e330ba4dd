"""Experiments on workers and on Ray, with PostgreSQL and S3. `test_cluster.py` runs these."""

import json
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

from cavvy import results
from cavvy.store import runs
from cavvy.store.workspace import Workspace
from tests import servers
from tests.cluster.gates import Gates, assert_same
from tests.cluster.services import RAY, Services
from tests.flows.waiting import until


@pytest.fixture(scope="module")
def services():
    (folder := Path.home() / "logs").mkdir()
    services = Services(folder)
    services.start_s3()
    with servers.postgres(port=5432) as services.postgres:
        with services.postgres.connect() as connection:
            connection.execute("CREATE DATABASE cavvy")
            connection.execute((servers.ROOT / "docker/prefect.sql").read_text())
        services.wait_until_healthy("postgres")
        services.up("prefect")
        os.environ.update(services.environment("cpu-worker"))
        services.make_bucket()
        import cavvy.jobs.training.train  # noqa: F401  (While Prefect starts.)

        services.wait_until_healthy("prefect")
        yield services


@pytest.fixture
def gates(services, workspace, monkeypatch, tmp_path):
    for name, value in services.environment("cpu-worker").items():
        monkeypatch.setenv(name, value)
    yield Gates(tmp_path)
    dump = [servers.program("pg_dumpall"), "-h", "127.0.0.1", "-U", "cavvy", "--data-only"]
    assert b"hunter2" not in subprocess.run(dump, capture_output=True, check=True).stdout
    for log in Path.home().rglob("*"):
        if log.suffix in (".log", ".out", ".err") and log.is_file():
            assert b"hunter2" not in log.read_bytes(), log


def flow_runs(services, flow):
    query = {"flows": {"name": {"any_": [flow]}}, "sort": "EXPECTED_START_TIME_ASC"}
    return services.ask("flow_runs/filter", **query)


def state(services, flow_run):
    time.sleep(0.3)
    return services.api.get(f"flow_runs/{flow_run['id']}").json().get("state_type")


def ending(services, flow_run):
    final = {"COMPLETED", "FAILED", "CANCELLED"}
    return until(lambda: final & {state(services, flow_run)}, seconds=400).pop()


def test_a_laptops_workspace_moves_to_postgresql_and_s3(services, gates, cavvy, monkeypatch):
    dashboard = services.up("dashboard")
    for name in ("CAVVY_DATABASE_URL", "CAVVY_ARTIFACTS"):
        monkeypatch.delenv(name)
    run = gates.undisturbed(gates.stage("laptop", seeds=1, steps=32))
    database = services.postgres.new_database()
    refused = cavvy("workspace", "copy", "--artifacts", "s3://not a bucket/x")
    assert refused.status == 2 and "Cannot keep artifacts" in refused.err
    moved = cavvy("workspace", "copy", "--database", database, "--artifacts", "s3://cavvy/moved")
    assert moved.status == 0 and "hunter2" not in moved.out + moved.err
    expected = cavvy("resume", run.name, "--steps", 64, "--json").json["members"]
    monkeypatch.setenv("CAVVY_DATABASE_URL", database)
    monkeypatch.setenv("CAVVY_ARTIFACTS", "s3://cavvy/moved")
    assert results.show(run.name).steps == 32
    assert cavvy("resume", run.name, "--steps", 64, "--json").json["members"] == expected
    services.wait_until_healthy("dashboard")
    dashboard.terminate()


def test_a_scheduled_experiment_outlives_its_stage_its_database_and_its_worker(
    services,
    gates,
    cavvy,
):
    stages = {
        "learn": gates.stage("learn", seeds=2, workers=1, steps=480),
        "fast": gates.stage("fast", seeds=1, resources={"gpus": 1}),
    }
    gates.hold("learn", "fast")
    deployed = cavvy("deploy", gates.write("nightly", **stages), "--interval", "10s", "--json")
    assert "cavvy worker --pool cavvy --gpus 0" in deployed.json["unmet"]["fast"], deployed.err
    shutil.rmtree(gates.project)

    # Keep the schedule's first firing, and no other: pausing deletes all that are still scheduled.
    firing = until(lambda: flow_runs(services, "nightly"))[0]
    assert firing["auto_scheduled"]
    set_state = f"flow_runs/{firing['id']}/set_state"
    services.ask(set_state, state={"type": "PENDING"}, force=True)
    services.api.post(f"deployments/{deployed.json['id']}/pause_deployment").raise_for_status()
    as_it_was = {"scheduled_time": firing["expected_start_time"]}
    services.ask(set_state, state={"type": "SCHEDULED", "state_details": as_it_was}, force=True)
    services.up("cpu-worker")
    until(lambda: state(services, firing) != "SCHEDULED", seconds=400)
    services.up("gpu-worker", health_port=8081)
    services.wait_until_healthy("cpu-worker")
    services.wait_until_healthy("gpu-worker", 8081)

    gates.kill("learn")

    [pid] = gates.waiting("learn")
    gates.waiting("fast")
    services.postgres.stop()
    gates.let_pass("learn", pid)
    time.sleep(1)
    services.postgres.start()

    assert gates.waiting("learn") == [pid]
    services.processes["cpu-worker"].kill()  # It also has the experiment's own flow run.
    services.up("cpu-worker", "second-worker", health_port=8082)
    until(lambda: results.show("nightly-learn").status == "interrupted")
    gates.release("learn")
    until(lambda: time.sleep(0.3) or results.show("nightly-learn").status == "completed", 400)
    gates.release("fast")
    assert ending(services, firing) == "COMPLETED"

    assert gates.places("learn", "machine", "gpus") == {("cpu-worker", ""), ("second-worker", "")}
    assert gates.places("fast", "machine", "gpus") == {("gpu-worker", "1")}
    assert [len(gates.places(stage, "pid")) for stage in stages] == [3, 1]
    gates.restore_project()
    for name, stage in stages.items():
        assert_same(f"nightly-{name}", gates.undisturbed(stage))
    [table] = services.ask("artifacts/latest/filter", artifacts={"key": {"any_": ["nightly"]}})
    shown = [(row["run"], row["return"]) for row in json.loads(table["data"])]
    assert shown == [(f"nightly-{s}", results.show(f"nightly-{s}").score.iqm) for s in stages]


def test_cancelling_in_prefect_checkpoints_and_stops(services, gates, cavvy):
    endless = gates.stage("endless", seeds=1, steps=10**9, checkpoint_every=10**9)
    deployed = cavvy("deploy", gates.write("endless", learn=endless), "--json").json
    firing = services.ask(f"deployments/{deployed['id']}/create_flow_run")
    until(lambda: (gates.folder / "places").exists(), seconds=400)
    services.ask(f"flow_runs/{firing['id']}/set_state", state={"type": "CANCELLING"})
    assert ending(services, firing) == "CANCELLED"
    assert ending(services, flow_runs(services, "cavvy-stage")[-1]) == "CANCELLED"
    assert_stopped_at_a_checkpoint("endless-learn")


def assert_stopped_at_a_checkpoint(name):
    run = until(lambda: (run := results.show(name)).status == "interrupted" and run)
    files = runs.folder(Workspace.current(), runs.find(Workspace.current(), name)).files()
    saved = [json.loads(file.read()) for file in files if file.path.endswith("manifest.json")]
    assert max(own["checkpoint"]["members"][0]["steps"] for own in saved) == run.steps >= 100


def test_a_request_that_no_worker_can_meet_is_reported(services, gates, cavvy, monkeypatch):
    file = gates.write("greedy", learn=gates.stage("greedy", resources={"gpus": 3}))
    monkeypatch.setenv("CAVVY_LEASE_SECONDS", "1")
    outcome = cavvy("run", file, "--pool", "cavvy")
    assert outcome.status == 1
    assert "Error: Stage 'learn': It asks for 3 GPUs, and no GPU worker" in outcome.err
    for name in ("second-worker", "gpu-worker"):
        services.processes[name].terminate()
    assert services.processes["gpu-worker"].wait(120) == 0


def test_populations_spread_over_ray_and_outlive_a_node(services, gates):
    services.start_ray()
    two = {"resources": {"cpus": 2}}
    search = {"trials": 2, "seeds": 1, "confirm": 1, "confirm_seeds": 1, "eval_every": 112}
    stages = {
        "fast": gates.stage("fast", seeds=1, resources={"cpus": 1, "gpus": 1}),
        "herd": gates.stage("herd", "pbt", population=2, interval=64, **two),
        "search": gates.stage(
            "search", "tune", steps=112, start_from="stage:herd", **search, **two
        ),
    }
    stages["search"]["search"] = {"gamma": "uniform:0.9:0.99"}
    endless = {"steps": 10**9, "checkpoint_every": 10**9, "start_from": "stage:search/best"}
    stages["endless"] = gates.stage("endless", seeds=1, **endless)
    gates.hold("herd")
    command = ["cavvy", "run", gates.write("spread", **stages), "--ray", RAY]
    laptop = services.start("laptop", command, services.environment("cpu-worker"))
    gates.waiting("herd", 2)
    shutil.rmtree(gates.project)
    until(lambda: time.sleep(0.3) or "spread-fast" in completed(), seconds=400)
    assert gates.places("herd", "machine") == {("head",), ("node",)}
    services.kill("node")
    gates.release("herd")
    until(lambda: gates.places("endless", "pid") or laptop.poll() is not None, seconds=900)
    laptop.terminate()
    assert laptop.wait(300) == 128 + signal.SIGTERM, services.log("laptop")
    assert_stopped_at_a_checkpoint("spread-endless")

    assert gates.places("fast", "machine", "gpus") == {("node", "0")}
    assert len(gates.places("search", "pid")) == 2
    gates.restore_project()
    stages["search"]["start_from"] = "run:spread-herd"
    for name in ("herd", "search"):
        assert_same(f"spread-{name}", gates.undisturbed(stages[name] | {"workers": 2}))


def completed():
    return [run.name for run in results.runs() if run.status == "completed"]
