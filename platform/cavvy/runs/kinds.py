"""The kinds of job: Cavvy's own, and those that plugins add."""

import contextlib
import importlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from cavvy.engine.processes.placement import Placement
from cavvy.engine.processes.workers import Host
from cavvy.errors import InputError, suggest
from cavvy.inputs import spelled
from cavvy.registry.catalog import Catalog
from cavvy.registry.user_code import forget_edited
from cavvy.runs.reporter import Reporter
from cavvy.runs.shielding import shielded
from cavvy.specs import jobs
from cavvy.specs.compare import CompareSpec
from cavvy.specs.feedback import FitSpec, LoopSpec
from cavvy.specs.jobs import EngineSpec, LearningSpec, Spec
from cavvy.specs.spelling import respelled

if TYPE_CHECKING:
    from cavvy.results import Result


@dataclass(frozen=True)
class Job:
    """A kind of work: its spec, and the module whose `check`, `run` and `resume` do it."""

    spec: type[Spec]
    module: str
    positional: tuple[str, ...] = ()
    """The fields that the command line takes without a flag."""
    plugin: str | None = None

    def parse(self, given: Mapping[str, Any]) -> Spec:
        return self.spec.parse(given)

    def check(self, spec: Spec) -> None:
        """Raise `InputError` for what can be found wrong without changing anything.

        What depends on a `stage:` reference is left for later.
        """
        self.work.check(respelled(spec))

    def run(self, spec: Spec, quiet: bool = False) -> "Result":
        forget_edited()
        with shielded(), workers_for(spec) as start:
            if isinstance(spec, LearningSpec):
                start(spec.members)
            from cavvy.store import runs, workspace

            runs.require_free(workspace.Workspace.current(), spec.name)
            result: Result = self.work.run(respelled(spec), start, Reporter(quiet))
            return result

    @property
    def work(self) -> Any:
        module = importlib.import_module(f"cavvy.jobs.{self.module}")
        return module.PluginJob(self.plugin) if self.plugin else module


JOBS = {
    "train": Job(jobs.TrainSpec, "training.train", ("agent", "env")),
    "pbt": Job(jobs.PBTSpec, "search.pbt", ("agent", "env")),
    "tune": Job(jobs.TuneSpec, "search.tune", ("agent", "env")),
    "imitate": Job(jobs.ImitateSpec, "imitation.imitate", ("method", "env")),
    "evaluate": Job(jobs.EvaluateSpec, "evaluation", ("policy",)),
    "collect": Job(jobs.CollectSpec, "collecting", ("policy",)),
    "import": Job(jobs.ImportSpec, "importing", ("source",)),
    "compare": Job(CompareSpec, "comparing"),
    "feedback_fit": Job(FitSpec, "feedback.fit", ("datasets",)),
    "feedback_loop": Job(LoopSpec, "feedback.loop", ("agent", "env")),
}


def job_names(plugins: Sequence[str] = ()) -> list[str]:
    """Every job, without loading any."""
    return [*JOBS, *Catalog(plugins).names("job")]


def find_job(name: str, plugins: Sequence[str] = ()) -> Job:
    names = [*JOBS] if name in JOBS else job_names(plugins)
    if (name := spelled(name, names)) in JOBS:
        return JOBS[name]
    if name not in names:
        raise InputError(f"There is no job '{name}'.{suggest(name, names)}", "job")
    plugin = Catalog(plugins).load("job", name)
    return Job(plugin.Spec, "importing", plugin.positional, name)


@contextlib.contextmanager
def workers_for(spec: Spec) -> Iterator[Callable[[int], tuple[Placement, list[Host]]]]:
    """Yield a function that starts the workers for a number of members, once."""
    started: list[tuple[Placement, list[Host]]] = []
    where = (spec.workers, spec.device) if isinstance(spec, EngineSpec) else (1, "cpu")

    def start(members: int) -> tuple[Placement, list[Host]]:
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
