"""Strategies decide, after each generation of PBT, who copies whom and with which settings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from numpy.random import Generator

from cavvy.contracts import settings as base
from cavvy.contracts.ranges import Range


@dataclass(frozen=True)
class Standing:
    member: int
    score: float
    """Higher is better, whatever the objective's direction. A failed member has minus infinity."""
    values: dict[str, Any]
    """Its searched settings."""


@dataclass(frozen=True)
class Move:
    """`target` takes the learner state of `source`, and these searched settings."""

    target: int
    source: int
    values: dict[str, Any]


class Strategy:
    """Users reach its settings as `strategy.KEY`."""

    Settings: ClassVar[type[base.Settings]] = base.Settings

    def __init__(self, settings: Any, ranges: Mapping[str, Range]) -> None:
        self.settings = settings
        self.ranges = ranges

    def evolve(
        self, ranking: Sequence[Standing], generator: Generator, memory: dict[str, Any]
    ) -> list[Move]:
        """The moves for one population, whose `ranking` has the best first.

        Draw only from `generator`, and keep what must last in `memory`, as JSON data. A source may
        not be a target too. A failed member that no move replaces becomes a copy of the best.
        """
        raise NotImplementedError
