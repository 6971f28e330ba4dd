"""Saved experiments, whose stages any process can run from an id and a name."""

from collections.abc import Collection
from pathlib import Path

from cavvy.errors import InputError, RunError, suggest
from cavvy.jobs.api import resume
from cavvy.jobs.compare_spec import CompareSpec
from cavvy.jobs.fingerprints import fingerprint
from cavvy.jobs.reporter import Reporter
from cavvy.jobs.stages import Experiment, Stage
from cavvy.registry.objects import search_in
from cavvy.results import Result, show
from cavvy.store import experiments
from cavvy.store.experiments import ExperimentRecord, StageRecord
from cavvy.store.workspace import Workspace


def workspace_folder() -> Path:
    """The folder of the current workspace, which may not exist yet."""
    return Workspace.current().home


def save_experiment(
    experiment: Experiment, *, redo: Collection[str] = (), series: str | None = None
) -> str:
    """Store an experiment, and return its id.

    Its stages take over the runs of earlier experiments in the same `series`, which is the
    experiment's name by default. The stages and matrices in `redo` do not.
    """
    names = [*experiment.matrices, *(stage.name for stage in experiment.stages)]
    for name in redo:
        if name not in names:
            raise InputError(f"There is no stage '{name}' to redo.{suggest(name, names)}")
    redo = {cell for name in redo for cell in experiment.matrices.get(name, [name])}
    record = ExperimentRecord(
        name=experiment.name,
        series=series or experiment.name,
        folder=str(experiment.folder),
        stages=[
            StageRecord(name=stage.name, job=stage.job, spec=stage.spec, redo=stage.name in redo)
            for stage in experiment.stages
        ],
    )
    with Workspace.current().writing() as session:
        session.add(record)
    return record.id


def load_experiment(experiment_id: str) -> Experiment:
    record = experiments.find(Workspace.current(), experiment_id)
    stages = tuple(Stage(own.name, own.job, own.spec) for own in record.stages)
    return Experiment(record.name, Path(record.folder), stages)


def stage_results(experiment_id: str) -> dict[str, Result | None]:
    """Each stage's run, or None for a stage that has not made one."""
    record = experiments.find(Workspace.current(), experiment_id)
    return {stage.name: _result(stage) for stage in record.stages}


def run_stage(experiment_id: str, name: str, *, quiet: bool = False) -> Result:
    """Return a stage's finished run, resume its unfinished one, or make a new one."""
    workspace, reporter = Workspace.current(), Reporter(quiet)
    experiment = experiments.find(workspace, experiment_id)
    records = {own.name: own for own in experiment.stages}
    if name not in records:
        raise InputError(f"There is no stage '{name}'.{suggest(name, records)}")
    record, folder = records[name], Path(experiment.folder)
    stage = Stage(name, record.job, record.spec)
    search_in(folder)
    job = stage.kind
    spec = job.parse(stage.resolved({need: _finished(records[need]) for need in stage.needs}))
    digest = fingerprint(stage.job, spec, folder)
    stem = spec.name or f"{experiment.name}-{name}"
    run, exists = experiments.claim(workspace, experiment, record.number, digest, stem)
    if not exists:
        tags = [*spec.tags, experiment.tag]
        return job.run(spec.model_copy(update={"name": run, "tags": tags}), quiet=quiet)
    if (result := show(run)).status != "completed":
        return resume(run, quiet=quiet)
    reporter.say(f"Skipping '{name}': the run '{run}' is finished, and nothing has changed.")
    if isinstance(spec, CompareSpec):
        job.work.write_again(spec, result)
    return result


def _result(stage: StageRecord) -> Result | None:
    try:
        return show(stage.run_name) if stage.run_name else None
    except InputError:
        return None


def _finished(stage: StageRecord) -> str:
    result = _result(stage)
    if result is None or result.status != "completed":
        raise RunError(f"The stage '{stage.name}' has not finished.")
    return result.name
