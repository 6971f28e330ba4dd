"""A SQLite workspace that two machines can reach.

A machine is a process with a host name and a boot id of its own. The network disk is a ramfs,
which is not among the kinds that Cavvy knows to be local.
"""

import os
import re
import secrets
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

WRITER = """
import sys
from cavvy.store import leases
from cavvy.store.workspace import Workspace
with leases.hold(Workspace.current(), sys.argv[1]):
    print("open", flush=True)
    sys.stdin.read()
"""


class Site:
    """A mount namespace with one disk, for as long as its keeper lives."""

    def __init__(self, folder, kind):
        (disk := folder / "disk").mkdir()
        self._folder, self._started = folder, []
        words = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
        self._keeper = self._start([*words, f'mount -t {kind} none "$0" && echo && cat', disk])
        if not self._keeper.stdout.readline():
            pytest.skip("needs a mount namespace")
        self._variables = os.environ | {"CAVVY_HOME": str(disk / "my work")}
        self.home = Path(f"/proc/{self._keeper.pid}/root{disk}/my work")

    def on(self, machine, *command):
        """`machine` is a host name, and after a slash what tells its boot from others."""
        if not (boot := self._folder / machine.replace("/", " ")).exists():
            boot.write_text(secrets.token_hex(16))
        script = 'mount --bind "$0" /proc/sys/kernel/random/boot_id && hostname $1 && shift'
        words = ["nsenter", f"--target={self._keeper.pid}", "--user", "--preserve-credentials"]
        words += ["--mount", "unshare", "--mount", "--uts", "sh", "-c", f'{script} && exec "$@"']
        return self._start([*words, boot, machine.partition("/")[0], *command], self._variables)

    def writer(self, machine):
        process = self.on(machine, sys.executable, "-c", WRITER, secrets.token_hex(4))
        assert process.stdout.readline() == "open\n", process.stderr.read()
        return process

    def cavvy(self, machine, *words):
        process = self.on(machine, sys.executable, "-m", "cavvy_flows", *words)
        return process.communicate()[1], process.returncode

    def contents(self):
        files = [file for file in self.home.rglob("*") if file.is_file()]
        return {file: file.read_bytes() for file in files}

    def close(self):
        for process in self._started:
            with process:
                process.kill()

    def _start(self, words, variables=None):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self._started.append(subprocess.Popen(words, env=variables, text=True, **pipes))
        return self._started[-1]


@pytest.fixture
def site(request, tmp_path):
    if not shutil.which("unshare"):
        pytest.skip("needs the program unshare")
    yield (own := Site(tmp_path, getattr(request, "param", "ramfs")))
    own.close()


def test_a_second_machine_is_refused_until_the_first_has_ended(site):
    first, second = site.writer("node1"), site.writer("node1")
    first.communicate()
    message, status = site.cavvy("node2", "runs")
    assert status == 2 and "in use by the machine 'node1'" in message and "PostgreSQL" in message
    second.communicate()
    assert site.cavvy("node2", "runs") == ("", 0)
    assert not list(site.home.glob("locks/cavvy.db/*"))


def test_a_machine_that_was_killed_keeps_the_workspace_until_somebody_says_otherwise(site):
    (killed := site.writer("node1")).kill()
    killed.wait()
    before = site.contents()
    message, status = site.cavvy("node1/twin", "train", "random", "CartPole-v1", "--workers=1")
    assert status == 2 and "another machine named 'node1'" in message
    assert site.contents() == before
    assert site.on("node2", "sh", "-c", re.search("rm .*", message)[0]).wait() == 0

    (killed := site.writer("node2")).kill()
    killed.wait()
    assert site.cavvy("node2", "runs") == ("", 0)  # It knows that its own process is dead.
    assert site.cavvy("node1", "runs") == ("", 0)


def test_a_requeued_slurm_job_takes_the_workspace_from_its_dead_node(site):
    def start(machine, job, restarts):
        variables = [f"SLURM_JOB_ID={job}", f"SLURM_RESTART_COUNT={restarts}"]
        process = site.on(machine, "env", *variables, sys.executable, "-c", WRITER, machine)
        return process, process.stdout.readline() == "open\n"

    start("node1", 7, 0)[0].kill()
    assert not start("node2", 8, 1)[1]
    process, is_open = start("node2", 7, 1)
    process.communicate()
    assert is_open and not list(site.home.glob("locks/cavvy.db/*"))


@pytest.mark.parametrize("site", ["tmpfs"], indirect=True)
def test_containers_and_restarts_share_a_local_disk(site):
    site.writer("container1")
    assert site.cavvy("container2", "runs") == ("", 0)
    assert len(list(site.home.glob("locks/cavvy.db/container1@*"))) >= 1
