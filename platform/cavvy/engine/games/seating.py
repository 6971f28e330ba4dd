"""Who sits where: a game's sides, and the seats that a member takes in turn."""

import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cavvy.engine.envs.teams.roles import matching
from cavvy.errors import InputError
from cavvy.spaces import Spaces


class Seating(NamedTuple):
    """Flags over a game's agents. Whoever is not on the `side` is the opponent's."""

    driven: NDArray[Any]
    """The agents whose moves come from outside, and whose steps are handed over."""
    side: NDArray[Any]
    """Those, and the ones that a copy of the member plays."""
    scored: NDArray[Any]

    @property
    def needs_copy(self) -> bool:
        return bool((self.side & ~self.driven).any())


def sides_of(
    seats: Sequence[str], given: Sequence[str], absent: Sequence[str] = ()
) -> list[list[str]]:
    """Each of `given` has names or patterns, joined by commas.

    By default `red_0` and `red_1` are a side against `blue_0`. If all the names are of one kind,
    each agent is its own side. Those that are `absent` from games make no side, and join the last.
    """
    if not given:
        kinds: dict[str, list[str]] = {}
        present = [seat for seat in seats if seat not in absent]
        for seat in present:
            kinds.setdefault(re.sub(r"[\W_]*\d+$", "", seat), []).append(seat)
        found = list(kinds.values()) if len(kinds) > 1 else [[seat] for seat in present]
        return [*found[:-1], *([*last, *absent] for last in found[-1:])]
    sides = [
        list(dict.fromkeys(a for own in side.split(",") for a in matching(own, seats, "sides")))
        for side in given
    ]
    for seat in seats:
        if (count := sum(seat in side for side in sides)) != 1:
            raise InputError(f"'{seat}' is on {count} sides, and should be on one.", "sides")
    if len(sides) < 2:
        raise InputError("Give two sides or more.", "sides")
    return sides


def seatings(
    spaces: Spaces, sides: Sequence[Sequence[str]] = (), every_side: bool = False
) -> list[Seating]:
    """The ways to seat a member, side after side, or with no `sides` against itself.

    A game with turns has one agent driven. A side of fixed policies counts only with `every_side`.
    """
    seats, by_side = spaces.seats, []
    learns = np.isin(seats, seats if every_side else spaces.learning_seats)
    for names in sides or [seats]:
        side = np.isin(seats, names)
        if (scored := side & learns).any():
            each = np.eye(len(seats), dtype=bool)[scored] if spaces.players else [scored]
            by_side.append([Seating(driven, side, scored) for driven in each])
    rounds = range(math.lcm(*map(len, by_side)))
    return [own[number % len(own)] for number in rounds for own in by_side]
