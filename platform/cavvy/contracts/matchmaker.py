"""Matchmakers decide whom the members of a league train against."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from cavvy.contracts import settings as base


@dataclass(frozen=True)
class Candidate:
    """A frozen snapshot, as one member sees it."""

    member: int
    generation: int
    """0 is before training. The highest is the members as they are now."""
    rating: float
    score: float
    """The share of the points that the member can expect against it. A draw is half a point."""


class Matchmaker:
    """Users reach its settings as `matchmaker.KEY`."""

    Settings: ClassVar[type[base.Settings]] = base.Settings

    def __init__(self, settings: Any) -> None:
        self.settings = settings

    def weights(self, member: int, pool: Sequence[Candidate]) -> Sequence[float]:
        """How often `member` should meet each snapshot, on any scale. The oldest come first.

        Cavvy makes the draws. It must depend on nothing but its arguments and settings.
        """
        raise NotImplementedError
