"""Who beat whom in a league or a tournament, and the ratings that follow."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cavvy.results import bradley_terry
from cavvy.results.queries import of_job
from cavvy.results.result import Result

if TYPE_CHECKING:
    import pandas as pd

Player = tuple[int, int]
"""In a league: a member, and the step of its snapshot."""
RANDOM: Player = (-1, 0)
RESULTS = ("wins", "draws", "losses")


class Match(NamedTuple):
    """Some games in a league, as the `player` saw them."""

    player: Player
    against: Player
    wins: int
    draws: int
    losses: int

    @classmethod
    def from_json(cls, stored: Sequence[Any]) -> "Match":
        return cls(tuple(stored[0]), tuple(stored[1]), *stored[2:])

    def to_json(self) -> list[Any]:
        return [list(self.player), list(self.against), *self[2:]]


def rate(matches: Sequence[Match]) -> dict[Player, float]:
    """Of everyone who played in one league. `random` has 0."""
    players = sorted({RANDOM, *(own for match in matches for own in match[:2])})
    numbers = {player: number for number, player in enumerate(players)}
    pairs = np.array([[numbers[own.player], numbers[own.against]] for own in matches], int)
    results = np.array([own[2:] for own in matches]).reshape(-1, 3)
    ratings = bradley_terry.fit(len(players), pairs.reshape(-1, 2), results)
    return dict(zip(players, (ratings - ratings[0]).tolist(), strict=True))


def _matches_in(generations: Iterable[Mapping[str, Any]], members: range) -> list[Match]:
    each = [entry for own in generations for entry in own["members"] if entry["member"] in members]
    return [Match.from_json(own) for entry in each for own in entry.get("matches", ())]


def ratings(run: str) -> "pd.DataFrame":
    """A row for each player of a league or a tournament, with its `policy` and `rating`.

    A tournament adds `low` and `high`. A league adds `league`, `member` and `step`, and has every
    snapshot, rated by all the games so far.
    """
    import pandas as pd

    result = of_job(run, "league", "tournament")
    if result.job == "tournament":
        return pd.DataFrame(result.outcome["players"])
    rows = [
        (_reference(result, player), rating, league, *player)
        for league, matches in enumerate(_leagues(result))
        for player, rating in rate(matches).items()
        if player != RANDOM
    ]
    return pd.DataFrame(rows, columns=["policy", "rating", "league", "member", "step"])


def pairs(run: str) -> "pd.DataFrame":
    """A row for each pair that has played: `policy`, `against`, `wins`, `draws` and `losses`."""
    import pandas as pd

    result = of_job(run, "league", "tournament")
    if result.job == "tournament":
        return pd.DataFrame(result.outcome["pairs"])
    totals: dict[tuple[str, str], Any] = defaultdict(int)
    for match in (own for matches in _leagues(result) for own in matches):
        later, earlier = sorted(match[:2], key=lambda player: player[::-1], reverse=True)
        seen = np.array(match[2:] if later == match.player else match[:1:-1])
        totals[_reference(result, later), _reference(result, earlier)] += seen
    rows = [(*pair, *counts) for pair, counts in totals.items()]
    return pd.DataFrame(rows, columns=["policy", "against", *RESULTS])


def _leagues(result: Result) -> list[list[Match]]:
    size, generations = result.spec["population"], result.outcome["generations"]
    starts = range(0, len(result.members), size)
    return [_matches_in(generations, range(start, start + size)) for start in starts]


def _reference(result: Result, player: Player) -> str:
    return "random" if player == RANDOM else f"run:{result.name}/{player[0]}@{player[1]}"
