"""Deleting runs, with all that is theirs alone."""

import contextlib
import functools
import os
import shlex
import shutil
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

import sqlalchemy as sa

from cavvy.errors import InputError, Interrupted
from cavvy.registry.hooks import folder_name
from cavvy.results import Result
from cavvy.runs.signals import deferred_signals
from cavvy.specs.sources import named_datasets, named_runs
from cavvy.store import datasets, formats, runs
from cavvy.store.artifacts import explained
from cavvy.store.datasets import DatasetRecord, EpisodeRecord
from cavvy.store.experiments import StageRecord
from cavvy.store.feedback import FeedbackRecord, TargetRecord
from cavvy.store.models import Run
from cavvy.store.runs import RunWriter
from cavvy.store.workspace import Workspace

_MOST_NAMED = 10


@dataclass(frozen=True)
class Deleted:
    runs: list[str] = field(default_factory=list)
    datasets: list[str] = field(default_factory=list)
    kept_datasets: list[str] = field(default_factory=list)
    """Those that the runs recorded, and that have feedback or episodes from elsewhere."""


def delete(*runs: str | Result) -> Deleted:
    """Remove runs with their metrics and files, and the datasets that they recorded.

    Nothing is removed if one of them is still running, or if a run that stays depends on one.
    """
    if not runs:
        raise InputError("Name the runs to delete.")
    return _delete(Workspace.current(), [run if isinstance(run, str) else run.id for run in runs])


def _delete(workspace: Workspace, names: list[str]) -> Deleted:
    found = {run.number: run for run in (runs.find(workspace, name) for name in names)}
    workspace.require_writable()
    for run in found.values():
        formats.require_known(workspace, run)
    deleted = Deleted()
    with contextlib.ExitStack() as stack:
        # The newest goes first, so that a kill leaves no run without those that it came from.
        writers = [
            stack.enter_context(RunWriter.reopen(workspace, found[number].id))
            for number in sorted(found, reverse=True)
        ]
        _require_unneeded(workspace, found.keys())
        for writer in writers:
            with deferred_signals() as signals:
                _remove(writer, deleted)
            if signals:
                raise Interrupted("Interrupted.", signals[0])
    return deleted


def _require_unneeded(workspace: Workspace, numbers: Collection[int]) -> None:
    with workspace.reading() as session:
        later = sa.select(Run).where(Run.number >= min(numbers))
        stored = {run.number: run for run in session.scalars(later.order_by(Run.number))}
    sources, doomed = _sources(workspace, stored.values()), set(numbers)
    for number in stored:  # A run's sources are older than it is.
        if sources[number] & doomed:
            doomed.add(number)
    if doomed == set(numbers):
        return
    staying = sorted(doomed.difference(numbers))
    needed = min(source for own in staying for source in sources[own] if source in numbers)
    direct = [f"'{stored[own].name}'" for own in staying if needed in sources[own]]
    if len(direct) > _MOST_NAMED:
        direct[_MOST_NAMED:] = [f"and {len(direct) - _MOST_NAMED} more"]
    names = [stored[number].name for number in sorted(doomed)]
    dashes = ["--"] if any(name.startswith("-") for name in names) else []
    raise InputError(
        f"Other runs depend on '{stored[needed].name}': {', '.join(direct)}. Nothing was deleted.\n"
        f"To delete them all: {shlex.join(['cavvy', 'delete', *dashes, *names])}"
    )


def _sources(workspace: Workspace, stored: Collection[Run]) -> dict[int, set[int]]:
    """For each run, the earlier ones whose policies, settings, scores or episodes it took."""
    makers = {own: run.number for run in stored if (own := _own_dataset(run))}

    @functools.cache
    def of_run(name: str) -> int | None:
        with contextlib.suppress(InputError):
            return runs.find(workspace, name).number
        return None

    @functools.cache
    def of_dataset(reference: str) -> int | None:
        found = datasets.lookup(workspace, reference)
        return makers.get(found.id) if found else None

    sources: dict[int, set[int]] = defaultdict(set)
    for run in stored:
        compared = [row["run"] for row in run.outcome.get("comparison", {}).get("members", ())]
        named = [of_run(name) for name in (*named_runs(run.spec), *compared)]
        named += [of_dataset(str(found)) for _, found in named_datasets(run.spec)]
        sources[run.number] = {own for own in named if own is not None and own < run.number}
    return sources


def _own_dataset(run: Run) -> str | None:
    return None if run.spec.get("append") else run.layout.get("dataset")


def _remove(writer: RunWriter, deleted: Deleted) -> None:
    """The run's row goes last, so that deleting it again finishes what a kill cut short."""
    workspace, run = writer.workspace, writer.run
    if "confirm_seeds" in run.spec:
        _remove_study(workspace, run.name)
    if dataset_id := _own_dataset(run):
        dataset = datasets.lookup(workspace, dataset_id)
        if dataset is None:  # A run that was cut short may have left parts that no row names.
            datasets.folder(workspace, dataset_id).remove()
        elif _release(workspace, run, dataset):
            datasets.delete(workspace, dataset)
            deleted.datasets.insert(0, dataset.name)
        else:
            deleted.kept_datasets.insert(0, dataset.name)
    with writer.transaction() as session:  # Its stage runs anew, and the name is free again.
        stages = sa.update(StageRecord).where(StageRecord.run_name == run.name)
        session.execute(stages.values(run_name=None, fingerprint=None))
    for tracked in workspace.home.glob(f"*/{folder_name(run.id, run.name)}"):
        with explained(tracked):
            (os.unlink if tracked.is_symlink() else shutil.rmtree)(tracked)
    writer.folder.remove()
    writer.discard()
    deleted.runs.insert(0, run.name)


def _remove_study(workspace: Workspace, name: str) -> None:
    from cavvy.store import studies

    with studies.storage(workspace) as storage, contextlib.suppress(KeyError):
        storage.delete_study(storage.get_study_id_from_name(name))


def _release(workspace: Workspace, run: Run, dataset: DatasetRecord) -> bool:
    """Whether the dataset can go with its run. A loop's scripted answers then go too."""
    foreign = sa.select(EpisodeRecord.index).where(
        EpisodeRecord.dataset == dataset.id, EpisodeRecord.run.is_distinct_from(run.id)
    )
    about = FeedbackRecord.targets.any(TargetRecord.dataset == dataset.id)
    lasting = about & ~FeedbackRecord.scripted if "teacher" in run.spec else about
    answers = sa.select(FeedbackRecord.number).where(lasting)
    with workspace.writing() as session:
        if session.scalar(sa.select(foreign.exists() | answers.exists())):
            return False
        session.connection().execute(sa.delete(FeedbackRecord).where(about))
    return True
