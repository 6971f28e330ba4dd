"""Submitting all of an experiment's stages at once. Slurm holds each until those it needs end."""

import hashlib
import json
import secrets
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

from cavvy.errors import CavvyError, InputError, Interrupted
from cavvy.experiments.demands import Demand
from cavvy.experiments.planning import Experiment
from cavvy.experiments.saved import claim_stage, save_experiment
from cavvy.experiments.slurm_options import SlurmOptions
from cavvy.experiments.stage import Stage
from cavvy.runs.reporter import Reporter
from cavvy.runs.signals import deferred_signals
from cavvy.slurm import collecting, databases, node, scheduler
from cavvy.slurm.folders import DATABASE, JobFolder, Ticket, jobs_folder, logs_folder, open_jobs
from cavvy.specs.jobs import EngineSpec
from cavvy.store import experiments, leases, runs
from cavvy.store.artifacts import explained
from cavvy.store.workspace import Workspace

_ABOUT_GPUS = {"gpus", "gpus_per_node", "gpus_per_socket", "gpus_per_task"}


def submit(
    experiment: Experiment, redo: Collection[str], reporter: Reporter
) -> tuple[str, dict[str, JobFolder]]:
    """Save an experiment, and give a job to each stage that has work to do and has none yet.

    Returns the experiment's id, and the stages' jobs.
    """
    workspace = Workspace.current()
    scheduler.require_slurm(workspace.home)
    workspace.require_writable()
    owner = scheduler.owner()
    experiment = replace(experiment, stages=tuple(map(_with_cpus, experiment.stages)))
    with collecting.up_to_date(workspace), databases.scratch() as empty, explained(workspace.home):
        empty.open()
        empty.close()
        saved = save_experiment(experiment, redo=redo, travels=True)
        submitter = _Submitter(workspace, saved, owner, empty.home / DATABASE, reporter)
        for (_, name, _), stages in sorted(_arrays(experiment).items()):
            submitter.submit(name, stages)
        others = [own for own in submitter.earlier if own not in submitter.jobs.values()]
    if others:
        reporter.warn(
            "These jobs run stages as they were before a change, and go on unless you scancel "
            f"them: {' '.join(own.ticket.id for own in others)}"
        )
    return saved, submitter.jobs


class _Submitter:
    def __init__(
        self, workspace: Workspace, saved: str, owner: str, empty: Path, reporter: Reporter
    ) -> None:
        self._workspace, self._owner, self._empty = workspace, owner, empty
        self._reporter, self._saved = reporter, experiments.find(workspace, saved)
        self._records = {own.name: own for own in self._saved.stages}
        self._runs: dict[str, str] = {}
        """Of the stages that are finished or have a job."""
        self.earlier = open_jobs(workspace.home, self._saved.name)
        self.jobs: dict[str, JobFolder] = {}

    def submit(self, name: str, stages: list[Stage]) -> None:
        """Stages that ask the same of Slurm, and whose needs have had their turn."""
        for stage in stages:
            try:
                if stage.needs.keys() <= self._runs.keys():
                    self._place(stage)
            except InputError as error:
                self._fail(stage.name, str(error))
        placed = [self.jobs[own.name] for own in stages if own.name in self.jobs]
        if not (new := [job for job in placed if not job.ticket.id]):
            return
        with deferred_signals() as signals:  # No job may be left without its id.
            try:
                self._sbatch(new, f"{self._saved.name}-{name}", _options(stages[0]))
            except CavvyError as error:
                for job in new:
                    collecting.close(self._workspace, job, None)
                    self._fail(job.ticket.stage, str(error))
        if signals:
            raise Interrupted("Interrupted. Run the file again to submit the rest.", signals[0])

    def _sbatch(self, jobs: list[JobFolder], name: str, options: SlurmOptions) -> None:
        sbatch = {"job_name": name} | options.sbatch
        if waits := sorted({own.ticket.id for job in jobs for own in job.needed()}):
            theirs = [str(sbatch["dependency"])] if "dependency" in sbatch else []
            sbatch["dependency"] = ",".join([":".join(["afterany", *waits]), *theirs])
        paths, logs = [str(job.path) for job in jobs], logs_folder(self._workspace.home)
        ids = scheduler.sbatch(node.run, paths, logs, replace(options, sbatch=sbatch))
        for job, id in zip(jobs, ids, strict=True):
            job.ticket.id = id
            job.write(job.ticket)
        for job in jobs:
            self._note(job.ticket.stage, error=collecting.pending(job))
            self._reporter.say(f"Submitted '{job.ticket.stage}' as job {job.ticket.id}.")

    def _place(self, stage: Stage) -> None:
        """Take over the stage's job or its finished run, or else make the folder of a new job."""
        saved, record = self._saved, self._records[stage.name]
        given = stage.resolved({need: self._runs[need] for need in stage.needs})
        digest = _digest([stage.name, stage.job, given, (saved.files or {})[stage.name]])
        waits = [self.jobs[need] for need in stage.needs if need in self.jobs]
        if not record.redo and {*waits} <= {*self.earlier}:
            for job in reversed(self.earlier):
                if job.ticket.digest == digest:
                    return self._pick_up(stage, job)
        if waits:
            stem = stage.kind.parse(given).name or f"{saved.name}-{stage.name}"
            run, is_finished = experiments.reserve(self._workspace, record.number, stem), False
        else:
            run, is_finished = claim_stage(saved.id, stage.name, self._reporter.quiet)
        self._runs[stage.name] = run
        for job in self.earlier:
            if job.ticket.run == run:
                return self._pick_up(stage, job)
        if is_finished:
            return None
        ticket = Ticket(
            experiment_id=saved.id,
            experiment=saved.name,
            stage=stage.name,
            number=record.number,
            run=run,
            digest=digest,
            needs=[own.path.name for own in waits],
            artifacts=self._workspace.artifacts.root,
            owner=self._owner,
            options=_digest(vars(_options(stage))),
        )
        return self._make_folder(stage, ticket, given)

    def _make_folder(self, stage: Stage, ticket: Ticket, given: dict[str, Any]) -> None:
        workspace = self._workspace
        job = JobFolder(jobs_folder(workspace.home) / f"{ticket.number}-{secrets.token_hex(4)}")
        job.path.mkdir(parents=True)
        try:
            if stored := runs.lookup(workspace, ticket.run):
                leases.assign(workspace, stored.id, job.holder)
        except leases.Held:
            raise InputError(f"Its run '{ticket.run}' is still running elsewhere.") from None
        job.write(ticket)
        databases.make_first(job, workspace, self._empty, list(stage.needs), given)
        self.jobs[stage.name] = job

    def _pick_up(self, stage: Stage, job: JobFolder) -> None:
        ticket = job.ticket
        self._runs[stage.name], self.jobs[stage.name] = ticket.run, job
        self._note(stage.name, run_name=ticket.run)
        self._reporter.say(f"'{stage.name}' is job {ticket.id} already.")
        if ticket.options != _digest(vars(_options(stage))):
            self._reporter.warn(
                f"Job {ticket.id} keeps the resources and Slurm options that it was submitted "
                "with. For the new ones, cancel it and run the file again."
            )

    def _fail(self, stage: str, message: str) -> None:
        self._runs.pop(stage, None)
        self.jobs.pop(stage, None)
        self._note(stage, error=message)
        self._reporter.warn(f"Stage '{stage}' cannot start. {message}")

    def _note(self, stage: str, **fields: Any) -> None:
        experiments.note(self._workspace, self._saved.id, stage, **fields)


def _with_cpus(stage: Stage) -> Stage:
    """The login node's cores say nothing of a job's, so a stage gets one for each worker or GPU."""
    spec, asked = stage.kind.parse(stage.spec), SlurmOptions.read(stage.slurm).sbatch
    workers = spec.workers if isinstance(spec, EngineSpec) else None
    cpus = int(asked.get("cpus_per_task") or workers or Demand.of(stage).gpus or 1)
    return replace(stage, resources={"cpus": cpus} | stage.resources)


def _options(stage: Stage) -> SlurmOptions:
    """The stage's own, on top of those that its resources call for."""
    given, demand = SlurmOptions.read(stage.slurm), Demand.of(stage)
    sbatch = dict(given.sbatch)
    if "cpus_per_gpu" not in sbatch:
        sbatch.setdefault("cpus_per_task", str(demand.cpus))
    if "no_requeue" not in sbatch:
        sbatch["requeue"] = True
    gres = str(sbatch.get("gres", ""))
    if demand.gpus and "gpu" not in gres and not _ABOUT_GPUS & sbatch.keys():
        sbatch["gres"] = f"gpu:{demand.gpus},{gres}".rstrip(",")
    return replace(given, sbatch=sbatch)


def _arrays(experiment: Experiment) -> dict[tuple[int, str, str], list[Stage]]:
    """A matrix's cells that ask the same of Slurm, under keys that sort after their needs'."""
    matrices = {cell: name for name, cells in experiment.matrices.items() for cell in cells}
    depths: dict[str, int] = {}
    found = defaultdict(list)
    for stage in experiment.stages:
        depths[stage.name] = depth = max((depths[need] + 1 for need in stage.needs), default=0)
        name = matrices.get(stage.name, stage.name)
        found[depth, name, _digest(vars(_options(stage)))].append(stage)
    return found


def _digest(data: object) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()
