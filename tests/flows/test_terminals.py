"""Output that cannot be written never touches a run."""

import json
import os
import shutil
import subprocess
import sys
import termios
import textwrap
from pathlib import Path

import pytest

from cavvy import results
from tests.flows.waiting import until

COMMAND = [sys.executable, "-m", "cavvy_flows"]


@pytest.fixture(autouse=True)
def chatty(project, monkeypatch):
    shutil.copy(Path(__file__).with_name("chatty.py"), project)
    monkeypatch.chdir(project)


@pytest.fixture
def closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    yield {"stdout": writer, "stderr": writer, "timeout": 300}
    os.close(writer)


def train(project, workers):
    words = ["train", "random", "chatty.py:Chatty", f"--env-arg=folder={project}", "--name=run"]
    return [*COMMAND, *words, "--steps=256", "--seeds=2", f"--workers={workers}"]


def script(text):
    return [sys.executable, "-c", textwrap.dedent(text)]


def outcome(name="run"):
    run = results.show(name)
    return run.status, run.steps, run.score.mean


def test_a_pipe_that_closes_under_workers_costs_nothing(project, workspace):
    (project / "hold").touch()
    words = [*train(project, 2), "--plugin=chatty.py"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        assert process.stdout.readline()
        process.stdout.close()
        (project / "hold").unlink()
    assert (process.returncode, outcome()) == (0, ("completed", 256, 3))
    assert (workspace / "run.completed").exists()


def test_a_terminal_that_closes_under_a_detached_job_costs_nothing(project, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    (project / "hold").touch()
    terminal, line = os.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), line)
    with subprocess.Popen(train(project, 1), start_new_session=True, **streams) as process:
        os.close(line)
        seen = b""
        while b"\x1b[?25l" not in seen:  # The progress bar hides the cursor.
            seen += os.read(terminal, 4096)
        os.close(terminal)
        (project / "hold").unlink()
    assert (process.returncode, outcome()) == (0, ("completed", 256, 3))


def test_every_job_outlives_a_closed_pipe_in_python(project, workspace, closed_pipe):
    jobs = f"""
        import cavvy, os
        env = "chatty.py:Chatty"
        own = dict(env_args={{"folder": {str(project)!r}}}, workers=1, plugins=["chatty.py"])
        ppo = dict(own, steps=16, eval_episodes=1, settings=dict(n_steps=8, batch_size=8))
        search = dict(ppo, search={{"gamma": "uniform:0.9:0.99"}})
        cavvy.resume(cavvy.train("ppo", env, name="train", seeds=1, **ppo), steps=32)
        cavvy.pbt("ppo", env, name="pbt", population=2, **search)
        cavvy.tune("ppo", env, name="tune", trials=1, seeds=1, confirm_seeds=1, **search)
        cavvy.evaluate("random", env=env, name="evaluate", episodes=8, **own)
        demos = cavvy.collect("random", env=env, name="collect", episodes=8, **own)
        cavvy.imitate("gail", env, name="imitate", demos=demos, seeds=1, **ppo)
        asking = dict(ppo, teacher="scripted", queries=2, rounds=1, seeds=1)
        cavvy.feedback.loop("ppo", env, name="feedback", **asking)
        try:
            os.write(1, b"The program has its own descriptors back.")
        except BrokenPipeError:
            os._exit(42)
    """
    assert subprocess.run(script(jobs), **closed_pipe).returncode == 42
    found = {run.name: (run.status, run.score.mean) for run in results.runs()}
    names = ["train", "pbt", "tune", "evaluate", "collect", "imitate", "feedback"]
    assert found == dict.fromkeys(names, ("completed", 3))
    assert (workspace / "train.completed").exists()


def test_an_experiment_outlives_a_closed_pipe(project, prefect_api, closed_pipe):
    stage = {"job": "train", "agent": "random", "env": "chatty.py:Chatty", "steps": 256, "seeds": 1}
    stage |= {"env_args": {"folder": str(project)}, "workers": 1}
    (project / "talk.yaml").write_text(json.dumps({"stages": {"learn": stage}}))
    assert subprocess.run([*COMMAND, "run", "talk.yaml"], **closed_pipe).returncode == 0
    assert outcome("talk-learn") == ("completed", 256, 3)


@pytest.mark.parametrize("redirection", [">/dev/full 2>&1", ">&- 2>&-", "<&- >log 2>&-"])
def test_printing_never_fails_wherever_it_goes(redirection, project):
    program = script("""
        import subprocess, sys, chatty
        from cavvy.runs.shielding import shielded
        with shielded(), open("data", "w"):
            chatty.chatter()
            subprocess.run(["echo", "from a program"], check=True)
            if sys.stdout:
                sys.stdout.reconfigure(encoding="utf-8")
    """)
    assert subprocess.run(["sh", "-c", f'"$@" {redirection}', "sh", *program]).returncode == 0
    assert (project / "data").read_text() == ""


def test_a_reader_that_has_stopped_holds_no_work_up(project):
    program = script("""
        from cavvy.runs.shielding import shielded
        with shielded():
            for _ in range(20):
                print("x" * 2**20)
            open("done", "w").close()
    """)
    with subprocess.Popen(program, stdout=subprocess.PIPE) as process:
        until((project / "done").exists, seconds=60)
        assert process.stdout.read().startswith(b"x" * 2**20 + b"\n")
    assert process.returncode == 0


@pytest.mark.parametrize("is_blocking", [True, False])
def test_a_reader_that_reads_gets_everything_in_order(is_blocking):
    program = script("""
        import os
        from cavvy.runs.shielding import shielded
        with shielded():
            for number in range(20_000):
                os.write(1 + number % 2, b"%999d\\n" % number)
    """)
    reader, writer = os.pipe()
    os.set_blocking(writer, is_blocking)
    with subprocess.Popen(program, stdout=writer, stderr=writer), os.fdopen(reader) as lines:
        os.close(writer)
        assert [int(line) for line in lines] == list(range(20_000))


def test_a_terminal_stays_a_terminal_of_its_size():
    terminal, line = os.openpty()
    termios.tcsetwinsize(line, (30, 123))
    program = script("""
        import os
        from cavvy.runs.shielding import shielded
        with shielded():
            print(os.isatty(1), os.get_terminal_size(2).columns)
    """)
    subprocess.run(program, stdout=line, stderr=line, check=True)
    assert os.read(terminal, 100) == b"True 123\r\n"
    os.close(terminal), os.close(line)


def test_a_result_that_is_lost_is_an_error_unless_nobody_reads(closed_pipe):
    with Path("/dev/full").open("w") as full:
        lost = subprocess.run([*COMMAND, "runs", "--json"], stdout=full, stderr=subprocess.PIPE)
    assert lost.returncode == 1 and b"could not be printed: No space left" in lost.stderr
    assert subprocess.run([*COMMAND, "runs"], **closed_pipe).returncode == 0
    assert subprocess.run([*COMMAND, "show", "nothing"], **closed_pipe).returncode == 2
    assert subprocess.run(["sh", "-c", '"$@" >&- 2>&-', "sh", *COMMAND, "runs"]).returncode == 0
