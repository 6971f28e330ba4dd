"""A real Slurm of one node, with munge. Only for the namespace, with which its daemons end."""

import contextlib
import getpass
import os
import socket
import subprocess
import time

import psutil

from tests import servers
from tests.flows.waiting import until

PROGRAMS = ("munged", "slurmctld", "slurmd", "sbatch")
# The GPUs are only numbers, and the cores are more than there are. A job of `urgent` pre-empts one
# of `main`, which Slurm then requeues, or one of `scavenger`, which it cancels.
CONFIGURATION = """
ClusterName=tests
SlurmctldHost={host}(127.0.0.2)
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
KillWait=300
ReturnToService=2
GresTypes=gpu
NodeName=node NodeHostname={host} NodeAddr=127.0.0.2 CPUs=4 RealMemory=1000 Gres=gpu:2
PartitionName=main Nodes=node Default=YES MaxTime=60
PartitionName=scavenger Nodes=node PreemptMode=CANCEL
PartitionName=urgent Nodes=node PriorityTier=2 PreemptMode=OFF
"""


class Slurm:
    def __init__(self, folder):
        assert [name for _, name in socket.if_nameindex()] == ["lo"], "not in a namespace"
        self.folder, self.daemons = folder, {}
        self.variables = {"SLURM_CONF": str(folder / "slurm.conf")}
        # Slurm resolves no address on a machine that has only 127.0.0.1.
        address = ["address", "add", "127.0.0.2/8", "dev", "lo"]
        subprocess.run([servers.program("ip"), *address], check=True)
        names = {"host": socket.gethostname().partition(".")[0], "user": getpass.getuser()}
        (folder / "slurm.conf").write_text(CONFIGURATION.format(folder=folder, **names))
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")  # v2 asks for systemd.
        (folder / "gres.conf").write_text("Name=gpu File=/dev/null\nName=gpu File=/dev/zero\n")
        (key := folder / "munge.key").touch(0o600)
        key.write_bytes(os.urandom(128))
        files = [f"--{own}-file={folder}/munge.{own}" for own in ("key", "pid", "seed")]
        self._start("munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files)
        until((folder / "munge.socket").exists)
        self._start("slurmctld", "-D")
        self._start("slurmd", "-D", "-N", "node")
        until(lambda: self.call("sinfo", "-h", "-p", "main", "-o", "%t", check=False) == "idle")

    def call(self, *command, check=True):
        for name, daemon in self.daemons.items():
            assert daemon.poll() is None, (self.folder / f"{name}.log").read_text()
        done = subprocess.run(
            command, env=os.environ | self.variables, capture_output=True, text=True
        )
        assert not (check and done.returncode), done.stderr
        return done.stdout.strip()

    def show(self, job, field="State"):
        time.sleep(0.2)  # Tests ask in a loop, and the jobs need the cores.
        return self.call("squeue", "-h", "-r", "--states=all", "-j", job, "-O", f"{field}:0")

    def wait_for(self, job):
        until(lambda: self.show(job) not in ("PENDING", "RUNNING", "COMPLETING"), seconds=400)

    def hurry(self, job, restarts):
        """Wait for a job to be requeued, and spare it the two minutes before its next start."""
        until(lambda: self.show(job, "RestartCnt") == str(restarts))
        until(lambda: self.show(job) != "COMPLETING")
        # Its node would refuse a start in the very second in which the last was ended.
        self.call("scontrol", "update", f"JobId={job}", "StartTime=now+2")

    def preempt(self):
        """Take the whole node for a moment."""
        self.call("sbatch", "-p", "urgent", "-c", "4", "-o", os.devnull, "--wrap", "true")

    def kill_node(self):
        """Its jobs die with no warning, and the controller then finds it down."""
        starts = (self.folder / "slurmd.log").read_text().count("slurmd started on")
        steps = [own for own in psutil.process_iter() if _name(own) == "slurmstepd"]
        doomed = [*steps, *(own for step in steps for own in step.children(recursive=True))]
        for process in [psutil.Process(self.daemons["slurmd"].pid), *doomed]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self.daemons.pop("slurmd").wait()
        # First, or the controller's order to end the dead job would come late, and hit the new one.
        self._start("slurmd", "-D", "-N", "node")
        until(lambda: (self.folder / "slurmd.log").read_text().count("slurmd started on") > starts)
        self.call("scontrol", "update", "NodeName=node", "State=DOWN", "Reason=dead")

    def revive_node(self):
        self.call("scontrol", "update", "NodeName=node", "State=RESUME", check=False)

    def _start(self, name, *arguments):
        with (self.folder / f"{name}.log").open("a") as log:
            self.daemons[name] = subprocess.Popen(
                [servers.program(name), *arguments],
                env=os.environ | self.variables,
                stdout=log,
                stderr=log,
            )


def _name(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.name()
