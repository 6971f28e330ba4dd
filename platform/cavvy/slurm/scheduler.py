"""Slurm's commands. submitit's own view of jobs needs accounting, which a cluster may not have."""

import contextlib
import io
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from cavvy.errors import InputError, RunError
from cavvy.experiments.slurm_options import SlurmOptions
from cavvy.outages import Outage
from cavvy.stops import STOPS

_PATIENCE_SECONDS = 60
_LOG_BYTES = 2**16
_DEAF = "trap '' HUP USR1 USR2  # A warning must not end the job during its set-up."
_HOLDING_SIGNALS = (
    f"import os, signal, sys; signal.pthread_sigmask(signal.SIG_BLOCK, {[*map(int, STOPS)]}); "
    'os.execv(sys.executable, [sys.executable, "-P", *sys.argv[1:]])'
)
"""Signals wait until the job is ready for them. On a network disk, imports may take a minute."""
_OVER = {"BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL"}
_OVER |= {"OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"}


class Entry(NamedTuple):
    """A job, as squeue shows it."""

    state: str
    reason: str
    is_preempted: bool

    @property
    def is_over(self) -> bool:
        return self.state in _OVER


def require_slurm(home: Path) -> None:
    if not find_spec("submitit"):
        raise InputError("Slurm needs an extra: pip install 'cavvy[slurm]'")
    for program in ("sbatch", "srun", "squeue", "scontrol", "scancel"):
        if not shutil.which(program):
            raise InputError(f"There is no {program} here. Run this on a cluster's login node.")
    if re.search(r"[%\\]", str(home)) or not str(home).isprintable():
        raise InputError(
            f"Slurm cannot write logs below {home}, since it gives % and \\ in a path a meaning. "
            "Set CAVVY_HOME to another folder."
        )


def sbatch(
    function: Callable[[str], None],
    arguments: Sequence[str],
    logs: Path,
    options: SlurmOptions,
) -> list[str]:
    """Submit a job for each argument, as one array if there are several. Returns their ids."""
    import submitit
    from submitit.core.utils import FailedJobError, FailedSubmissionError

    # Python takes the shell's place, so that it gets the signals. With -P, it does not import
    # from the working folder, whose files may have been edited since.
    python = shlex.join(["exec", sys.executable, "-P", "-c", _HOLDING_SIGNALS])
    executor = submitit.SlurmExecutor(logs, python=python)
    executor.update_parameters(
        time=None,
        wckey=None,
        use_srun=False,
        stderr_to_stdout=True,
        array_parallelism=options.at_once or len(arguments),
        setup=[_DEAF, *options.setup],
        additional_parameters=options.sbatch,
    )
    kept = {key: own for key, own in os.environ.items() if _is_kept(key, options)}
    try:
        # The command may itself run in a job. submitit would print a refusal as well as raise it.
        with submitit.helpers.clean_env(), contextlib.redirect_stderr(io.StringIO()):
            os.environ |= kept
            return [job.job_id for job in executor.map_array(function, arguments)]
    except (FailedJobError, FailedSubmissionError) as error:
        reason = re.sub(r"(?m)^sbatch: (error: )?|^Try \"sbatch.*", "", str(error))
        raise RunError(f"Slurm refused its job: {'; '.join(reason.strip().splitlines())}") from None
    finally:
        for left in (*logs.glob(".submission_file_*"), *logs.glob("?" * 32 + ".pkl")):
            left.unlink()


def queue(*ids: str) -> dict[str, Entry]:
    """Some jobs or else all of this user's, with those that have only just ended."""
    which = f"--jobs={','.join(ids)}" if ids else f"--user={os.getuid()}"
    fields = "--Format=JobArrayID:0|,State:0|,PreemptTime:0|,Reason:0"
    lines = _call("squeue", "--noheader", "--all", "--array", "--states=all", which, fields)
    rows = [line.split("|", 3) for line in lines.splitlines() if line.count("|") >= 3]
    return {id: Entry(state, why.strip(), when[:1].isdigit()) for id, state, when, why in rows}


def owner() -> str:
    """This user, on this cluster. Several clusters may share a disk."""
    found = re.search(r"(?m)^ClusterName\s*=\s*(.*)", _call("scontrol", "show", "config"))
    return f"{os.getuid()}@{found[1] if found else ''}"


def is_cut(entry: Entry) -> bool:
    """Whether this process's job was told to stop for its time limit or a pre-emption.

    While a job ends, squeue does not tell a `scancel` in the grace time from the pre-emption.
    Slurm's last line in the job's log does, by giving no cause.
    """
    if entry.state == "RUNNING" or entry.reason == "TimeLimit":
        return True
    causes = []
    with contextlib.suppress(OSError), Path("/proc/self/fd/2").open("rb") as log:
        log.seek(max(0, log.seek(0, os.SEEK_END) - _LOG_BYTES))
        causes = re.findall(rb"\*\*\* JOB \d+ ON \S+ CANCELLED AT \S+ (DUE TO)?", log.read())
    return entry.is_preempted and all(causes[-1:])


def requeue(id: str) -> None:
    try:
        _call("scontrol", "requeue", id)
    except Outage as error:
        if "is pending" not in str(error):  # Slurm has done it already.
            raise


def cancel(ids: Sequence[str]) -> None:
    if ids:
        _call("scancel", "--quiet", *ids)


def _is_kept(variable: str, options: SlurmOptions) -> bool:
    """How to reach Slurm, and the user's defaults, which sbatch would prefer to the stage's own."""
    option = variable.removeprefix("SBATCH_").lower()
    option = {"timelimit": "time", "mem_per_node": "mem"}.get(option, option)
    is_default = variable.startswith("SBATCH_") and option not in options.sbatch
    return is_default or variable.startswith(("SLURM_CONF", "SLURM_JWT"))


def _call(*command: str) -> str:
    """Without the variables by which users filter what these commands see."""
    variables = {k: v for k, v in os.environ.items() if not k.startswith(("SQUEUE_", "SCANCEL_"))}
    try:
        done = subprocess.run(
            command,
            env=variables | {"SLURM_TIME_FORMAT": "standard"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_PATIENCE_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Outage(f"{command[0]} did not answer: {error}") from None
    if done.returncode:
        raise Outage(f"{command[0]} failed: {' '.join((done.stderr or done.stdout).split())}")
    return done.stdout
