"""The Python functions that open, import, merge, measure and delete datasets."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path, PurePath
from typing import Any

from cavvy.contracts import Dataset, DatasetSource, Episode
from cavvy.datasets import flat
from cavvy.datasets.finding import check_against_env, from_source, open_reference
from cavvy.datasets.fitting import guess_spaces
from cavvy.datasets.reading import OpenDataset
from cavvy.engine.meter import Meter
from cavvy.errors import InputError
from cavvy.policies.playing import chosen_metrics
from cavvy.references.parsing import Reference, bare_name
from cavvy.registry.catalog import Catalog
from cavvy.runs.reporter import Reporter
from cavvy.specs.jobs import EvaluateSpec, Spec
from cavvy.specs.spelling import respelled
from cavvy.store import datasets
from cavvy.store.datasets import DatasetRecord
from cavvy.store.parts import PartWriter
from cavvy.store.workspace import Workspace

_OPTIONS = ("env", "env_args", "wrappers", "plugins", "allow_import")


def dataset(reference: Any, **options: Any) -> Dataset:
    """Episodes by index or in turn, from `dataset:NAME`, a `collect` result, or a file.

    It takes `env`, with `env_args` and `wrappers`, to check the episodes against, and `plugins`
    and `allow_import`.
    """
    return _open(reference, _spec(options))


def import_dataset(source: Any, name: str | None = None, **options: Any) -> Dataset:
    """Store episodes under a name, whole or not at all. It takes the options of `dataset`.

    `source` is a reference, a mapping of flat arrays, or a list of episodes, each an `Episode` or
    a mapping of its fields.
    """
    spec = _spec(options)
    is_reference = isinstance(source, str | PurePath)
    if name is None and not is_reference:
        raise InputError("The dataset needs a name.", "name")
    name = _free_name(name or Path(Reference.parse(str(source)).name).stem)
    opened = _open(source, spec)
    for note in opened.notes:
        Reporter(quiet=True).warn(note)
    if not opened.marks_truncation and opened.origin is None:
        Reporter(quiet=True).warn(
            "This format does not tell a time limit from a termination. Name the environment, "
            "and episodes as long as its limit are stored as truncated."
        )
    return _store(name, str(source) if is_reference else "arrays", [opened])


def merge_datasets(references: Sequence[Any], name: str, **options: Any) -> Dataset:
    """Store the episodes of several datasets as a new one. The sources stay."""
    spec, name = _spec(options), _free_name(name)
    each = [_open(reference, spec) for reference in references]
    if not each:
        raise InputError("Name the datasets to merge.")
    known = next((own for own in each if own.origin), each[0])
    spaces = known.spaces
    if not known.origin and any(own.spaces.mismatch(spaces) for own in each):
        spaces = guess_spaces(itertools.chain(*each))  # Each guess may have seen only a part.
    for own in each:
        own.read_as(spaces, known.origin)
    return _store(name, " + ".join(own.reference for own in each), each)


def measure_dataset(
    reference: Any, metrics: Sequence[Any] = (), **options: Any
) -> dict[str, float | None]:
    """Run metric processors, by default all, over a dataset's episodes."""
    spec = _spec(options, metrics=list(metrics))
    opened, catalog = _open(reference, spec), Catalog(spec.plugins)
    keys = sorted({str(key) for info in opened[0].infos for key in info}) if len(opened) else []
    meter = Meter(catalog, chosen_metrics(catalog, spec.metrics, keys), opened.spaces)
    for episode in opened:
        meter.add(episode)
    for note in catalog.problems + meter.notes:
        Reporter(quiet=True).warn(note)
    return meter.means()


def delete_dataset(name: str) -> None:
    """Remove a stored dataset and its files. Runs that learned from it keep their own copy."""
    workspace = Workspace.current()
    datasets.delete(workspace, datasets.find(workspace, name))


def _spec(options: Mapping[str, Any], **others: Any) -> EvaluateSpec:
    for key in options.keys() - _OPTIONS:
        raise InputError(f"There is no option '{key}'. Choose from: {', '.join(_OPTIONS)}.", key)
    return respelled(EvaluateSpec.parse({"policy": "random", **options, **others}))


def _free_name(name: str) -> str:
    checked = Spec.parse({"name": bare_name(name, "dataset")}).name or ""
    datasets.require_free(Workspace.current(), checked)
    return checked


def _open(given: Any, spec: EvaluateSpec) -> OpenDataset:
    if isinstance(given, str | PurePath) or hasattr(given, "members"):
        opened = open_reference(EvaluateSpec.parse({"policy": given}).policy, spec)
    elif isinstance(given, OpenDataset):
        source = DatasetSource(given, given.spaces, given.origin, given.marks_truncation)  # type: ignore[arg-type]
        opened = OpenDataset(given.name, given.reference, source)
    elif isinstance(given, Mapping):
        opened = from_source("the arrays", flat.from_flat(given, "The arrays"))
    else:
        opened = from_source("the episodes", DatasetSource(_episodes(given)))
    check_against_env(opened, spec)
    return opened


def _episodes(given: Iterable[Any]) -> list[Episode]:
    try:
        return [own if isinstance(own, Episode) else Episode(**own) for own in given]
    except TypeError as error:
        message = f"Each episode should be an Episode, or a mapping of its fields: {error}."
        raise InputError(message) from None


def _store(name: str, source: str, each: Sequence[OpenDataset]) -> OpenDataset:
    workspace, first = Workspace.current(), each[0]
    record = DatasetRecord(
        id=datasets.new_id(),
        name=name,
        source=source,
        origin=first.origin and asdict(first.origin),
        spaces=first.spaces.to_json(),
        marks_truncation=all(o.marks_truncation or o.spaces.time_limit is not None for o in each),
    )
    folder = datasets.folder(workspace, record.id)
    try:
        writer = PartWriter(folder)
        rows = [writer.add(_numbered(episode)) for episode in itertools.chain(*each)]
        writer.flush()
        with workspace.writing() as session:
            datasets.add(session, record, rows)
    except BaseException:
        folder.remove()
        raise
    return OpenDataset.stored(workspace, record)


def _numbered(episode: Episode) -> Episode:
    """Other tools draw seeds of 64 bits, which a signed column cannot hold."""
    return episode if abs(episode.seed or 0) < 2**63 else replace(episode, seed=None)
