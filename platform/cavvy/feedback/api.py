"""The two jobs as Python functions."""

from typing import TYPE_CHECKING, Any

from cavvy.jobs.api import with_options_of
from cavvy.runs.kinds import JOBS
from cavvy.specs.feedback import FitSpec, LoopSpec

if TYPE_CHECKING:
    from cavvy.results import Result


@with_options_of(FitSpec)
def fit(datasets: Any, *, quiet: bool = False, **options: Any) -> "Result":
    """Fit a reward model to the feedback on some datasets. Train on it with `reward_from`."""
    return JOBS["feedback_fit"].run(FitSpec.parse({"datasets": datasets, **options}), quiet)


@with_options_of(LoopSpec)
def loop(agent: Any, env: Any, *, quiet: bool = False, **options: Any) -> "Result":
    """Train on a reward learned from comparisons. With people, the result may be `waiting`."""
    spec = LoopSpec.parse({"agent": agent, "env": env, **options})
    return JOBS["feedback_loop"].run(spec, quiet)
