"""The jobs as Python functions. Each starts its workers before it imports torch."""

import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from cavvy.engine.processes.workers import cores as cores
from cavvy.errors import InputError
from cavvy.runs.kinds import JOBS, workers_for
from cavvy.runs.reporter import Reporter
from cavvy.runs.shielding import shielded
from cavvy.specs.jobs import (
    CollectSpec,
    EvaluateSpec,
    ImitateSpec,
    ImportSpec,
    PBTSpec,
    Spec as Spec,
    TrainSpec,
    TuneSpec,
)

if TYPE_CHECKING:
    from cavvy.jobs.checking import EnvReport
    from cavvy.policies.loading import Policy
    from cavvy.registry.listing import PluginList
    from cavvy.results import Result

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


@with_options_of(TrainSpec)
def train(agent: Any, env: Any, *, quiet: bool = False, **options: Any) -> "Result":
    """Train an agent on several seeds at once. `agent` and `env` may be classes."""
    return JOBS["train"].run(TrainSpec.parse({"agent": agent, "env": env, **options}), quiet)


@with_options_of(EvaluateSpec)
def evaluate(policy: Any, *, quiet: bool = False, **options: Any) -> "Result":
    """Play a policy, named by a reference or by the result of `train`."""
    return JOBS["evaluate"].run(EvaluateSpec.parse({"policy": policy, **options}), quiet)


@with_options_of(ImitateSpec)
def imitate(method: Any, env: Any, *, quiet: bool = False, **options: Any) -> "Result":
    """Learn from demonstrations or from an expert, on several seeds at once."""
    return JOBS["imitate"].run(ImitateSpec.parse({"method": method, "env": env, **options}), quiet)


@with_options_of(CollectSpec)
def collect(policy: Any, *, quiet: bool = False, **options: Any) -> "Result":
    """Record a policy's episodes. `cavvy.dataset(result)` reads them."""
    return JOBS["collect"].run(CollectSpec.parse({"policy": policy, **options}), quiet)


@with_options_of(ImportSpec)
def import_run(source: Any, *, quiet: bool = False, **options: Any) -> "Result":
    """Store another tool's logs and policies as a run."""
    return JOBS["import"].run(ImportSpec.parse({"source": source, **options}), quiet)


@with_options_of(PBTSpec)
def pbt(agent: Any, env: Any, *, quiet: bool = False, **options: Any) -> "Result":
    """Population-based training: the worst members copy the best, and vary their settings."""
    return JOBS["pbt"].run(PBTSpec.parse({"agent": agent, "env": env, **options}), quiet)


@with_options_of(TuneSpec)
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
    allow_changes: bool = False,
    quiet: bool = False,
) -> "Result":
    """Continue a run from its last checkpoint, or extend it to a total of `steps` or `trials`.

    What was defined in a script or notebook must be passed again in a new process: the
    environment as `env`, and any other class or function in `plugins`. If one of the run's local
    files has changed, and is not the one in which it failed, it takes `allow_changes` to go on.
    """
    from cavvy.results import show
    from cavvy.runs import code_changes, resuming
    from cavvy.store import runs, workspace
    from cavvy.store.files import formats

    budgets = {"steps": steps, "trials": trials, "timeout": timeout}
    given: dict[str, Any] = {**budgets, "workers": workers, "device": device, "env": env}
    changes = {key: value for key, value in given.items() if value is not None}
    name, reporter = run if isinstance(run, str) else run.id, Reporter(quiet)
    here = workspace.Workspace.current()
    stored = runs.find(here, name)
    here.require_writable()
    formats.require_known(here, stored)
    with shielded(), runs.RunWriter.reopen(here, name) as writer:
        job = JOBS.get(writer.run.job)
        take_up = getattr(job and job.work, "resume", None)
        if resuming.is_done(writer.run, changes) or (not take_up and writer.run.status == "failed"):
            reporter.say(f"'{writer.run.name}' has already ended.")
            return show(writer.run.id)
        if job is None or take_up is None:
            raise InputError(f"A run of {writer.run.job} cannot be resumed. Make it again.")
        spec = resuming.changed_spec(job.spec, writer.run, changes, plugins)
        with (
            code_changes.accounted_for(writer, spec, allow_changes, reporter),
            workers_for(spec) as start,
        ):
            result: Result = take_up(spec, writer, start, reporter)
            return result


def load(
    reference: "str | Path | Result",
    *,
    env: Any = None,
    plugins: Sequence[Any] = (),
    allow_import: Sequence[str] = (),
    seed: int = 0,
) -> "Policy":
    """A policy to call from your own code. Of a whole run, it is the best member.

    A policy that was never trained, such as `random`, needs an `env` for its spaces.
    """
    from cavvy.policies.loading import Policy

    given = {"policy": reference, "env": env, "plugins": plugins, "seed": seed}
    return Policy(EvaluateSpec.parse(given | {"allow_import": allow_import}))


def list_plugins(plugins: Sequence[Any] = ()) -> "PluginList":
    """Every plugin with its settings, and what failed to load."""
    from cavvy.registry import listing

    return listing.list_plugins(Spec.parse({"plugins": plugins}).plugins)


def check_env(env: Any, **options: Any) -> "EnvReport":
    """Try an environment out. It takes `env_args`, `wrappers`, `settings`, `plugins` and `seed`."""
    from cavvy.jobs import checking
    from cavvy.specs.spelling import respelled

    spec = EvaluateSpec.parse({"policy": "random", "env": env, **options})
    return checking.check(respelled(spec))
