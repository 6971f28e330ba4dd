"""The jobs as Python functions. Each starts its workers before it imports torch."""

import contextlib
import importlib
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from cavvy.engine.placement import Placement
from cavvy.engine.workers import Host
from cavvy.jobs.reporter import Reporter
from cavvy.jobs.specs import EvaluateSpec, LearningSpec, PBTSpec, Spec, TrainSpec, TuneSpec

if TYPE_CHECKING:
    from cavvy.jobs.checking import EnvReport
    from cavvy.jobs.listing import PluginList
    from cavvy.jobs.loading import Policy
    from cavvy.results import Result

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Job:
    """A kind of work: its spec, and the module whose `check`, `run` and `resume` do it."""

    spec: type[Spec]
    module: str

    def parse(self, given: Mapping[str, Any]) -> Spec:
        return self.spec.parse(given)

    def check(self, spec: Spec) -> None:
        """Raise `InputError` for what can be found wrong without changing anything.

        What depends on a `stage:` reference is left for later.
        """
        importlib.import_module(self.module).check(spec)

    def run(self, spec: Spec, quiet: bool = False) -> "Result":
        with _workers(spec) as start:
            if isinstance(spec, LearningSpec):
                start(spec.members)
            from cavvy.store import runs, workspace

            runs.require_free(workspace.Workspace.current(), spec.name)
            result: Result = importlib.import_module(self.module).run(spec, start, Reporter(quiet))
            return result


JOBS = {
    "train": Job(TrainSpec, "cavvy.jobs.training"),
    "evaluate": Job(EvaluateSpec, "cavvy.jobs.evaluation"),
    "pbt": Job(PBTSpec, "cavvy.jobs.evolution"),
    "tune": Job(TuneSpec, "cavvy.jobs.tuning"),
}


@contextlib.contextmanager
def _workers(spec: Spec) -> Iterator[Callable[[int], tuple[Placement, list[Host]]]]:
    """Yield a function that starts the workers for a number of members, once."""
    started: list[tuple[Placement, list[Host]]] = []

    def start(members: int) -> tuple[Placement, list[Host]]:
        if not started:
            placement = Placement.choose(members, spec.workers, spec.device)
            started.append((placement, placement.start()))
        return started[0]

    try:
        yield start
    finally:
        for _, hosts in started:
            for host in hosts:
                host.close()


def _with_options_of(spec: type[Spec]) -> Callable[[Function], Function]:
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


@_with_options_of(TrainSpec)
def train(agent: Any, env: Any, *, quiet: bool = False, **options: Any) -> "Result":
    """Train an agent on several seeds at once. `agent` and `env` may be classes."""
    return JOBS["train"].run(TrainSpec.parse({"agent": agent, "env": env, **options}), quiet)


@_with_options_of(EvaluateSpec)
def evaluate(policy: Any, *, quiet: bool = False, **options: Any) -> "Result":
    """Play a policy, named by a reference or by the result of `train`."""
    return JOBS["evaluate"].run(EvaluateSpec.parse({"policy": policy, **options}), quiet)


@_with_options_of(PBTSpec)
def pbt(agent: Any, env: Any, *, quiet: bool = False, **options: Any) -> "Result":
    """Population-based training: the worst members copy the best, and vary their settings."""
    return JOBS["pbt"].run(PBTSpec.parse({"agent": agent, "env": env, **options}), quiet)


@_with_options_of(TuneSpec)
def tune(agent: Any, env: Any, *, quiet: bool = False, **options: Any) -> "Result":
    """Search settings with Optuna, and confirm the best on fresh seeds."""
    return JOBS["tune"].run(TuneSpec.parse({"agent": agent, "env": env, **options}), quiet)


def resume(
    run: "str | Result",
    *,
    steps: int | None = None,
    trials: int | None = None,
    timeout: float | None = None,
    workers: int | None = None,
    device: str | None = None,
    env: Any = None,
    plugins: Sequence[Any] = (),
    quiet: bool = False,
) -> "Result":
    """Continue a run from its last checkpoint, or extend it to a total of `steps` or `trials`.

    What was defined in a script or notebook must be passed again in a new process: the
    environment as `env`, and any other class or function in `plugins`.
    """
    from cavvy.jobs import resuming
    from cavvy.results import show
    from cavvy.store import runs, workspace

    budgets = {"steps": steps, "trials": trials, "timeout": timeout}
    given: dict[str, Any] = {**budgets, "workers": workers, "device": device, "env": env}
    changes = {key: value for key, value in given.items() if value is not None}
    name, reporter = run if isinstance(run, str) else run.id, Reporter(quiet)
    with runs.RunWriter.reopen(workspace.Workspace.current(), name) as writer:
        if resuming.is_done(writer.run, changes) or writer.run.job == "evaluate":
            reporter.say(f"'{writer.run.name}' has already ended.")
            return show(writer.run.id)
        job = JOBS[writer.run.job]
        spec = resuming.changed_spec(job.spec, writer.run, changes, plugins, reporter)
        with _workers(spec) as start:
            result: Result = importlib.import_module(job.module).resume(
                spec, writer, start, reporter
            )
            return result


def load(
    reference: "str | Result", *, env: Any = None, plugins: Sequence[Any] = (), seed: int = 0
) -> "Policy":
    """A policy to call from your own code. Of a whole run, it is the best member.

    A policy that was never trained, such as `random`, needs an `env` for its spaces.
    """
    from cavvy.jobs.loading import Policy

    given = {"policy": reference, "env": env, "plugins": plugins, "seed": seed}
    return Policy(EvaluateSpec.parse(given))


def list_plugins(plugins: Sequence[Any] = ()) -> "PluginList":
    """Every plugin with its settings, and what failed to load."""
    from cavvy.jobs import listing

    return listing.list_plugins(Spec.parse({"plugins": plugins}).plugins)


def check_env(env: Any, **options: Any) -> "EnvReport":
    """Try an environment out. It takes `env_args`, `wrappers`, `plugins` and `seed`."""
    from cavvy.jobs import checking

    return checking.check(EvaluateSpec.parse({"policy": "random", "env": env, **options}))
