"""A job's databases: making its first, and reading its latest through a private copy."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from sqlalchemy.orm import selectinload

from cavvy.errors import InputError, RunError
from cavvy.references.objects import strings_in
from cavvy.references.parsing import Reference
from cavvy.results import Result
from cavvy.results.queries import as_result
from cavvy.results.selection import is_glob, select
from cavvy.slurm.folders import DATABASE, JobFolder
from cavvy.specs.paths import LABELS
from cavvy.store import runs
from cavvy.store.artifacts import Artifact
from cavvy.store.backends import sqlite
from cavvy.store.experiments import ExperimentRecord, StageRecord
from cavvy.store.workspace import Workspace
from cavvy.workspaces.transfer import Transfer, columns_of


@contextlib.contextmanager
def scratch() -> Iterator[Workspace]:
    """A workspace on this machine's own disk, which has no database yet."""
    with tempfile.TemporaryDirectory(prefix="cavvy-") as folder:
        own = Workspace.at(Path(folder))
        try:
            yield own
        finally:
            own.close()


def make_first(
    job: JobFolder, workspace: Workspace, empty: Path, needs: list[str], options: dict[str, Any]
) -> None:
    """From an `empty` database: add the stage, and all in the workspace that its options name."""
    ticket = job.ticket
    wanted = ExperimentRecord.stages.and_(StageRecord.name.in_([ticket.stage, *needs]))
    with workspace.reading() as session:
        whole = session.get_one(
            ExperimentRecord, ticket.experiment_id, options=[selectinload(wanted)]
        )
    record = ExperimentRecord(**columns_of(whole))
    record.files = {ticket.stage: (whole.files or {})[ticket.stage]}
    record.stages = [StageRecord(**columns_of(own)) for own in whole.stages]
    with scratch() as own:
        shutil.copyfile(empty, own.home / DATABASE)
        with own.writing() as session:
            session.add(record)
        with Transfer.between(workspace, replace(own, artifacts=workspace.artifacts)) as transfer:
            texts = [ticket.run, *_texts(options), *_matches(options)]
            transfer.bring_all(*_named(transfer, texts))
        job.database(0).parent.mkdir()
        sqlite.back_up(str(own.home / DATABASE), job.database(0))


def copy_last(job: JobFolder, copy: Path) -> None:
    """Of a job that is not running now. After a node's death, the newest may be damaged."""
    earlier = [job.database(start) for start in range(job.starts, -1, -1)]
    for file in (earlier[0], job.progress, *earlier[1:]):
        if sqlite.copy_abandoned(file, copy):
            return
    raise RunError(f"No database in {job.path} is sound.")


@contextlib.contextmanager
def reading(job: JobFolder, is_over: bool) -> Iterator[Workspace]:
    """The job's rows as they were left, or else as it has last published them."""
    with scratch() as own:
        if is_over:
            copy_last(job, own.home / DATABASE)
        else:
            shutil.copyfile(job.progress, own.home / DATABASE)
        yield replace(own, artifacts=Artifact(job.ticket.artifacts))


def stage_in(job: JobFolder, database: Workspace) -> tuple[StageRecord, Result | None]:
    """The job's stage and its run, as one of its databases has them."""
    with database.reading() as session:
        stage = session.get_one(StageRecord, job.ticket.number)
    run = runs.lookup(database, stage.run_name) if stage.run_name else None
    return stage, as_result(database, run, history=False) if run else None


def _texts(options: dict[str, Any]) -> list[str]:
    return strings_in([value for key, value in options.items() if key not in LABELS])


def _matches(options: dict[str, Any]) -> Iterator[str]:
    """The runs that a comparison's globs and tags match so far."""
    tags = strings_in(options.get("tagged"))
    for glob in list(filter(is_glob, strings_in(options.get("runs")))) or ["*"] * bool(tags):
        with contextlib.suppress(InputError):  # An earlier stage may make what they match.
            yield from (run.id for run in select([glob], tags))


def _named(transfer: Transfer, texts: list[str]) -> tuple[set[str], set[str]]:
    """The ids of the runs and datasets that some text names, and of those that the runs name."""
    known_runs = {key: own for own in transfer.runs.values() for key in (own.id, own.name)}
    known_data = {key: own for own in transfer.datasets.values() for key in (own.id, own.name)}
    found_runs, found_data = set[str](), set[str]()
    while texts:
        name = Reference.parse(texts.pop(), "run").name
        if dataset := known_data.get(name):
            found_data.add(dataset.id)
        if (run := known_runs.get(name)) and run.id not in found_runs:
            found_runs.add(run.id)
            others = [run.layout.get("dataset"), run.provenance.get("source_run")]
            texts += [*_texts(run.spec), *strings_in(others)]
    return found_runs, found_data
