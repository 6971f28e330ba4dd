"""The `zoo` job runs the real Zoo."""

import subprocess
import sys
import time

import psutil
import pytest

import cavvy
from cavvy import InputError
from cavvy.children import Child
from cavvy.runs.launching import start_run
from cavvy.specs.catalog import find_job
from cavvy_plugins.connectors.zoo.training import processes
from cavvy_plugins.connectors.zoo.training.trainer import ZooSpec, ZooTrainer
from tests.flows.waiting import until

MONITOR = "stable_baselines3.common.monitor.Monitor"
CORRIDOR = """
import gymnasium, numpy as np

class Corridor(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-9, 9, (2,))
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, length=3):
        self.length = length

    def reset(self, *, seed=None, options=None):
        if seed == 6:
            raise ValueError("six is unlucky")
        self.time = 0
        return np.zeros(2, "f"), {}

    def step(self, action):
        self.time += 1
        return np.full(2, self.time, "f"), 1.0, False, self.time == self.length, {}
"""


def test_the_zoo_trains_each_seed_once_and_the_result_is_a_run(tmp_path, monkeypatch):
    (tmp_path / "corridor.py").write_text(CORRIDOR)
    job = find_job("zoo")
    settings = {
        "policy_kwargs": "dict(net_arch=[8], activation_fn=nn.ELU)",
        "policy_kwargs.n_quantiles": 3,
        "top_quantiles_to_drop_per_net": 1,
        "learning_starts": 32,
        "normalize": True,
    }
    given = {"agent": "tqc", "env": f"{tmp_path}/corridor.py:Corridor", "env_args": {"length": 4}}
    given |= {"steps": 40, "seed": 5, "seeds": 2, "checkpoint_every": 20, "settings": settings}
    spec, said = job.parse(given | {"name": "theirs"}), []
    run = ZooTrainer.run

    def twice(self, spec, folder, say):
        """A second attempt finds the first one's seed, and has no need to start a process."""
        source = run(self, spec, folder, say)
        monkeypatch.setattr(sys, "executable", "false")
        again = run(self, spec, folder, said.append)
        assert again.members[0].points == source.members[0].points
        return source

    monkeypatch.setattr(ZooTrainer, "run", twice)
    result = start_run(job, spec, quiet=True).to_json()
    trained, failed = result["members"]
    assert (trained["seed"], trained["steps"], trained["return"]) == (5, 40, 4)
    assert trained["settings"]["policy_kwargs"]["activation_fn"]["class"].endswith(".ELU")
    assert failed["status"] == "failed" and "six is unlucky" in failed["reason"]
    assert "1 of them finished earlier." in said
    assert cavvy.load("run:theirs/0@20").predict([0, 0]).shape == (1,)


def test_an_attempt_with_other_workers_finds_the_same_folder(monkeypatch):
    job, folders = find_job("zoo"), []

    def interrupted(self, spec, folder, say):
        folders.append(folder)
        raise KeyboardInterrupt

    monkeypatch.setattr(ZooTrainer, "run", interrupted)
    for given in ({}, {"workers": 1}, {"steps": 64}):
        with pytest.raises(KeyboardInterrupt):
            start_run(job, job.parse({"agent": "ppo", "env": "CartPole-v1"} | given), quiet=True)
    assert folders[0] == folders[1] != folders[2]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"agent": "tqx"}, "no algorithm 'tqx'. Did you mean 'tqc'"),
        ({"env": "Pendulum-v7"}, "no environment"),
        ({"agent": "qrdqn"}, "qrdqn cannot act in"),
        ({"settings": {"learning_rat": 1}}, "Did you mean 'learning_rate'"),
        ({"settings": {"policy_kwargs": "__import__('os').getpid()"}}, "__import__"),
        ({"settings": {"normalize": "'print(1)'"}}, "should be a mapping"),
        ({"settings": {"replay_buffer_class": "print(1)"}}, "package.module.Class"),
        ({"settings": {"policy_kwargs.activation_fn": "os.system"}}, "--allow-import os"),
        ({"settings": {"callback": "mine.Callback"}}, "--allow-import mine"),
        ({"settings": {"env_wrapper": "mine.Wrapper"}}, "--allow-import mine"),
        (
            {"settings": {"env_wrapper": {MONITOR: {"filename": "anywhere"}}}},
            "Monitor a filename",
        ),
        ({"settings": {"policy": "mine.Policy"}}, "--allow-import mine"),
    ],
)
def test_bad_requests_are_refused_before_any_training(given, cause):
    with pytest.raises(InputError, match=cause):
        ZooTrainer().check(ZooSpec.parse({"agent": "tqc", "env": "Pendulum-v1"} | given))


def test_a_seed_ends_when_its_parent_is_killed(tmp_path):
    (tmp_path / "slow.py").write_text("import time\ntime.sleep(600)")
    script = (
        "import pathlib, sys\n"
        "from cavvy_plugins.connectors.zoo.training.processes import train_all\n"
        "train_all({pathlib.Path('seed'): {'seed': 0, 'plugins': ['slow.py']}}, 1, print)"
    )
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path) as parent:
        while not (children := psutil.Process(parent.pid).children()) and parent.poll() is None:
            time.sleep(0.05)
        while "-P" not in children[0].cmdline():
            time.sleep(0.05)
        parent.kill()
    deadline = time.monotonic() + 120
    while alive(children[0]) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not alive(children[0])


def test_an_interrupt_ends_the_running_seeds_and_starts_no_other(tmp_path, monkeypatch):
    started = []

    def start(place, request):
        started.append(Child("timeit", "-n1", "import time; time.sleep(600)"))
        return started[-1]

    def interrupt(*_):
        until(lambda: len(started) == 2)
        raise KeyboardInterrupt

    monkeypatch.setattr(processes, "_start", start)
    monkeypatch.setattr(processes, "wait", interrupt)
    with pytest.raises(KeyboardInterrupt):
        processes.train_all({tmp_path / str(seed): {"seed": seed} for seed in range(5)}, 2, print)
    assert len(started) == 2 and all(own.returncode < 0 for own in started)


def alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
