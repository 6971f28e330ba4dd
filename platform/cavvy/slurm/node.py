"""One start of a job on its node: run the stage, publish its rows, and requeue it if it is cut."""

import contextlib
import os
import shutil
import signal
import socket
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import astuple
from pathlib import Path

import sqlalchemy as sa

from cavvy.errors import CavvyError, describe
from cavvy.experiments.deaths import Deaths
from cavvy.experiments.demands import Grant, Machine
from cavvy.experiments.dispatch import Cluster, Submission
from cavvy.experiments.stage import is_final
from cavvy.experiments.stage_processes import StageOutcome
from cavvy.outages import Outage
from cavvy.runs.reporter import Reporter
from cavvy.slurm import databases, scheduler
from cavvy.slurm.folders import DATABASE, JobFolder, Report
from cavvy.stops import STOPS
from cavvy.store import leases, runs
from cavvy.store.backends import sqlite
from cavvy.store.models import Run
from cavvy.store.workspace import Workspace
from cavvy.workspaces.transfer import Transfer, comes_from

_SHARE_FOR_PUBLISHING = 0.02


def run(folder: str) -> None:
    """What submitit calls. Its own handlers would requeue at once, with no checkpoint."""
    signals: list[int] = []
    for number in STOPS:
        signal.signal(number, lambda number, _: signals.append(number))
    signal.signal(signal.SIGCONT, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOPS)
    job = JobFolder(Path(folder))
    if job.is_open and not (job.has("cancelled") or job.report.ending):
        _Start(job, signals).run()
    raise SystemExit(int(job.report.ending == "failed"))  # Or submitit would log a success.


class _Start:
    def __init__(self, job: JobFolder, signals: list[int]) -> None:
        import submitit

        self._job, self._signals, self._id = job, signals, submitit.JobEnvironment().job_id
        self._number, self._deaths = job.starts + 1, Deaths(*job.report.deaths)
        self._submission, self._reporter = Submission(job.ticket.experiment_id), Reporter(False)
        self._report = Report(deaths=job.report.deaths)
        self._is_settled = False
        """Whether it is known what becomes of the job after this start."""

    def run(self) -> None:
        ticket, report = self._job.ticket, self._report
        self._reporter.say(f"Start {self._number} of '{ticket.stage}', on {socket.gethostname()}.")
        self._job.write(report)
        try:
            self._open_database()
            outcome = self._work() if self._take_in_needs() else None
        except Exception as error:
            message = str(error) if isinstance(error, CavvyError) else describe(error)
            outcome = StageOutcome("failed", message)
        Workspace.current().close()  # Others may now copy the file.
        if self._is_superseded:
            return
        if outcome and outcome.status == "interrupted":
            self._settle()
        elif outcome:
            report.ending, report.message = outcome.status, outcome.message
        else:
            report.ending, report.message = "blocked", "A stage that it needs has not finished."
        self._reporter.say(f"The stage is {report.ending or 'interrupted'}. {report.message}")
        self._job.write(report)

    def _open_database(self) -> None:
        """A copy of the last start's, whose node may still hold that file, or be thought to."""
        job, database = self._job, self._job.database(self._number)
        url = sa.URL.create("sqlite", database=str(database))
        os.environ["CAVVY_DATABASE_URL"] = url.render_as_string()
        os.environ |= {"CAVVY_HOME": str(job.home), "CAVVY_ARTIFACTS": job.ticket.artifacts}
        (partial := job.path / f"{self._number}.partial").mkdir(exist_ok=True)
        databases.copy_last(job, partial / DATABASE)
        with (partial / DATABASE).open("rb") as file:
            os.fsync(file.fileno())
        partial.rename(database.parent)
        for start in range(1, self._number - 1):
            shutil.rmtree(job.database(start).parent, ignore_errors=True)
        leases.take_back(Workspace.current())

    def _take_in_needs(self) -> bool:
        """Bring the runs of the jobs that this one has waited for. Have they all finished?"""
        for job in self._job.needed():
            with databases.reading(job, is_over=True) as theirs:
                _, run = databases.stage_in(job, theirs)
                if not (run and is_final(run)):
                    return False
                with Transfer.between(theirs, Workspace.current()) as transfer:
                    newer = [id for id, own in transfer.runs.items() if _is_newer(own)]
                    transfer.bring_all({run.id, *newer}, transfer.datasets)
                    name = transfer.names["run"].here[run.name]
            self._submission.note(job.ticket.stage, run_name=name)
        return True

    def _work(self) -> StageOutcome:
        """Each start but the first counts as a death, and so does each of the stage's process."""
        deaths, cause = self._deaths, "Its job was started again and again."
        has_died = self._number > 1
        while True:
            if has_died:
                deaths.add(self._submission.progress(self._job.ticket.stage))
                self._report.deaths = list(astuple(deaths))
                self._job.write(self._report)
            if deaths.are_too_many:
                return StageOutcome("failed", f"{cause}\n{deaths.verdict}")
            if (outcome := self._attempt(deaths.pause * has_died)).status != "outage":
                return outcome
            has_died, cause = True, outcome.message.partition("\n")[0]
            self._reporter.warn(f"The stage will be tried again from its checkpoint. {cause}")

    def _attempt(self, pause: int) -> StageOutcome:
        stage, interval = self._job.ticket.stage, Cluster().poll_seconds
        demand, processes = self._submission.demands()[stage], self._submission.processes(False)
        grant = Grant(demand.planned, Machine().gpus[: demand.gpus] if demand.gpus else ())

        def attempt() -> StageOutcome:
            if processes.stopping.wait(pause * interval):
                return StageOutcome("interrupted")
            return processes.run(stage, demand, grant)

        due, is_urgent = time.monotonic() + interval, False
        with ThreadPoolExecutor(1) as thread, contextlib.closing(processes):
            running = thread.submit(attempt)
            while not wait([running], timeout=0.1).done:
                if self._signals:
                    processes.stopping.set()
                if signal.SIGTERM in self._signals and not is_urgent:
                    is_urgent = True  # SIGKILL may come before the checkpoint is written.
                    self._settle(unless_running=True)
                if (started := time.monotonic()) > due:
                    if self._is_superseded:
                        return StageOutcome("interrupted")
                    self._publish()
                    took = time.monotonic() - started
                    due = started + max(interval, took / _SHARE_FOR_PUBLISHING)
        self._publish()
        is_moot = self._signals and running.result().status == "outage"
        return StageOutcome("interrupted") if is_moot else running.result()

    @property
    def _is_superseded(self) -> bool:
        """Whether Slurm has taken this node for dead, and the job has gone on or ended."""
        return self._job.starts > self._number or not self._job.is_open

    def _publish(self) -> None:
        partial = self._job.path / f"progress.{self._number}.partial"
        try:
            partial.unlink(missing_ok=True)
            sqlite.back_up(str(self._job.database(self._number)), partial)
            partial.replace(self._job.progress)
        except (OSError, sqlite3.Error) as error:
            self._reporter.warn(f"Could not publish its progress: {describe(error)}")

    def _settle(self, unless_running: bool = False) -> None:
        """Requeue the job, unless it was cancelled. `scontrol requeue` would undo a `scancel`."""
        if self._is_settled or self._is_superseded:
            return
        try:
            own = scheduler.queue(self._id)[self._id]
            if own.state == "RUNNING" and unless_running:
                return
            self._is_settled = True
            self._report.is_stopped = self._job.has("cancelled") or not scheduler.is_cut(own)
            if not self._report.is_stopped:
                scheduler.requeue(self._id)
        except (Outage, KeyError) as error:
            self._report.message = f"It could not requeue itself: {error}"
        self._job.write(self._report)


def _is_newer(run: Run) -> bool:
    """Than its copy here, which is from when the job was submitted."""
    ours = runs.lookup(Workspace.current(), run.id)
    return ours is None or not comes_from(ours, run)
