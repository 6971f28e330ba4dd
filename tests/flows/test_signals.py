"""SIGHUP, SIGUSR1 and SIGUSR2 stop a run as SIGTERM does."""

import contextlib
import os
import signal
import subprocess
import sys

import psutil
import pytest

import cavvy
from cavvy import results
from tests.cluster.gates import Gates, assert_same
from tests.flows.waiting import until
from tests.platform.dials import Dial, Echo

COMMAND = [sys.executable, "-m", "cavvy_flows"]
SETTINGS = ["--set=n_steps=16", "--set=batch_size=16", "--set=n_epochs=1"]
RARELY = {"checkpoint_every": 10**6, "steps": 640, "eval_every": 64}
"""No checkpoint is due. Evaluations make the run look up often, however fast it is."""


@pytest.fixture
def gates(tmp_path):
    gates = Gates(tmp_path)
    gates.hold("run")
    return gates


def train(gates, workers):
    words = ["train", "ppo", f"{gates.project}/gated.py:Gated", "--name=run", "--seeds=2"]
    words += [f"--env-arg=folder={gates.folder}", "--env-arg=label=run", f"--workers={workers}"]
    words += ["--steps=640", "--checkpoint-every=1e6", "--eval-every=64", "--eval-episodes=1"]
    return [*COMMAND, *words, *SETTINGS]


def signal_everything(process, number):
    """As a scheduler does."""
    parent = psutil.Process(process.pid)
    for own in [parent, *parent.children(recursive=True)]:
        with contextlib.suppress(psutil.NoSuchProcess):
            own.send_signal(number)


def assert_resumes_where_it_stopped(name, capfd, expected):
    stopped = results.show(name)
    assert stopped.status == "interrupted" and stopped.steps >= 48
    cavvy.resume(name, workers=1)
    assert f"from step {stopped.steps}." in capfd.readouterr().err
    assert_same(name, expected)


def test_a_closing_terminal_leaves_a_checkpoint(gates, capfd):
    terminal, line = os.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), line)
    with subprocess.Popen(["setsid", "--ctty", *train(gates, 1)], **streams) as process:
        os.close(line)
        [pid] = gates.waiting("run")
        woken = psutil.Process(process.pid).num_ctx_switches().voluntary
        os.close(terminal)
        until(lambda: psutil.Process(process.pid).num_ctx_switches().voluntary > woken + 1)
        gates.release("run")
    assert process.returncode == 128 + signal.SIGHUP and pid != process.pid
    expected = gates.undisturbed(gates.stage("run", seeds=2, workers=1, **RARELY))
    assert_resumes_where_it_stopped("run", capfd, expected)


def test_under_nohup_a_hang_up_is_ignored_and_a_schedulers_warning_is_not(gates, capfd):
    words = ["nohup", *train(gates, 2)]
    with subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as process:
        gates.waiting("run", 2)
        signal_everything(process, signal.SIGHUP)
        signal_everything(process, signal.SIGUSR1)
        gates.release("run")
    assert process.returncode == 128 + signal.SIGUSR1  # The first that is heeded gives the status.
    expected = gates.undisturbed(gates.stage("run", seeds=2, workers=2, **RARELY))
    assert_resumes_where_it_stopped("run", capfd, expected)


def test_an_experiment_stops_when_all_its_processes_are_signalled(gates, start, capfd):
    stage = gates.stage("run", seeds=1, workers=1, **RARELY)
    variables = {name: own for name, own in os.environ.items() if name != "PREFECT_API_URL"}
    process = start("run", gates.write("warned", learn=stage), env=variables)
    gates.waiting("run")
    signal_everything(process, signal.SIGUSR2)
    signal_everything(process, signal.SIGTERM)
    gates.release("run")
    _, err = process.communicate(timeout=180)
    assert process.returncode == 128 + signal.SIGUSR2, err
    assert "with a checkpoint" in err and "Traceback" not in err
    assert_resumes_where_it_stopped("warned-learn", capfd, gates.undisturbed(stage))


class Signalling(Echo):
    steps = 0

    def __init__(self, number):
        self.number = number

    def step(self, action):
        self.steps += 1
        if self.steps == 600:  # Past what the probe takes.
            signal.raise_signal(self.number)
        return super().step(action)


def train_here(number):
    options = {"steps": 1000, "seeds": 1, "workers": 1, "eval_every": 0, "quiet": True}
    return cavvy.train(Dial, Signalling, env_args={"number": int(number)}, **options)


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2])
@pytest.mark.parametrize("handled", ["by default", "ignored", "by the program"])
def test_a_python_function_stops_only_for_what_would_have_killed_it(number, handled):
    heard = []
    handlers = {"by default": signal.SIG_DFL, "ignored": signal.SIG_IGN}
    handler = handlers.get(handled, lambda own, _: heard.append(own))
    previous = signal.signal(number, handler)
    try:
        if handled == "by default":
            with pytest.raises(cavvy.Interrupted, match="with a checkpoint") as stop:
                train_here(number)
            assert stop.value.signal == number
        else:
            assert train_here(number).steps == 1000
        assert heard == [number] * (handled == "by the program")
        assert signal.getsignal(number) is handler
    finally:
        signal.signal(number, previous)
