"""The competitive swarm optimiser (Cheng and Jin, 2015), applied to settings."""

from collections.abc import Sequence
from typing import Any

from numpy.random import Generator

from cavvy.contracts import Move, Standing, Strategy


class CompetitiveSwarm(Strategy):
    """Members pair at random. The loser copies the winner, and its settings fly towards it."""

    def evolve(
        self, ranking: Sequence[Standing], generator: Generator, memory: dict[str, Any]
    ) -> list[Move]:
        places = generator.permutation(len(ranking)).tolist()
        moves = []
        for pair in zip(places[::2], places[1::2], strict=False):
            winner, loser = ranking[min(pair)], ranking[max(pair)]
            velocity, values = memory.setdefault(str(loser.member), {}), {}
            for key, own in self.ranges.items():
                here, goal = own.position(loser.values[key]), own.position(winner.values[key])
                inertia, pull = generator.random(2).tolist()
                velocity[key] = inertia * velocity.get(key, 0.0) + pull * (goal - here)
                values[key] = own.at(here + velocity[key])
            moves.append(Move(loser.member, winner.member, values))
        return moves
