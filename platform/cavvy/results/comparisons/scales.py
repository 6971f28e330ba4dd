"""From returns to scores that can be compared across environments."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cavvy.errors import InputError, suggest
from cavvy.inputs import spelled, with_keys_spelled
from cavvy.results.comparisons.contenders import Entry
from cavvy.results.intervals import Array

_BELOW_THE_WORST = 0.1


@dataclass(frozen=True)
class Scale:
    """The returns that score 0 and 1 in an environment. Both are NaN if it has no return at all."""

    low: float
    high: float
    source: str
    worst: float
    """The lowest return of any member there."""

    @property
    def last_place(self) -> float:
        """The score of a member that has no return, which is below every other."""
        return 0.0 if math.isnan(self.worst) else min(0, self._of(self.worst) - _BELOW_THE_WORST)

    def scores(self, returns: Sequence[float]) -> Array:
        return np.array([self.last_place if own == -math.inf else self._of(own) for own in returns])

    def _of(self, value: float) -> float:
        return (value - self.low) / ((self.high - self.low) or 1)


def scales_of(entries: Sequence[Entry], given: Mapping[str, Any]) -> dict[str, Scale]:
    """A reference for an environment's bare name serves it under any arguments."""
    known = {name for own in entries for name in (own.env, own.env.partition(" ")[0])}
    require_known(given, known)
    given = with_keys_spelled(given, lambda env: spelled(env, known))
    stated = {env: read_reference(env, own) for env, own in given.items()}
    seen: defaultdict[str, list[float]] = defaultdict(list)
    for entry in entries:
        seen[entry.env] += filter(math.isfinite, entry.returns)
    found = {}
    for env, returns in seen.items():
        worst, best = min(returns, default=math.nan), max(returns, default=math.nan)
        ends = stated.get(env) or stated.get(env.partition(" ")[0])
        found[env] = Scale(*ends, "given", worst) if ends else Scale(worst, best, "observed", worst)
    return found


def describe(scales: Mapping[str, Scale], with_losses: Sequence[str]) -> str:
    """`with_losses` are the environments in which some member has no return."""
    ranges = "; ".join(
        f"{env} (no returns)"
        if math.isnan(own.low)
        else f"{env} {own.low:.6g} to {own.high:.6g} ({own.source})"
        for env, own in scales.items()
    )
    text = f"Scores are returns, scaled to run from 0 to 1 over: {ranges}."
    if any(own.source == "observed" for own in scales.values()):
        text += (
            " An observed range runs from the worst member here to the best, so it changes with "
            "the runs compared."
        )
    if level := [env for env, own in scales.items() if own.low == own.high]:
        text += f" No member beat another on {', '.join(level)}, so all score 0 there."
    if with_losses:
        places = ", ".join(f"{scales[env].last_place:.3g} on {env}" for env in with_losses)
        text += f" A member that could not be scored ranks last, with {places}."
    return text


def read_reference(env: str, given: Any) -> tuple[float, float]:
    """The two returns in a pair or in `LOW:HIGH`."""
    try:
        low, high = map(float, given.split(":") if isinstance(given, str) else given)
    except (TypeError, ValueError):
        low = high = math.nan
    if not (math.isfinite(high - low) and low < high):
        raise InputError(
            f"The reference of {env} should be LOW:HIGH, two numbers with the lower first, not "
            f"'{given}'.",
            f"references.{env}",
        )
    return low, high


def require_known(referenced: Iterable[str], envs: set[str]) -> None:
    for env in referenced:
        if spelled(env, envs) not in envs:
            message = f"There is a reference for '{env}', where none of these runs is scored."
            raise InputError(message + suggest(env, envs), f"references.{env}")
