"""Training environments in which a copy of each member, or its opponents, take some seats."""

from collections.abc import Sequence

from cavvy.engine.agents.learner import Learner
from cavvy.engine.agents.lineup import Lineup
from cavvy.engine.collection import Collection
from cavvy.engine.episodes import Ledger, SeedOf
from cavvy.engine.games.episodes import SeatedEpisodes
from cavvy.engine.games.others import Seated
from cavvy.engine.games.seating import Seating, seatings
from cavvy.engine.learners.training_envs import TrainingEnvs
from cavvy.stacked import State
from cavvy.stacked.rows import join, take

MOST_OPPONENTS = 8


def opponents_at_once(n_envs: int) -> int:
    """How many a member faces, each in an equal share of its environments."""
    return max(count for count in range(1, MOST_OPPONENTS + 1) if n_envs % count == 0)


class GameEnvs(TrainingEnvs):
    """Each environment moves on to the next seat with each game."""

    episodes: SeatedEpisodes

    def collect(self, learner: Learner | Lineup) -> Collection:
        seats = self.episodes.seats
        for seated in filter(None, (seats.own, seats.opponents)):
            seated.follow(learner.choices)
        if seats.own:
            seats.own.load(learner.weights())
        return super().collect(learner)

    def face(self, opponents: Sequence[State]) -> None:
        """Weights for all the opponents of each member in turn."""
        assert self.episodes.seats.opponents
        self.episodes.seats.opponents.load(join(opponents))

    def keep(self, rows: list[int], learner: Learner | Lineup) -> None:
        super().keep(rows, learner)
        seats, made = self.episodes.seats, self._others(learner)
        for old, new in zip((seats.own, seats.opponents), made, strict=True):
            if old and new:
                new.restore(take(old.state(), rows))
        seats.own, seats.opponents = made

    def _episodes(self, learner: Learner | Lineup, seed_of: SeedOf, begins: bool) -> Ledger:
        plan, width = self._plan, self._width
        return SeatedEpisodes(
            self._batch,
            plan.spaces,
            (len(learner.members), width),
            seed_of,
            self._seatings(),
            lambda slot, number: slot % width + number,
            self._others(learner),
            begins,
        )

    def _others(self, learner: Learner | Lineup) -> tuple[Seated | None, Seated | None]:
        """Until a member is given opponents, they have its own weights."""
        plan, seeds, weights = self._plan, learner.members.seeds, learner.weights()

        def seated(each: int, key: int) -> Seated:
            rows = [row for row in range(len(seeds)) for _ in range(each)]
            return Seated(
                [learner.choices[row] for row in rows],
                [take(weights, rows)],
                [2 * seed + key for seed in seeds],
                plan.spaces,
                self._width,
                self._device,
            )

        needs_own = any(own.needs_copy for own in self._seatings())
        return (
            seated(1, 0) if needs_own else None,
            seated(opponents_at_once(self._width), 1) if plan.is_league else None,
        )

    def _seatings(self) -> list[Seating]:
        return seatings(self._plan.spaces, self._plan.sides if self._plan.is_league else ())
