"""Saved experiments, whose stages any process can run from an id and a name."""

import contextlib
from collections.abc import Collection
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from cavvy.engine.processes.workers import ALLOWANCE
from cavvy.errors import InputError, RunError, suggest
from cavvy.experiments import file_transfer
from cavvy.experiments.demands import Demand
from cavvy.experiments.fingerprints import fingerprint
from cavvy.experiments.planning import Experiment, Stage
from cavvy.inputs import spelled
from cavvy.references.objects import search_in
from cavvy.results import Result, show
from cavvy.runs import provenance
from cavvy.runs.launching import start_run
from cavvy.runs.reporter import Reporter
from cavvy.specs.catalog import quick_jobs
from cavvy.specs.jobs import EngineSpec, Spec
from cavvy.specs.paths import relocated
from cavvy.store import experiments, leases
from cavvy.store.experiments import ExperimentRecord, StageRecord
from cavvy.store.models import Run
from cavvy.store.workspace import Workspace


def workspace_folder() -> Path:
    """The folder of the current workspace, which may not exist yet."""
    return Workspace.current().home


def save_experiment(
    experiment: Experiment,
    *,
    redo: Collection[str] = (),
    series: str | None = None,
    travels: bool = False,
) -> str:
    """Store an experiment, and return its id. One that `travels` takes its local files along.

    Its stages take over the runs of earlier experiments in the same `series`, which is the
    experiment's name by default. The stages and matrices in `redo` do not.
    """
    names = [*experiment.matrices, *(stage.name for stage in experiment.stages)]
    redo = [spelled(name, names) for name in redo]
    for name in redo:
        if name not in names:
            raise InputError(f"There is no stage '{name}' to redo.{suggest(name, names)}")
    redo = {cell for name in redo for cell in experiment.matrices.get(name, [name])}
    workspace, stages = Workspace.current(), []
    for stage in experiment.stages:
        own = StageRecord(name=stage.name, job=stage.job, spec=stage.spec, redo=stage.name in redo)
        demand = Demand.of(stage)
        own.demand = asdict(demand)
        own.resources = str(demand) if demand.cpus or demand.gpus else None
        stages.append(own)
    record = ExperimentRecord(
        name=experiment.name,
        series=series or experiment.name,
        folder=str(experiment.folder),
        command=experiment.command,
        files=file_transfer.send(workspace, experiment) if travels else None,
        stages=stages,
    )
    with workspace.writing() as session:
        session.add(record)
    return record.id


def load_experiment(experiment_id: str) -> Experiment:
    record = experiments.find(Workspace.current(), experiment_id)
    stages = tuple(Stage(own.name, own.job, own.spec) for own in record.stages)
    return Experiment(record.name, Path(record.folder), stages)


def stage_results(experiment_id: str) -> dict[str, Result | None]:
    """Each stage's run, or None for a stage that has not made one."""
    record = experiments.find(Workspace.current(), experiment_id)
    return {stage.name: stage_result(stage) for stage in record.stages}


def run_stage(experiment_id: str, name: str, *, quiet: bool = False) -> Result:
    """Return a stage's finished run, resume its unfinished one, or make a new one."""
    workspace = Workspace.current()
    result = _run_stage(workspace, experiment_id, name, quiet)
    experiments.note(workspace, experiment_id, name, finished=result.status == "completed")
    return result


def _run_stage(workspace: Workspace, experiment_id: str, name: str, quiet: bool) -> Result:
    from cavvy.runs import resuming  # It brings torch, which those who only dispatch need not.

    reporter = Reporter(quiet)
    experiment = experiments.find(workspace, experiment_id)
    if experiment.files is not None:
        file_transfer.receive(workspace, experiment.files)
    search_in(Path(experiment.folder))
    claim = _claim(workspace, experiment, name)
    # An earlier attempt may still be alive, or not yet be known to be dead.
    with leases.in_turn(workspace, f"stage:{claim.run}", lambda: _say_busy(reporter, claim.run)):
        claim = _claim(workspace, experiment, name)
        job, device = claim.stage.kind, _device(claim.spec)
        if not claim.exists:
            changes = {"name": claim.run, "tags": [*claim.spec.tags, experiment.tag]}
            spec = job.parse(relocated(claim.given)) if experiment.files else claim.spec
            return start_run(job, spec.model_copy(update=changes | device), quiet)
        with leases.in_turn(workspace, show(claim.run).id, lambda: _say_busy(reporter, claim.run)):
            result = show(claim.run)
        if _take_over(workspace, experiment_id, claim, quiet):
            return result
        return resuming.resume(claim.run, quiet=quiet, **device)


def skip_stage(experiment_id: str, name: str, quiet: bool) -> bool:
    """Take over a finished run, if that is all there is to do. This loads no code of the user's."""
    workspace = Workspace.current()
    experiment = experiments.find(workspace, experiment_id)
    job = next(own.job for own in experiment.stages if own.name == name)
    if any(own.name == job and own.spec.stands_alone for own in quick_jobs()):
        with contextlib.suppress(InputError):  # Running it will report that.
            claim = _claim(workspace, experiment, name)
            return _take_over(workspace, experiment_id, claim, quiet)
    return False


def claim_stage(experiment_id: str, name: str, quiet: bool) -> tuple[str, bool]:
    """The name of a stage's run, and whether that is finished and has now been taken over."""
    workspace = Workspace.current()
    claim = _claim(workspace, experiments.find(workspace, experiment_id), name)
    return claim.run, _take_over(workspace, experiment_id, claim, quiet)


@dataclass(frozen=True)
class _Claim:
    stage: Stage
    given: dict[str, Any]
    spec: Spec
    run: str
    exists: bool


def _claim(workspace: Workspace, experiment: ExperimentRecord, name: str) -> _Claim:
    records = {own.name: own for own in experiment.stages}
    if name not in records:
        raise InputError(f"There is no stage '{name}'.{suggest(name, records)}")
    record = records[name]
    stage = Stage(name, record.job, record.spec)
    given = stage.resolved({need: _finished(records[need], stage) for need in stage.needs})
    spec = stage.kind.parse(given)
    sent = None if experiment.files is None else experiment.files[name]
    digest = fingerprint(stage.kind, spec, Path(experiment.folder), sent)
    stem = spec.name or f"{experiment.name}-{name}"

    def is_current(run: Run) -> bool:
        """A fingerprint knows neither of a resume with other code, nor of modules elsewhere."""
        is_edited = sent is None and provenance.edited(run.provenance)
        return not (is_edited or run.provenance.get("changes"))

    run, exists = experiments.claim(workspace, experiment, record.number, digest, stem, is_current)
    return _Claim(stage, given, spec, run, exists)


def _take_over(workspace: Workspace, experiment_id: str, claim: _Claim, quiet: bool) -> bool:
    if not claim.exists or (result := show(claim.run)).status != "completed":
        return False
    name, run = claim.stage.name, claim.run
    Reporter(quiet).say(f"Skipping '{name}': the run '{run}' is finished, and nothing has changed.")
    if not claim.spec.stands_alone:
        claim.stage.kind.load().reuse(claim.spec, result)
    experiments.note(workspace, experiment_id, name, finished=True)
    return True


def _device(spec: Spec) -> dict[str, Any]:
    """A stage that was given GPUs uses them, unless it names a device."""
    allowance = ALLOWANCE.get()
    is_open = isinstance(spec, EngineSpec) and "device" not in spec.model_fields_set
    return {"device": "auto"} if is_open and allowance and allowance.gpus else {}


def _say_busy(reporter: Reporter, run: str) -> None:
    reporter.say(f"Waiting for '{run}', which another process still holds.")


def stage_result(stage: StageRecord) -> Result | None:
    try:
        return show(stage.run_name) if stage.run_name else None
    except InputError:
        return None


def _finished(stage: StageRecord, reader: Stage) -> str:
    result = stage_result(stage)
    if result is None or not reader.can_follow(result):
        raise RunError(f"The stage '{stage.name}' has not finished.")
    return result.name
