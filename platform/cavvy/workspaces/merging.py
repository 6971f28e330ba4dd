"""Merging another workspace into this one. It only adds, so it can be repeated."""

import contextlib
import re
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import sqlalchemy as sa

from cavvy.errors import InputError, RunError
from cavvy.inputs import user_path
from cavvy.store import datasets, formats, leases, runs
from cavvy.store.artifacts import Artifact
from cavvy.store.backends import addresses, connections, sqlite
from cavvy.store.environments import EnvironmentRecord
from cavvy.store.experiments import ExperimentRecord, StageRecord
from cavvy.store.models import Run, Snapshot
from cavvy.store.workspace import Workspace
from cavvy.workspaces.files import copy_files
from cavvy.workspaces.renaming import renamed
from cavvy.workspaces.transfer import Transfer, columns_of, comes_from


@dataclass
class Merged:
    """What a merge brought, by the names that things have here."""

    runs: list[str] = field(default_factory=list)
    updated: list[str] = field(default_factory=list)
    """Runs that were here, and have gone further there."""
    datasets: list[str] = field(default_factory=list)
    """Those that are new, or have more episodes."""
    answers: int = 0
    renamed: dict[str, str] = field(default_factory=dict)
    """The references to what came under another name, there and here."""
    left_out: dict[str, str] = field(default_factory=dict)
    """Runs, by their names there, each with the reason."""


def merge_workspace(other: str | Path, *, artifacts: str | None = None) -> Merged:
    """Bring another workspace's runs, datasets, feedback and experiments into the current one."""
    target, merged = Workspace.current(), Merged()
    source = _find(str(other), artifacts, target)
    target.require_writable()
    with _unchanged(source) as source, Transfer.between(source, target) as transfer:
        for id in (*transfer.runs, *transfer.datasets):
            if not re.fullmatch(r"[0-9a-f]{32}", id):  # It becomes part of a path.
                raise InputError(f"{other} is damaged: {id!r} is no id of a run or dataset.")
        with contextlib.ExitStack() as held:
            wanted = [own for own in transfer.runs.values() if _take(transfer, own, held, merged)]
            _bring_datasets(transfer, merged)
            for run in wanted:
                _bring_run(transfer, run, merged)
        merged.answers = transfer.bring_answers()
        _bring_the_rest(transfer)
    return merged


def _find(other: str, artifacts: str | None, target: Workspace) -> Workspace:
    if "://" in other:
        if not artifacts:
            raise InputError("With a database URL, give that workspace's --artifacts too.")
        source = replace(target, url=addresses.read_database(other, "The other workspace"))
    else:
        folder = user_path(other).resolve()
        source = Workspace.at(folder if (folder / "cavvy.db").exists() else folder / ".cavvy")
    if not source.exists:
        raise InputError(f"There is no workspace in {other}: it has no cavvy.db, and no .cavvy.")
    if source.url == target.url:
        raise InputError(f"{source} is this workspace. Name another, to merge into it.")
    if artifacts:
        return replace(source, artifacts=addresses.read_artifacts(artifacts, "The artifacts' URL"))
    return source


@contextlib.contextmanager
def _unchanged(source: Workspace) -> Iterator[Workspace]:
    """The SQLite file of an older version is read through a copy, since opening migrates it."""
    with contextlib.ExitStack() as stack:
        if connections.is_sqlite(source.url) and not connections.is_up_to_date(source.url):
            copy = Workspace.at(Path(stack.enter_context(tempfile.TemporaryDirectory())))
            sqlite.back_up(source.url.database or "", copy.home / "cavvy.db")
            source = replace(copy, artifacts=source.artifacts)
        stack.callback(source.close)
        yield source


def _take(transfer: Transfer, theirs: Run, held: contextlib.ExitStack, merged: Merged) -> bool:
    """Whether to bring a run. If so, the lease of any copy that is here is now `held`."""
    ours = runs.lookup(transfer.target, theirs.id)
    if leases.is_alive(transfer.source, theirs.holder):
        merged.left_out[theirs.name] = "it is still running there"
    elif ours and comes_from(ours, theirs):
        return False
    elif ours and not comes_from(theirs, ours):
        merged.left_out[theirs.name] = "it has been resumed both there and here"
    else:
        formats.require_known(transfer.source, theirs)
        try:
            if ours:
                held.enter_context(leases.hold(transfer.target, ours.id))
        except leases.Held:
            merged.left_out[theirs.name] = "it is running here"
    return theirs.name not in merged.left_out


def _bring_datasets(transfer: Transfer, merged: Merged) -> None:
    without = {id for id, run in transfer.runs.items() if run.name in merged.left_out}
    names = transfer.names["dataset"]
    for id, dataset in transfer.datasets.items():
        if transfer.new_episodes(id, without):
            _copy(transfer, datasets.folder(transfer.source, id), f"dataset '{dataset.name}'")
            transfer.bring_dataset(id, without)
            merged.datasets.append(name := names.here[dataset.name])
            if id not in names.ours and name != dataset.name:
                merged.renamed[f"dataset:{dataset.name}"] = f"dataset:{name}"


def _bring_run(transfer: Transfer, run: Run, merged: Merged) -> None:
    """Its files come first, so that a merge which is cut short leaves no run without them."""
    theirs, ours = (runs.folder(own, run) for own in (transfer.source, transfer.target))
    spare = [file for file in ours.files() if theirs.root != ours.root]
    has_policies = sa.select(sa.exists().where(Snapshot.run == run.number))
    if theirs.names() or transfer.session.scalar(has_policies):
        _copy(transfer, theirs, f"run '{run.name}'")
    now = runs.lookup(transfer.source, run.id)
    if now is None or now.updated_at != run.updated_at:
        raise RunError(f"The run '{run.name}' changed while it was being copied. Merge again.")
    kept = {file.path for file in theirs.files()}
    name, is_new = transfer.bring_run(run.id), run.id not in transfer.names["run"].ours
    for file in spare:
        if file.path not in kept:
            file.remove()
    (merged.runs if is_new else merged.updated).append(name)
    if is_new and name != run.name:
        merged.renamed[f"run:{run.name}"] = f"run:{name}"


def _copy(transfer: Transfer, folder: Artifact, whose: str) -> None:
    if not folder.names():
        raise InputError(
            f"The files of the {whose} are not in {transfer.source.artifacts}. If that workspace "
            "keeps its artifacts elsewhere, give the place with --artifacts."
        )
    if folder.root != transfer.target.artifacts.root:
        try:
            copy_files(folder, transfer.target.artifacts)
        except FileNotFoundError:
            raise RunError(f"The {whose} changed while it was being copied. Merge again.") from None


def _bring_the_rest(transfer: Transfer) -> None:
    """Added environments, and experiments, so that their finished stages count as that here."""
    source = transfer.session
    in_order = sa.select(ExperimentRecord).order_by(ExperimentRecord.created_at)
    with transfer.target.writing() as session:
        for env in source.scalars(sa.select(EnvironmentRecord)):
            if session.get(EnvironmentRecord, env.name) is None:
                session.add(EnvironmentRecord(**columns_of(env)))
        here = dict(session.execute(sa.select(Run.id, Run.name)).all())
        names = {run.name: here.get(id) for id, run in transfer.runs.items()}
        for theirs in source.scalars(in_order):
            ours = session.get(ExperimentRecord, theirs.id) or ExperimentRecord(
                **columns_of(theirs)
            )
            stages = {own.name: own for own in ours.stages}
            for stage in theirs.stages:
                if stage.name not in stages:
                    fields = columns_of(stage, "number", "run_name", "fingerprint")
                    stages[stage.name] = StageRecord(**fields)
                    stages[stage.name].spec = renamed(stage.spec, transfer.names)
                    ours.stages.append(stages[stage.name])
                if name := names.get(stage.run_name or ""):
                    own = stages[stage.name]
                    own.run_name, own.fingerprint, own.error = name, stage.fingerprint, stage.error
                    own.finished = own.finished or stage.finished
            session.add(ours)
