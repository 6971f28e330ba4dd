"""Starting a job. Its workers start first, so that they import torch while this process does."""

import contextlib
import hashlib
import inspect
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from cavvy.contracts.job import Job
from cavvy.engine.processes.placement import Placement
from cavvy.engine.processes.workers import Host
from cavvy.errors import InputError
from cavvy.registry.catalog import name_of_class
from cavvy.registry.user_code import forget_edited
from cavvy.runs.reporter import Reporter
from cavvy.runs.shielding import shielded
from cavvy.specs.base import EngineSpec, LearningSpec, Spec
from cavvy.specs.catalog import RegisteredJob, find_job
from cavvy.specs.spelling import respelled

if TYPE_CHECKING:
    from cavvy.results import Result

Workers = tuple[Placement, list[Host]]
StartWorkers = Callable[[int], Workers]


@dataclass(frozen=True)
class Launch:
    """What a job is given to start or resume a run with."""

    job: str
    """The name that it is registered under."""
    workers: StartWorkers
    """Gives the workers for a number of members. They start once, and are closed afterwards."""
    reporter: Reporter

    def import_from(self, job: Job, spec: Spec) -> "Result":
        """Call a job's `run`, and have the `import` job score and store what that returns."""
        importer: Any = find_job("import").load()
        result: Result = importer.store_work(job, spec, self)
        return result


def run_job(job: str | type[Job], *arguments: Any, quiet: bool = False, **options: Any) -> "Result":
    """Run any job, given by its name or as a class. It takes what the job's command takes."""
    plugins = Spec.parse({"plugins": options.get("plugins", [])}).plugins
    if not isinstance(job, str):
        plugins = options["plugins"] = Spec.parse({"plugins": [*plugins, job]}).plugins
    found = find_job(job if isinstance(job, str) else name_of_class(job), plugins)
    if len(arguments) > len(found.positional):
        names = " and ".join(found.positional) or "nothing"
        raise InputError(f"{found.name} takes {names} without a name. Name the other options.")
    given = dict(zip(found.positional, arguments, strict=False)) | options
    return start_run(found, found.parse(given), quiet)


def start_run(job: RegisteredJob, spec: Spec, quiet: bool = False) -> "Result":
    forget_edited()
    with shielded(), workers_for(spec) as workers:
        if isinstance(spec, LearningSpec):
            workers(spec.members)
        from cavvy.store import runs, workspace  # SQLAlchemy is slow to import.

        runs.require_free(workspace.Workspace.current(), spec.name)
        launch = Launch(job.name, workers, Reporter(quiet))
        token = runs.ASKED.set(option_digests(job, spec))
        try:
            result: Result = job.load().start(respelled(spec), launch)
        finally:
            runs.ASKED.reset(token)
        return result


def option_digests(job: RegisteredJob, spec: Spec) -> dict[str, str]:
    """Of the job, and of each option that is not at its default."""
    options = respelled(spec).model_dump(mode="json", exclude_defaults=True) | {"job": job.name}
    texts = {key: json.dumps(value, sort_keys=True) for key, value in options.items()}
    return {key: hashlib.sha256(text.encode()).hexdigest()[:12] for key, text in texts.items()}


@contextlib.contextmanager
def workers_for(spec: Spec) -> Iterator[StartWorkers]:
    started: list[Workers] = []
    where = (spec.workers, spec.device) if isinstance(spec, EngineSpec) else (1, "cpu")

    def start(members: int) -> Workers:
        if not started:
            placement = Placement.choose(members, *where)
            started.append((placement, placement.start()))
        return started[0]

    try:
        yield start
    finally:
        for _, hosts in started:
            for host in hosts:
                host.close()


Function = TypeVar("Function", bound=Callable[..., Any])


def with_options_of(spec: type[Spec]) -> Callable[[Function], Function]:
    """Show a spec's fields in a function's signature and help."""

    def document(function: Function) -> Function:
        signature = inspect.signature(function)
        own = [p for p in signature.parameters.values() if p.kind != p.VAR_KEYWORD]
        options = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=field.default)
            for name, field in spec.model_fields.items()
            if name not in signature.parameters
        ]
        function.__signature__ = signature.replace(parameters=own + options)  # type: ignore[attr-defined]
        lines = [f"{name}: {field.description}" for name, field in spec.model_fields.items()]
        function.__doc__ = "\n".join([inspect.getdoc(function) or "", "", *lines])
        return function

    return document
