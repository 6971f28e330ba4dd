"""No child outlives its parent, and neither does what the child has started."""

import signal
import subprocess
import sys

import pytest

from cavvy.children import Child
from cavvy_flows.flow_processes import flow_command

STUCK = """
import ctypes, subprocess
subprocess.Popen(["sleep", "600"])
print("started", flush=True)
ctypes.PyDLL(None).sleep(600)  # This keeps the GIL.
"""
FLOW_RUN = """
import signal, sys, time
from cavvy_flows.flow_processes import follow_worker
follow_worker(sys.argv[1])
print(signal.Signals(signal.sigwait([signal.SIGTERM])).name, flush=True)
time.sleep(600)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere it takes a thread")
def test_a_child_that_is_stuck_in_c_dies_with_a_killed_parent(tmp_path, monkeypatch):
    (tmp_path / "stuck.py").write_text(STUCK)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    script = "from cavvy.children import Child; Child('stuck').wait()"
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        assert parent.stdout.readline() == b"started\n"
        parent.kill()
        parent.communicate(timeout=60)  # Its output ends when the last of them has.


def test_leaving_the_block_asks_the_child_to_stop(tmp_path, monkeypatch):
    (tmp_path / "idle.py").write_text("import sys, time\nprint(*sys.argv[1:])\ntime.sleep(600)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("PYTHONUNBUFFERED", "1")
    with Child("idle", "a", "b", stdout=subprocess.PIPE) as child:
        assert child.stdout.readline() == b"a b\n"
    assert child.returncode == -signal.SIGTERM


def test_a_flow_run_that_starts_after_its_worker_stopped_is_told_and_ends_with_it():
    with flow_command() as (command, working):
        working.close()
        run = subprocess.Popen(
            [sys.executable, "-c", FLOW_RUN, command[-1]], stdout=subprocess.PIPE
        )
        assert run.stdout.readline() == b"SIGTERM\n"
    run.communicate(timeout=60)
    assert run.returncode == -signal.SIGKILL
