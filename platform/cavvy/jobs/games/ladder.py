"""A league's snapshots: the matches that they play, and their ratings."""

import functools
from collections.abc import Mapping, Sequence

import numpy as np

from cavvy.contracts import Candidate
from cavvy.engine.evaluator import EvalConfig
from cavvy.engine.plan import Opponent
from cavvy.jobs.games.matches import tally
from cavvy.results.bradley_terry import expected_score
from cavvy.results.games import RANDOM, Match, Player, rate
from cavvy.runs.driver import Driver
from cavvy.stacked import State

_PEERS, _PAST = 2, 2
_MOST_PEERS, _FINAL_FACTOR = 7, 4
_GAMES_THAT_RATINGS_ARE_WORTH = 4
_KEPT_IN_MEMORY = 64


class Ladder:
    """It keeps its matches, and each generation's snapshots, in the driver's state."""

    def __init__(self, driver: Driver, size: int, games: int) -> None:
        self._driver, self._size, self._games = driver, size, games
        self._state = driver.state
        self._ratings: dict[int, dict[Player, float]] = {}
        self.weights = functools.lru_cache(_KEPT_IN_MEMORY)(self._read)

    def enter(self) -> dict[int, Player]:
        """Make a generation of the members that have moved on. Their snapshots must be saved."""
        known = {tuple(own) for generation in self._state["pool"] for own in generation}
        members = [own for own in self._driver.population.members if own.status != "failed"]
        players = {m.index: (m.index, m.steps) for m in members if (m.index, m.steps) not in known}
        self._state["pool"].append([list(own) for own in players.values()])
        return players

    def place(self, players: Mapping[int, Player]) -> None:
        """Each new snapshot meets random, its own forerunner, some peers and some of the past."""
        generation = len(self._state["pool"]) - 1
        opponents = {}
        for index, player in players.items():
            generator = np.random.default_rng([self._driver.spec.seed, generation, index])
            past = [own for number, own in self._pool(index) if number < generation]
            own = [other for other in past if other[0] == index][-1:]
            past = [past[n] for n in generator.permutation(len(past)) if past[n] not in own]
            opponents[player] = [RANDOM, *own, *self._peers(player, players, _PEERS), *past[:_PAST]]
        matches = self._play(opponents, self._games, 2 * generation)
        self._state["matches"] += [own.to_json() for own in matches]
        self._ratings = {}

    def play_off(self) -> list[Match]:
        """More games among the last snapshots. A run that is extended forgets them."""
        players = {index: self.latest(index) for index, _ in self._state["pool"][-1]}
        opponents = {own: self._peers(own, players, _MOST_PEERS) for own in players.values()}
        matches = self._play(
            opponents, self._games * _FINAL_FACTOR, 2 * len(self._state["pool"]) - 1
        )
        self._state, self._ratings = (
            self._state | {"matches": [*self._state["matches"], *matches]},
            {},
        )
        return matches

    def latest(self, member: int) -> Player:
        return self.snapshots(member)[-1]

    def snapshots(self, member: int) -> list[Player]:
        return [own for _, own in self._pool(member) if own[0] == member]

    def ratings(self, member: int) -> dict[Player, float]:
        """Of a member's league. A snapshot that has not played has none."""
        if (league := member // self._size) not in self._ratings:
            self._ratings[league] = rate(self._matches(member))
        return self._ratings[league]

    def candidates(self, member: int, heir_of: int) -> dict[Player, Candidate]:
        """For a member that has the weights of the latest snapshot of `heir_of`.

        Games between the two count for more than their ratings, which know of no circles.
        """
        ratings, own = self.ratings(member), self.latest(heir_of)
        met: dict[Player, tuple[float, int]] = {}
        for match in self._matches(member):
            if own in match[:2]:
                is_own, games = match.player == own, sum(match[2:])
                other = match.against if is_own else match.player
                points = match.draws / 2 + (match.wins if is_own else match.losses)
                before = met.get(other, (0, 0))
                met[other] = before[0] + points, before[1] + games
        found = {}
        for generation, other in self._pool(member):
            rating, (points, games) = ratings.get(other, 0.0), met.get(other, (0, 0))
            points += _GAMES_THAT_RATINGS_ARE_WORTH * expected_score(ratings.get(own, 0) - rating)
            score = float(points / (games + _GAMES_THAT_RATINGS_ARE_WORTH))
            found[other] = Candidate(other[0], generation, rating, score)
        return found

    def _pool(self, member: int) -> list[tuple[int, Player]]:
        """The snapshots of a member's league, oldest first, each after its generation."""
        return [
            (generation, (index, step))
            for generation, players in enumerate(self._state["pool"])
            for index, step in players
            if index // self._size == member // self._size
        ]

    def _matches(self, member: int) -> list[Match]:
        each = map(Match.from_json, self._state["matches"])
        return [own for own in each if own.player[0] // self._size == member // self._size]

    def _peers(self, player: Player, players: Mapping[int, Player], most: int) -> list[Player]:
        """The next ones round the league."""
        league = [
            own for own in players.values() if own[0] // self._size == player[0] // self._size
        ]
        place = league.index(player)
        return [*league[place + 1 :], *league[:place]][:most]

    def _play(
        self, opponents: Mapping[Player, Sequence[Player]], games: int, key: int
    ) -> list[Match]:
        """All members play their first opponents at once, then their second, and so on.

        With more than two sides, each of a pair has one side against the rest for half the games.
        """
        population, matches = self._driver.population, []
        sides = len(population.plan.sides)
        for turn in range(max(map(len, opponents.values()), default=0)):
            pairs = {own[0]: (own, each[turn]) for own, each in opponents.items() if each[turn:]}
            is_random = any(other == RANDOM for _, other in pairs.values())
            leads: dict[int, list[list[float]]] = {index: [] for index in pairs}
            for leg, count in enumerate(
                [games] if sides == 2 else [games - games // 2, games // 2]
            ):
                seated = {index: pair[::-1] if leg else pair for index, pair in pairs.items()}
                eval_config = EvalConfig(
                    count,
                    stochastic=True,
                    round=-2 - ((key * 8 + turn) * 2 + leg),
                    random=is_random and bool(leg),
                    opponents={i: self._opponent(i, pair[1]) for i, pair in seated.items()},
                )
                weights = {index: self.weights(pair[0]) for index, pair in seated.items()}
                for index, score in population.play(eval_config, list(pairs), weights).items():
                    own = [-lead if leg else lead for lead in score.margins]
                    leads[index] += [own[side::sides] for side in range(sides)]
            matches += [Match(*pairs[i], *tally(own)) for i, own in leads.items() if any(own)]
        return matches

    def _opponent(self, member: int, player: Player) -> Opponent:
        if player == RANDOM:
            return Opponent("random")
        population = self._driver.population
        return Opponent(
            population.plan.agent, population.members[member].settings, self.weights(player)
        )

    def _read(self, player: Player) -> State:
        if player == RANDOM:
            return {}
        saved = self._driver.snapshots.by_member()[player[0]]
        return self._driver.snapshots.read(next(own for own in saved if own.step == player[1]))
