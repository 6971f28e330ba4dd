"""Resources, firings, the Compose file, and `inside.py`, which needs a network of its own."""

import json
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path
from uuid import uuid4

import pytest

from cavvy import InputError
from cavvy.engine.processes.placement import Placement
from cavvy.engine.processes.workers import ALLOWANCE, Allowance
from cavvy.experiments.demands import Demand, Machine
from cavvy.experiments.dispatch import Submission
from cavvy.experiments.planning import plan_experiment
from cavvy.experiments.saved import run_stage, save_experiment
from tests import servers
from tests.cluster.services import SECRETS, compose, in_namespace


def test_compose_has_no_default_password_and_publishes_only_on_loopback():
    for name in ("POSTGRES_PASSWORD", "PREFECT_PASSWORD", "DASHBOARD_PASSWORD"):
        refusal = compose({key: value for key, value in SECRETS.items() if key != name})
        assert refusal.returncode != 0 and "Choose a password" in refusal.stderr
    services = json.loads(compose(SECRETS).stdout)["services"]
    assert services.keys() == {"postgres", "prefect", "cpu-worker", "gpu-worker", "dashboard"}
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert [port["host_ip"] for port in ports] == ["127.0.0.1"] * 3
    stages = (servers.ROOT / "docker/Dockerfile").read_text().split("\nFROM ")
    for target in {own["build"]["target"] for own in services.values() if "build" in own}:
        [stage] = [stage for stage in stages if stage.partition("\n")[0].endswith(f" AS {target}")]
        assert "\nUSER cavvy\n" in stage


def test_compose_builds_each_of_its_images_once_and_pulls_none_of_them():
    services = json.loads(compose(SECRETS).stdout)["services"].values()
    ours = [service for service in services if service["image"].startswith("cavvy:")]
    built = [service["image"] for service in ours if "build" in service]
    assert sorted(built) == sorted({service["image"] for service in ours})
    assert {service["pull_policy"] for service in ours} == {"never"}


def demand(tmp_path, **options):
    stage = {"job": "train", "agent": "a2c", "env": "CartPole-v1", "seeds": 8} | options
    return Demand.of(plan_experiment({"name": "x", "stages": {"s": stage}}, tmp_path).stages[0])


def test_a_machine_lends_each_core_and_gpu_once(tmp_path, monkeypatch):
    monkeypatch.setattr("cavvy.experiments.demands.cores", lambda: 8)
    plain, machine = demand(tmp_path), Machine(8, ("4", "6"))
    assert Machine(8).take(plain, None).cores == 8 and Machine(2).take(plain).cores == 2
    assert machine.take(plain, among=4).cores == 2
    first = machine.take(demand(tmp_path, resources={"cpus": 3, "gpus": 1}))
    second = machine.take(demand(tmp_path, device="cuda"), among=4)
    assert [(own.cores, own.gpus) for own in (first, second)] == [(3, ("4",)), (2, ("6",))]
    assert machine.take(demand(tmp_path, resources={"cpus": 2})) is None
    assert machine.take(demand(tmp_path, resources={"cpus": 1, "gpus": 1})) is None
    machine.give_back(first)
    assert machine.take(demand(tmp_path, resources={"gpus": 1})).gpus == ("4",)


@pytest.mark.parametrize("granted", [1, 4, 64])
def test_cohorts_and_threads_do_not_depend_on_the_cores_that_a_stage_gets(granted):
    token = ALLOWANCE.set(Allowance(planned=8, threads=4, cores=granted, gpus=0, ray=None))
    try:
        placement = Placement.choose(4, None, "auto")
        assert (placement.workers, placement.threads) == (4, 2)
        assert placement.processes == {1: 1, 4: 2, 64: 4}[granted]
    finally:
        ALLOWANCE.reset(token)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"resources": {"gpu": 1}}, "Did you mean 'gpus'"),
        ({"resources": {"cpus": 0.5}}, "whole number"),
        ({"resources": {"gpus": True}}, "whole number"),
        ({"resources": [4]}, "should look like"),
        ({"resources": {"gpus": 1}, "device": "cuda:0,1"}, "needs more GPUs"),
    ],
)
def test_wrong_resources_are_refused(options, message, tmp_path):
    with pytest.raises(InputError, match=message) as refusal:
        demand(tmp_path, **options)
    assert refusal.value.key.startswith("stages.s.resources")


def test_each_firing_makes_new_runs_and_a_retry_keeps_its_own(tmp_path):
    stage = {"job": "evaluate", "policy": "random", "env": "CartPole-v1", "workers": 1}
    experiment = plan_experiment({"name": "x", "stages": {"s": stage}}, tmp_path)
    pattern, first, second = Submission(save_experiment(experiment)), str(uuid4()), str(uuid4())
    names = [run_stage(pattern.fire(own).id, "s").name for own in (first, second, first)]
    assert names == ["x-s", "x-s-2", "x-s"]


def test_workers_and_ray_with_real_servers():
    for module in ("psycopg", "s3fs", "prefect_ray"):
        if not find_spec(module):
            pytest.skip(f"needs {module}")
    for name in ("postgres", "weed", "docker-compose"):
        servers.program(name)
    # A short path, because Ray's sockets go below it. PostgreSQL's user has to pass through.
    with tempfile.TemporaryDirectory(prefix="cv") as home:
        Path(home).chmod(0o755)
        if (trial := in_namespace(["true"], home)).returncode:
            pytest.skip(f"needs a network namespace: {trial.stdout}")
        command = [sys.executable, "-m", "pytest", "-x", "--tb=short", "-p", "no:cacheprovider"]
        inner = in_namespace([*command, "tests/cluster/inside.py"], home)
        logs = [f"{log.name}\n{log.read_text()[-3000:]}" for log in Path(home).glob("logs/*.log")]
        assert inner.returncode == 0, "\n".join([*logs, inner.stdout])
