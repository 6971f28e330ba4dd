"""The two jobs as Python functions."""

from typing import TYPE_CHECKING, Any

from cavvy.runs.launching import run_job, with_options_of
from cavvy.specs.feedback import FitSpec, LoopSpec

if TYPE_CHECKING:
    from cavvy.results import Result


@with_options_of(FitSpec)
def fit(datasets: Any, *, quiet: bool = False, **options: Any) -> "Result":
    """Fit a reward model to the feedback on some datasets. Train on it with `reward_from`."""
    return run_job("feedback_fit", datasets, quiet=quiet, **options)


@with_options_of(LoopSpec)
def loop(agent: Any, env: Any, *, quiet: bool = False, **options: Any) -> "Result":
    """Train on a reward learned from comparisons. With people, the result may be `waiting`."""
    return run_job("feedback_loop", agent, env, quiet=quiet, **options)
