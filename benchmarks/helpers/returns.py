"""The cells in which a benchmark sets the returns of several seeds against another method's."""

from collections.abc import Sequence

import numpy as np

import cavvy
from cavvy.results import Result, estimate
from cavvy.results.bootstrap import Sample, resamples_for


def played(policy: Result | str, episodes: int = 100) -> list[float]:
    """Each member's mean return on episodes that training never saw."""
    result = cavvy.evaluate(policy, episodes=episodes, quiet=True)
    return [member.score for member in result.members]


def described(returns: Sequence[float]) -> tuple[str, str]:
    """The IQM with its 95% interval, and each seed's return."""
    return str(estimate(returns)), ", ".join(f"{own:.4g}" for own in returns)


def improvement(ours: Sequence[float], theirs: Sequence[float]) -> str:
    """The probability of improvement with its 95% interval, as `cavvy compare` works it out."""
    first, second = (
        Sample([np.array(own)], False, resamples_for(len(own))) for own in (ours, theirs)
    )
    value, low, high = first.improvement(second)
    return f"{value:.2f}" if low is None else f"{value:.2f} [{low:.2f}, {high:.2f}]"
