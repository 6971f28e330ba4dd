"""Truncation selection (Jaderberg et al., 2017)."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from numpy.random import Generator

from cavvy.contracts import Move, Range, Settings, Standing, Strategy, structural


class TruncationSettings(Settings):
    fraction: float = structural(0.2, "The share that is replaced, and copied from.", gt=0, le=0.5)
    perturbation: float = structural(0.2, "How far a setting's factor may lie from 1.", ge=0, lt=1)
    resample: float = structural(0.25, "The chance that a setting is drawn afresh.", ge=0, le=1)


def pairs(
    ranking: Sequence[Standing], fraction: float, generator: Generator
) -> Iterator[tuple[Standing, Standing]]:
    """Each of the worst members, with one of the best for it to copy."""
    count = min(max(1, round(fraction * len(ranking))), len(ranking) // 2)
    donors = [standing for standing in ranking[:count] if standing.score > -math.inf]
    for loser in ranking[-count:]:
        yield loser, donors[generator.integers(len(donors))]


class Truncation(Strategy):
    """The worst members copy one of the best, and scale or resample each of its settings."""

    Settings = TruncationSettings
    settings: TruncationSettings

    def evolve(
        self, ranking: Sequence[Standing], generator: Generator, memory: dict[str, Any]
    ) -> list[Move]:
        moves = []
        for loser, donor in pairs(ranking, self.settings.fraction, generator):
            values = {
                key: self._explore(own, donor.values[key], generator)
                for key, own in self.ranges.items()
            }
            moves.append(Move(loser.member, donor.member, values))
        return moves

    def _explore(self, own: Range, value: Any, generator: Generator) -> Any:
        if generator.random() < self.settings.resample:
            return own.sample(generator)
        return own.scale(value, 1 + self.settings.perturbation * generator.uniform(-1, 1))
