"""Which jobs there are, and their options, found without importing the code that does the work."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from cavvy.contracts.job import Job
from cavvy.errors import InputError, suggest
from cavvy.inputs import spelled
from cavvy.references.objects import load_object
from cavvy.registry.catalog import Catalog
from cavvy.specs.base import Spec


@dataclass(frozen=True)
class RegisteredJob:
    name: str
    spec: type[Spec]
    positional: tuple[str, ...]
    catalog: Catalog

    def parse(self, given: Mapping[str, Any]) -> Spec:
        return self.spec.parse(given)

    def load(self) -> Job:
        job: Job = self.catalog.load("job", self.name)()
        return job


def job_names(plugins: Sequence[str] = ()) -> list[str]:
    return Catalog(plugins).names("job")


def find_job(name: str, plugins: Sequence[str] = ()) -> RegisteredJob:
    """The user's `plugins` are loaded only if no installed package has the job."""
    catalog = Catalog()
    if spelled(name, catalog.names("job")) not in catalog.names("job"):
        catalog = Catalog(plugins)
    names = catalog.names("job")
    if (name := spelled(name, names)) not in names:
        raise InputError(f"There is no job '{name}'.{suggest(name, names)}", "job")
    if apart := catalog.entries["job", name].plugin.spec:
        spec = load_object(apart)
        return RegisteredJob(name, spec, spec.positional, catalog)
    kind = catalog.load("job", name)
    return RegisteredJob(name, kind.Spec, kind.positional or kind.Spec.positional, catalog)


def quick_jobs() -> list[RegisteredJob]:
    """The installed jobs whose options are known without importing them, as the built-in ones'."""
    entries = Catalog().entries.values()
    return [find_job(own.plugin.name) for own in entries if own.kind == "job" and own.plugin.spec]
