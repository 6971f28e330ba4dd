"""Environments that raise, hang, give NaN or bring their process down."""

import functools
import json
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

import cavvy
from cavvy import results
from cavvy.engine.envs.config import TRAINING, episode_seed
from cavvy.engine.processes.status import CALL, ProcessStatus, Watch
from tests.flows.waiting import has_ended, until
from tests.platform import faulty
from tests.platform.faulty import Faulty, essence, train

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has the supervisor")


@pytest.fixture
def flag(tmp_path):
    return tmp_path / "flag"


@pytest.fixture
def command(flag):
    """`faulty.train`, in a process of its own."""
    words = [sys.executable, "-m", "cavvy_flows", "train", "ppo", f"{faulty.__file__}:Faulty"]
    words += ["--name=hurt", "--json", "--quiet", f"--env-arg=flag={flag}"]
    words += [f"--set={key}={value}" for key, value in faulty.SETTINGS.items()]
    numbers = {key: own for key, own in faulty.options(flag).items() if type(own) is int}
    words += [f"--{key.replace('_', '-')}={value}" for key, value in numbers.items()]
    started = []

    def start(orders):
        flag.write_text(orders)
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started.append(psutil.Popen(words, start_new_session=True, **pipes))
        return started[0]

    yield start
    for process in started:
        if process.poll() is None:
            process.kill()


@functools.cache
def undisturbed():
    return essence(train("no flag"))


def resumes_exactly(flag):
    flag.unlink()
    return essence(cavvy.resume("hurt", quiet=True)) == undisturbed()


@pytest.mark.parametrize(
    ("orders", "message"),
    [
        ("raise reset 2", "reset failed: OSError: the simulator lost its licence"),
        ("raise step 3 2", r"step failed: OSError: .*faulty.py, line"),
        ("quit step 30 0", "step failed: SystemExit"),
        ("hang step 30 0", r"step hung: it gave no answer in 0.5 s \(.*faulty.py, line"),
        ("hang reset 1 1", "reset hung"),
    ],
)
def test_a_fault_in_this_process_leaves_a_run_that_resumes(orders, message, flag, monkeypatch):
    undisturbed()  # It also makes the imports, which a short limit would take for a hang.
    monkeypatch.setenv("CAVVY_HANG_SECONDS", "0.5" if "hang" in orders else "")
    flag.write_text(orders)
    with pytest.raises(cavvy.RunError, match=f"(?s){message}.*cavvy resume hurt"):
        train(flag, name="hurt")
    assert results.show("hurt").status == "failed"
    monkeypatch.delenv("CAVVY_HANG_SECONDS")
    assert resumes_exactly(flag)


def test_the_limit_is_for_one_call_of_one_environment(flag, monkeypatch):
    undisturbed()
    monkeypatch.setenv("CAVVY_HANG_SECONDS", "0.5")
    flag.write_text("slow step 1 0")  # Eight of them in a batch take 1.2 s.
    assert train(flag, steps=20, seeds=4).status == "completed"
    monkeypatch.setenv("CAVVY_HANG_SECONDS", "soon")
    with pytest.raises(cavvy.InputError, match="CAVVY_HANG_SECONDS should be a number"):
        train(flag)


def test_only_time_awake_and_inside_an_environment_counts(monkeypatch):
    monkeypatch.setenv("CAVVY_HANG_SECONDS", "10")
    status = ProcessStatus()
    watch = Watch(status)
    assert not any(watch.look() for _ in range(100))
    status.words[CALL] = 3
    for clock in ("time", "monotonic"):
        monkeypatch.setattr(time, clock, lambda: 1e12)
    assert [watch.look() for _ in range(11)] == [False] * 10 + [True]


@on_linux
def test_a_frozen_worker_is_ended_from_outside(flag, monkeypatch):
    monkeypatch.setenv("CAVVY_HANG_SECONDS", "2")
    flag.write_text("freeze step 30 0")
    before = psutil.Process().children(recursive=True)
    with pytest.raises(cavvy.RunError, match="step hung: it gave no answer in 2 s"):
        train(flag, name="hurt", workers=2)
    assert set(psutil.Process().children(recursive=True)) <= set(before)
    flag.unlink()
    assert cavvy.resume("hurt", workers=1, quiet=True).status == "completed"


@on_linux
@pytest.mark.parametrize(
    ("orders", "message"),
    [
        ("exit step 30 0", "The process exited with 0 in the environment's step."),
        ("segfault reset 1 2", "The process was killed by SIGSEGV in the environment's reset."),
    ],
)
def test_a_command_outlives_the_crash_of_its_only_process(orders, message, command, flag):
    out, err = (process := command(orders)).communicate(timeout=120)
    assert err == f"Error: The run 'hurt' failed. {message}\nContinue with: cavvy resume hurt\n"
    assert (process.returncode, json.loads(out)["status"]) == (1, "failed")
    assert resumes_exactly(flag)


@on_linux
def test_ctrl_c_gets_out_of_a_hang(command, flag):
    process = command("hang step 30 0")
    until(lambda: flag.with_suffix(".struck").exists() or process.poll() is not None)
    assert process.poll() is None, process.stderr.read()
    family = process.children()
    os.killpg(process.pid, signal.SIGINT)
    assert "Press Ctrl-C again" in process.stderr.readline() + process.stderr.readline()
    time.sleep(0.5)
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=120)[1].endswith("Continue with: cavvy resume hurt\n")
    assert process.returncode == 130 and all(map(has_ended, family))
    assert resumes_exactly(flag)


class Unlucky(Faulty):
    """While the flag exists, member 1 gets a NaN in the third episode of its first environment."""

    def misbehave(self, call):
        is_due = self.env.np_random_seed == episode_seed(TRAINING, 1, 0, 2)
        return float("nan") if call == "step" and is_due and self.flag.exists() else None


def test_a_member_that_an_environment_stopped_goes_on_when_the_run_is_resumed(flag, capsys):
    options = faulty.options(flag, steps=400)
    whole = cavvy.train("ppo", Unlucky, **options)
    flag.write_text("- - -")
    hurt = cavvy.train("ppo", Unlucky, **options)
    assert [member.status for member in hurt.members] == ["completed", "failed"]
    assert hurt.members[1].steps < 280  # So more than two checkpoints have followed.
    assert cavvy.resume(hurt, quiet=True).members == hurt.members
    flag.unlink()
    assert essence(cavvy.resume(hurt, quiet=True)) == essence(whole)
    assert "The whole run goes back there" in capsys.readouterr().err
    assert cavvy.resume(hurt).seconds == results.show(hurt.name).seconds
    assert "has already ended" in capsys.readouterr().err


def test_a_collection_goes_on_after_its_last_wave(flag, monkeypatch):
    def collect(name):
        given = {"env": Faulty, "env_args": {"flag": str(flag)}, "workers": 1, "quiet": True}
        return cavvy.collect("random", episodes=70, name=name, **given)

    def actions(name):
        return [episode.actions.tolist() for episode in cavvy.dataset(name)]

    collect("whole")
    last, reset = cavvy.dataset("whole")[-1].seed, Faulty.reset
    with monkeypatch.context() as patch, pytest.raises(cavvy.RunError, match="ZeroDivisionError"):
        patch.setattr(
            Faulty, "reset", lambda env, seed: 1 / (seed - last) and reset(env, seed=seed)
        )
        collect("hurt")
    assert actions("hurt") == actions("whole")[:64]
    cavvy.resume("hurt", quiet=True)
    assert actions("hurt") == actions("whole")
