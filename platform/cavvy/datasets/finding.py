"""From a reference to a dataset: a stored one, or another tool's file."""

import os

from cavvy.contracts import DatasetSource, Origin
from cavvy.datasets import flat
from cavvy.datasets.reading import OpenDataset
from cavvy.engine.envs.config import EnvConfig
from cavvy.errors import InputError
from cavvy.references.parsing import Reference
from cavvy.registry.catalog import Catalog
from cavvy.specs.jobs import EvaluateSpec, Spec
from cavvy.store import datasets, runs
from cavvy.store.workspace import Workspace


def open_reference(reference: str, spec: Spec) -> OpenDataset:
    workspace, parsed = Workspace.current(), Reference.parse(reference)
    is_stored = parsed.is_stored
    found = Catalog(spec.plugins).connector(reference, spec.allow_import)
    if found and parsed.prefix and not is_stored:
        source = found[0].dataset(found[1])
    elif not is_stored and reference.lower().endswith(".npz"):
        source = flat.read_flat(parsed.name if parsed.prefix == "npz" else reference)
    elif not is_stored and os.path.exists(reference) and not datasets.lookup(workspace, reference):  # noqa: PTH110
        raise InputError(f"Say which tool made '{reference}', as in imitation:{reference}.")
    else:
        return OpenDataset.stored(workspace, runs.find_dataset(workspace, reference))
    return from_source(reference, source)


def check_against_env(opened: OpenDataset, spec: EvaluateSpec) -> None:
    """Take the episodes to be from the spec's environment, if it names one."""
    if spec.env:
        spaces = EnvConfig(spec.env, spec.env_args, spec.wrappers).spaces(Catalog(spec.plugins))
        opened.read_as(spaces, Origin(spec.env, spec.env_args, spec.wrappers))


def from_source(reference: str, source: DatasetSource) -> OpenDataset:
    if not len(source.episodes):
        raise InputError(f"There are no episodes in {reference}.")
    return OpenDataset(reference, reference, source)
