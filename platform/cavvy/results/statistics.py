"""One number for many members, and how sure it is."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from cavvy.results.bootstrap import Sample


@dataclass(frozen=True)
class Estimate:
    """The interquartile mean with its 95% interval, and the plain mean.

    Each is None where it is not known: a member with no score ranks last, so it leaves no mean, and
    no IQM if it is among the middle half.
    """

    iqm: float | None = None
    mean: float | None = None
    low: float | None = None
    high: float | None = None
    members: int = 0
    """All that count, the failed among them."""
    failed: int = 0

    def __str__(self) -> str:
        interval = "" if self.low is None else f" [{number(self.low)}, {number(self.high)}]"
        return with_failures(number(self.iqm) + interval, self.failed, self.members)


def number(value: float | None) -> str:
    """A score as tables show it."""
    if value is None:
        return "-"
    return f"{value:,.1f}" if abs(value) >= 10 else f"{value:.3g}"


def with_failures(text: str, failed: int, members: int) -> str:
    return f"{text} ({failed} of {members} failed)" if failed else text


def estimate(scores: Sequence[float | None], *, failed: int | None = None) -> Estimate:
    """Summarise independent scores. One that is None or not finite ranks below all others.

    `failed` is how many of the members failed: by default, those with no score.
    """
    ranked = [-math.inf if own is None or not math.isfinite(own) else own for own in scores]
    if not ranked:
        return Estimate()
    lost = ranked.count(-math.inf)
    iqm, low, high = Sample([ranked]).iqm()
    mean = None if lost else math.fsum(ranked) / len(ranked)
    return Estimate(iqm, mean, low, high, len(ranked), lost if failed is None else failed)
