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
from cavvy.jobs.specs import EvaluateSpec, Spec, TrainSpec

if TYPE_CHECKING:
    from cavvy.jobs.checking import EnvReport
    from cavvy.jobs.listing import PluginList
    from cavvy.jobs.loading import Policy
    from cavvy.results import Result

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Job:
    """A kind of work: its spec, and the module whose `check` and `run` do it."""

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
        with contextlib.ExitStack() as stack:

            def start(members: int) -> tuple[Placement, list[Host]]:
                return stack.enter_context(_workers(members, spec.workers, spec.device))

            started = start(spec.seeds) if isinstance(spec, TrainSpec) else None
            module = importlib.import_module(self.module)
            result: Result = module.run(spec, lambda n: started or start(n), Reporter(quiet))
            return result


JOBS = {
    "train": Job(TrainSpec, "cavvy.jobs.training"),
    "evaluate": Job(EvaluateSpec, "cavvy.jobs.evaluation"),
}


@contextlib.contextmanager
def _workers(
    members: int, workers: int | None, device: str
) -> Iterator[tuple[Placement, list[Host]]]:
    placement = Placement.choose(members, workers, device)
    hosts = placement.start()
    try:
        yield placement, hosts
    finally:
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


def resume(
    run: "str | Result",
    *,
    steps: int | None = None,
    workers: int | None = None,
    device: str | None = None,
    env: Any = None,
    plugins: Sequence[Any] = (),
    quiet: bool = False,
) -> "Result":
    """Continue a run from its last checkpoint, or extend it to a total of `steps`.

    What was defined in a script or notebook must be passed again in a new process: the
    environment as `env`, and any other class or function in `plugins`.
    """
    from cavvy.jobs import resuming

    changes = {"steps": steps, "workers": workers, "device": device, "env": env}
    changes = {key: value for key, value in changes.items() if value is not None}
    name = run if isinstance(run, str) else run.id
    return resuming.run(name, changes, plugins, _workers, Reporter(quiet))


def load(reference: "str | Result", *, plugins: Sequence[Any] = (), seed: int = 0) -> "Policy":
    """A policy to call from your own code. Of a whole run, it is the best member."""
    from cavvy.jobs.loading import Policy

    return Policy(EvaluateSpec.parse({"policy": reference, "plugins": plugins, "seed": seed}))


def list_plugins(plugins: Sequence[Any] = ()) -> "PluginList":
    """Every plugin with its settings, and what failed to load."""
    from cavvy.jobs import listing

    return listing.list_plugins(Spec.parse({"plugins": plugins}).plugins)


def check_env(env: Any, **options: Any) -> "EnvReport":
    """Try an environment out. It takes `env_args`, `wrappers`, `plugins` and `seed`."""
    from cavvy.jobs import checking

    return checking.check(EvaluateSpec.parse({"policy": "random", "env": env, **options}))
