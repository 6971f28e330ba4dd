"""The built-in jobs as Python functions, and the specs that other jobs build on."""

from typing import TYPE_CHECKING, Any

from cavvy.engine.processes.workers import cores as cores
from cavvy.runs.launching import run_job, with_options_of
from cavvy.specs.games import LeagueSpec, TournamentSpec
from cavvy.specs.jobs import (
    CollectSpec,
    EvaluateSpec,
    ForkSpec,
    ImitateSpec,
    ImportSpec,
    LearningSpec as LearningSpec,
    OfflineSpec,
    PBTSpec,
    SearchSpec as SearchSpec,
    Spec as Spec,
    TrainSpec,
    TuneSpec,
)

if TYPE_CHECKING:
    from cavvy.results import Result


@with_options_of(TrainSpec)
def train(agent: Any, env: Any, *, quiet: bool = False, **options: Any) -> "Result":
    """Train an agent on several seeds at once. `agent` and `env` may be classes."""
    return run_job("train", agent, env, quiet=quiet, **options)


@with_options_of(OfflineSpec)
def offline(agent: Any, *, env: Any = None, quiet: bool = False, **options: Any) -> "Result":
    """Learn from the dataset `data` alone. An environment, if there is one, only scores."""
    return run_job("offline", agent, env="" if env is None else env, quiet=quiet, **options)


@with_options_of(ForkSpec)
def fork(parent: Any, *, quiet: bool = False, **options: Any) -> "Result":
    """Make a new run from a checkpoint of another, named as `NAME@STEP` or by its result."""
    return run_job("fork", parent, quiet=quiet, **options)


@with_options_of(EvaluateSpec)
def evaluate(policy: Any, *, quiet: bool = False, **options: Any) -> "Result":
    """Play a policy, named by a reference or by the result of `train`."""
    return run_job("evaluate", policy, quiet=quiet, **options)


@with_options_of(ImitateSpec)
def imitate(method: Any, env: Any = None, *, quiet: bool = False, **options: Any) -> "Result":
    """Learn from demonstrations or from an expert, on several seeds at once."""
    return run_job("imitate", method, "" if env is None else env, quiet=quiet, **options)


@with_options_of(CollectSpec)
def collect(policy: Any, *, quiet: bool = False, **options: Any) -> "Result":
    """Record a policy's episodes. `cavvy.dataset(result)` reads them."""
    return run_job("collect", policy, quiet=quiet, **options)


@with_options_of(ImportSpec)
def import_run(source: Any, *, quiet: bool = False, **options: Any) -> "Result":
    """Store another tool's logs and policies as a run."""
    return run_job("import", source, quiet=quiet, **options)


@with_options_of(PBTSpec)
def pbt(agent: Any, env: Any = None, *, quiet: bool = False, **options: Any) -> "Result":
    """Population-based training: the worst members copy the best, and vary their settings."""
    return run_job("pbt", agent, "" if env is None else env, quiet=quiet, **options)


@with_options_of(TuneSpec)
def tune(agent: Any, env: Any = None, *, quiet: bool = False, **options: Any) -> "Result":
    """Search settings with Optuna, and confirm the best on fresh seeds."""
    return run_job("tune", agent, "" if env is None else env, quiet=quiet, **options)


@with_options_of(LeagueSpec)
def league(agent: Any, env: Any, *, quiet: bool = False, **options: Any) -> "Result":
    """Train a population whose members play each other, and snapshots of the past."""
    return run_job("league", agent, env, quiet=quiet, **options)


@with_options_of(TournamentSpec)
def tournament(*policies: Any, quiet: bool = False, **options: Any) -> "Result":
    """Play policies against each other, and rate them. They may also come as one list."""
    listed = [one for own in policies for one in (own if type(own) in (list, tuple) else [own])]
    return run_job("tournament", listed, quiet=quiet, **options)
