"""From merits to scores that can be compared across environments. A higher score is better."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cavvy.errors import InputError, suggest
from cavvy.inputs import spelled, with_keys_spelled
from cavvy.results.comparisons.contenders import Entry
from cavvy.results.display import metric_label
from cavvy.results.intervals import Array
from cavvy.results.record import Measure

_BELOW_THE_WORST = 0.1


@dataclass(frozen=True)
class Scale:
    """The merits that score 0 and 1 in an environment. Both are NaN if it has no value at all."""

    low: float
    high: float
    source: str
    worst: float
    """The lowest merit of any member there."""

    @property
    def last_place(self) -> float:
        """The score of a member that has no value, which is below every other."""
        return 0.0 if math.isnan(self.worst) else min(0, self._of(self.worst) - _BELOW_THE_WORST)

    def scores(self, merits: Sequence[float]) -> Array:
        return np.array([self.last_place if own == -math.inf else self._of(own) for own in merits])

    def _of(self, value: float) -> float:
        return (value - self.low) / ((self.high - self.low) or 1)


def scales_of(
    entries: Sequence[Entry], given: Mapping[str, Any], measure: Measure
) -> dict[str, Scale]:
    """A reference for an environment's bare name serves it under any arguments."""
    known = {name for own in entries for name in (own.env, own.env.partition(" ")[0])}
    require_known(given, known)
    given = with_keys_spelled(given, lambda env: spelled(env, known))
    stated = {
        env: sorted(measure.sign * end for end in read_reference(env, own))
        for env, own in given.items()
    }
    seen: defaultdict[str, list[float]] = defaultdict(list)
    for entry in entries:
        seen[entry.env] += filter(math.isfinite, entry.merits)
    found = {}
    for env, merits in seen.items():
        worst, best = min(merits, default=math.nan), max(merits, default=math.nan)
        ends = stated.get(env) or stated.get(env.partition(" ")[0])
        low, high = ends or (worst, best)
        found[env] = Scale(low, high, "given" if ends else "observed", worst)
    return found


def plural(measure: Measure) -> str:
    return "returns" if measure.name == "return" else f"values of {metric_label(measure.name)}"


def describe(scales: Mapping[str, Scale], with_losses: Sequence[str], measure: Measure) -> str:
    """`with_losses` are the environments in which some member has no value."""
    sign = measure.sign
    ranges = "; ".join(
        f"{env} (no {'returns' if measure.name == 'return' else 'values'})"
        if math.isnan(own.low)
        else f"{env} {sign * own.low:z.6g} to {sign * own.high:z.6g} ({own.source})"
        for env, own in scales.items()
    )
    text = f"Scores are {plural(measure)}, scaled to run from 0 to 1 over: {ranges}."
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
    """The two values in a pair or in `LOW:HIGH`."""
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
