"""Bringing the jobs' rows into the workspace, and noticing how each job has ended."""

import contextlib
import os
import shutil
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import sqlalchemy as sa

from cavvy.errors import InputError, suggest
from cavvy.experiments.stage import is_final
from cavvy.outages import Outage
from cavvy.results import Result
from cavvy.slurm import databases, scheduler
from cavvy.slurm.folders import JobFolder, Report, Ticket, all_jobs, logs_folder, open_jobs
from cavvy.slurm.scheduler import Entry
from cavvy.store import leases
from cavvy.store.experiments import SHORTAGE, StageRecord
from cavvy.store.workspace import Workspace
from cavvy.workspaces.transfer import Transfer

_TURN = "task:slurm"
_LOG_LINES = 5
_UNKNOWN = Entry("", "", False)


def collect() -> None:
    """Do so unless another process is at it. Slurm is asked only twice in a lease period."""
    workspace = Workspace.current()
    with contextlib.suppress(leases.Held), leases.hold(workspace, _TURN):
        asked, queue = workspace.home / "slurm" / "asked", None
        since = time.time() - asked.stat().st_mtime if asked.exists() else None
        if open_jobs(workspace.home) and (not since or abs(since) > leases.lease_seconds() / 2):
            asked.touch()
            with contextlib.suppress(Outage):  # The files tell most of it.
                queue = scheduler.queue()
        _collect(workspace, queue)


@contextlib.contextmanager
def up_to_date(workspace: Workspace) -> Iterator[None]:
    """Collect all that there is, and keep others from collecting or submitting in the block."""
    with leases.in_turn(workspace, _TURN, lambda: None):
        _collect(workspace, scheduler.queue())
        yield
        _clear(workspace)


def cancel_jobs(experiment: str) -> list[Ticket]:
    """Cancel an experiment's jobs, and wait until they have written checkpoints and ended."""
    workspace = Workspace.current()
    if not open_jobs(workspace.home, experiment):
        hint = suggest(experiment, {own.ticket.experiment for own in open_jobs(workspace.home)})
        raise InputError(f"The experiment '{experiment}' has no Slurm jobs in {workspace}.{hint}")
    with up_to_date(workspace):
        jobs, owner = open_jobs(workspace.home, experiment), scheduler.owner()
        for other in {job.ticket.owner for job in jobs} - {owner}:
            user, _, cluster = other.partition("@")
            raise InputError(f"Its jobs are those of user {user}, on the cluster '{cluster}'.")
        _cancel(jobs)
    while any(job.is_open for job in jobs):
        with up_to_date(workspace):
            pass
        time.sleep(any(job.is_open for job in jobs))
    return [job.ticket for job in jobs]


def require_no_jobs(experiment: str) -> None:
    """Its stages cannot run anywhere else, since their runs belong to the jobs."""
    home = Workspace.current().home
    if open_jobs(home, experiment):
        collect()
    if jobs := open_jobs(home, experiment):
        raise InputError(
            f"'{experiment}' has jobs on Slurm, such as {jobs[0].ticket.id}. Follow them with "
            "--slurm, or stop them with `cavvy cancel` first."
        )


def close(workspace: Workspace, job: JobFolder, error: str | None) -> None:
    """Take in the last of a job that will write no more, and give its run back to the workspace."""
    run = _bring(workspace, job, is_over=True) if job.starts else None
    is_done = run is not None and run.status == "completed"
    fields: dict[str, Any] = {"error": None if is_done else error, "finished": is_done}
    if not leases.holds_any(workspace, job.holder):  # There is no run, so its name is free again.
        fields |= {"run_name": None, "fingerprint": None}
    _note(workspace, job, run, **fields)
    job.mark("collected", "final" if run and is_final(run) else "")
    leases.take_back(workspace, job.holder)


def pending(job: JobFolder, reason: str = "None") -> str:
    """A stage's note while its job is in the queue."""
    return f"{SHORTAGE}Slurm job {job.ticket.id} is pending{f' ({reason})' * (reason != 'None')}."


def _collect(workspace: Workspace, queue: dict[str, Entry] | None) -> None:
    """The queue was read before any file, so a job that it lacks has written all that it will."""
    owner = None
    for job in open_jobs(workspace.home):
        report, entry = job.report, queue and queue.get(job.ticket.id)
        is_gone = queue is not None and (not entry or entry.is_over)
        if is_gone and not report.ending:
            with contextlib.suppress(Outage):
                owner = owner or scheduler.owner()
            is_gone = job.ticket.owner == owner
        if report.ending or not job.ticket.id:  # Without an id, its submission was cut short.
            close(workspace, job, report.message if report.ending == "failed" else None)
        elif is_gone:
            close(workspace, job, _cause(job, report, entry or _UNKNOWN))
        elif entry and entry.state == "PENDING" and any(map(_is_in_vain, job.needed())):
            with contextlib.suppress(Outage):
                _cancel([job])
                close(workspace, job, None)
        else:
            _follow(workspace, job, entry or None)
    _clear(workspace)


def _follow(workspace: Workspace, job: JobFolder, entry: Entry | None) -> None:
    with contextlib.suppress(OSError):  # There is none yet, or it is being replaced.
        with job.progress.open("rb") as file:  # Opening makes a network disk's client ask again.
            stamp = str(os.fstat(file.fileno()).st_mtime_ns)
        if not job.has("seen") or (job.path / "seen").read_text() != stamp:
            _note(workspace, job, _bring(workspace, job, is_over=False), error=None)
            job.mark("seen", stamp)
    if entry:
        waits = pending(job, entry.reason) if entry.state == "PENDING" else None
        _note(workspace, job, None, error=waits)


def _bring(workspace: Workspace, job: JobFolder, is_over: bool) -> Result | None:
    """The job's own run, with its episodes and answers, under the name that it has here."""
    with databases.reading(job, is_over) as theirs:
        stage, run = databases.stage_in(job, theirs)
        if run is None:
            return None
        leases.assign(workspace, run.id, job.holder)
        with Transfer.between(theirs, workspace) as transfer:
            recorded = transfer.runs[run.id].layout.get("dataset")
            transfer.bring_all([run.id], transfer.datasets.keys() & {recorded})
            run = replace(run, name=transfer.names["run"].here[run.name])
    _note(workspace, job, run, run_name=run.name, fingerprint=stage.fingerprint)
    return run


def _note(workspace: Workspace, job: JobFolder, run: Result | None, **fields: Any) -> None:
    """Change the job's stage, also in the later submissions that have picked the job up."""
    ticket = job.ticket
    is_same = StageRecord.run_name.in_([ticket.run, run.name if run else ticket.run])
    own = StageRecord.name == ticket.stage, StageRecord.number >= ticket.number, is_same
    with workspace.writing() as session:
        session.execute(sa.update(StageRecord).where(*own).values(fields))


def _cause(job: JobFolder, report: Report, entry: Entry) -> str | None:
    """Why a job has left the queue with work to do. None if it was cancelled."""
    if job.has("cancelled") or entry.state == "CANCELLED" or report.is_stopped:
        return None
    log = logs_folder(job.home) / f"{job.ticket.id}_0_log.out"
    how = f"ended as {entry.state} ({entry.reason})" if entry.state else "has left the queue"
    cause = f"Its Slurm job {job.ticket.id} {how}. {report.message}".rstrip()
    if log.exists():
        last = log.read_bytes()[-2000:].decode(errors="replace").splitlines()[-_LOG_LINES:]
        return "\n".join([f"{cause} The end of {log}:", *last])
    if job.starts:
        return cause
    either = "" if entry.state else "it was cancelled, or "
    return f"{cause} It left no log, so {either}its node may be unable to write to {log.parent}."


def _is_in_vain(needed: JobFolder) -> bool:
    """Whether the job has ended with nothing that another could read."""
    return needed.has("collected") and not (needed.path / "collected").read_text()


def _cancel(jobs: list[JobFolder]) -> None:
    for job in jobs:
        job.mark("cancelled")
    scheduler.cancel([job.ticket.id for job in jobs])


def _clear(workspace: Workspace) -> None:
    """Remove the folders that nobody will read again. Logs and scripts stay."""
    needed = {own for job in open_jobs(workspace.home) for own in (job, *job.needed())}
    for job in set(all_jobs(workspace.home)) - needed:
        leases.take_back(workspace, job.holder)  # In case a kill cut its closing short.
        if job.has("ticket.json") and job.ticket.id:
            for pickled in logs_folder(job.home).glob(f"{job.ticket.id}_*.pkl"):
                pickled.unlink()
        (job.path / "ticket.json").unlink(missing_ok=True)
        shutil.rmtree(job.path, ignore_errors=True)
