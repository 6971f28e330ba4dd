"""The `slurm` section, and `inside_slurm.py`, which needs a network of its own."""

import sys
import tempfile
from pathlib import Path

import pytest

from cavvy.experiments.planning import plan_experiment
from cavvy.experiments.saved import run_stage, save_experiment
from tests import servers
from tests.cluster.services import in_namespace
from tests.cluster.slurm import PROGRAMS

STAGE = "{job: evaluate, policy: random, env: CartPole-v1}"


def test_experiments_on_a_real_slurm():
    pytest.importorskip("submitit")
    for name in PROGRAMS:
        servers.program(name)
    with tempfile.TemporaryDirectory(prefix="cv") as home:
        if (trial := in_namespace(["true"], home)).returncode:
            pytest.skip(f"needs a network namespace: {trial.stdout}")
        command = [sys.executable, "-m", "pytest", "-x", "--tb=short", "-p", "no:cacheprovider"]
        inner = in_namespace([*command, "tests/cluster/inside_slurm.py"], home)
        files = [*Path(home).glob("logs/*.log"), *Path(home).rglob("*_log.out")]
        logs = [f"{log.name}\n{log.read_text()[-3000:]}" for log in files]
        assert inner.returncode == 0, "\n".join([*logs, inner.stdout])


def test_the_section_is_layered_and_its_text_is_kept(cavvy, tmp_path):
    (file := tmp_path / "x.yaml").write_text(
        "slurm: {time: 1:30:00, mail-type: [END, FAIL], setup: python prepare.py}\n"
        "stages:\n  a:\n    job: train\n    env: CartPole-v1\n    slurm: {mem: 4G}\n"
        "    matrix: {agent: {ppo: {}, a2c: {slurm: {time: 5}}}}\n"
    )
    stages = cavvy("run", file, "--check", "--json", "--set", "a.slurm.mem=8G").json["stages"]
    shared = {"mail_type": ["END", "FAIL"], "setup": "python prepare.py", "mem": "8G"}
    assert stages["a-ppo"]["slurm"] == shared | {"time": "1:30:00"}
    assert stages["a-a2c"]["slurm"] == shared | {"time": 5}


def test_the_section_does_not_make_a_stage_run_again(tmp_path):
    stage = {"job": "evaluate", "policy": "random", "env": "CartPole-v1", "workers": 1}
    written = [{"name": "x", "stages": {"s": stage}, "slurm": {"time": own}} for own in (1, 2)]
    saved = [save_experiment(plan_experiment(own, tmp_path)) for own in written]
    assert [run_stage(own, "s", quiet=True).name for own in saved] == ["x-s", "x-s"]


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ("gpu", "should look like"),
        ('{comment: "a\\nrm -r ."}', "one line"),
        ("{mem: {per: cpu}}", "one line"),
        ("{p: main}", "no long option"),
        ("{wrap: ls}", "Give shell lines as 'setup'"),
        ("{array: 0-9}", "only limits"),
        ("{signal: KILL@5}", "USR2@300"),
        ("{cpus-per-task: many}", "whole number"),
        ("{setup: [echo a: b]}", "Quote a line"),
    ],
)
def test_a_wrong_section_is_refused_with_its_line(section, message, cavvy, tmp_path):
    (file := tmp_path / "x.yaml").write_text(f"stages: {{a: {STAGE}}}\nslurm: {section}")
    outcome = cavvy("run", file, "--check")
    assert outcome.status == 2 and "x.yaml, line 2" in outcome.err and message in outcome.err


def test_without_slurm_nothing_is_stored(cavvy, tmp_path, workspace, monkeypatch):
    pytest.importorskip("submitit")
    (file := tmp_path / "x.yaml").write_text(f"stages: {{a: {STAGE}}}")
    monkeypatch.setenv("PATH", str(tmp_path))
    refusals = {
        "There is no sbatch here": ["run", file, "--slurm"],
        "only one of them": ["run", file, "--slurm", "--pool", "p"],
        "needs --slurm": ["run", file, "--detach"],
        "has no Slurm jobs": ["cancel", "x"],
    }
    for message, words in refusals.items():
        outcome = cavvy(*words)
        assert outcome.status == 2 and message in outcome.err
    assert not (workspace / "cavvy.db").exists()
