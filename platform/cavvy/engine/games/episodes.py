"""The games under way where other policies take seats, and how to bring them back."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from cavvy.engine.episodes import LONGEST_REPLAY, Episodes, SeedOf
from cavvy.engine.games.others import Seated
from cavvy.engine.games.seating import Seating
from cavvy.engine.games.seats import OVER, SEED, Seats
from cavvy.spaces import Spaces
from cavvy.stacked import State
from cavvy.stacked.rows import nest, section

_DEALS_FOR_A_SEAT = 4  # If it has no move in any of them, the next seat is tried.


class SeatedEpisodes(Episodes):
    """`place_of(slot, number)` says which of the `seatings` a game has, counting round."""

    def __init__(
        self,
        batch: Any,
        spaces: Spaces,
        shape: tuple[int, int],
        seed_of: SeedOf,
        seatings: Sequence[Seating],
        place_of: Callable[[int, int], int],
        others: tuple[Seated | None, Seated | None],
        begins: bool = True,
        counts: bool = False,
    ) -> None:
        self.seats = seats = Seats(batch, spaces, range(shape[0] * shape[1]), counts)
        seats.own, seats.opponents = others
        seats.seating_of = lambda row, deals: seatings[
            (place_of(self.slots[row], int(self._numbers[row])) + deals // _DEALS_FOR_A_SEAT)
            % len(seatings)
        ]
        super().__init__(seats, spaces, shape, seed_of, begins)
        self._to_env = np.asarray

    def move_to(self, environments: Any) -> None:
        self.seats.batch = environments

    def forget_old_actions(self) -> None:
        self._actions = []

    def state(self) -> State:
        """Everybody's moves, since a replay could not ask opponents who have changed since."""
        seats = self.seats
        counts = np.array([len(own) for own in seats.moves])
        shape = len(self.spaces.seats), self.spaces.actions.size
        dtype = np.float32 if self.spaces.actions.is_continuous else np.int64
        moves = np.zeros((len(counts), min(counts.max(), LONGEST_REPLAY), *shape), dtype)
        for row, own in enumerate(seats.moves):
            if 0 < len(own) <= LONGEST_REPLAY:
                moves[row, : len(own)] = own
        arrays = {"numbers": self._numbers, "lengths": self.lengths, "returns": self.returns}
        arrays |= {"live": self.live, "moves": moves, "counts": counts}
        arrays |= {"clock": np.full(len(counts), seats.clock)}
        arrays |= {f"seats.{key}": own for key, own in seats.arrays.items()}
        state = {k: torch.tensor(v.reshape(*self.shape, *v.shape[1:])) for k, v in arrays.items()}
        for name, player in self._players().items():
            state |= nest(name, player.state())
        return state

    def replay(self, state: State, may_step: bool = True) -> list[int]:
        seats, everyone = self.seats, np.arange(len(self.slots))
        for name, player in self._players().items():
            player.restore(section(name, state))
        saved = {name: tensor.flatten(0, 1).numpy() for name, tensor in state.items()}
        moves, counts = saved["moves"], saved["counts"]
        self._numbers, self.lengths = saved["numbers"].copy(), saved["lengths"].copy()
        self.returns, seats.clock = saved["returns"].copy(), int(saved["clock"][0])
        seats.deal(everyone, saved[f"seats.{SEED}"])
        same = (counts <= moves.shape[1] * may_step) & saved["live"]
        for time in range(moves.shape[1]):
            if len(rows := (same & (counts > time) & ~seats.arrays[OVER]).nonzero()[0]):
                seats.tick(rows, moves[rows, time])
        for key in [*self.spaces.observations.allocate(0), OVER]:
            same &= (seats.arrays[key] == saved[f"seats.{key}"]).reshape(len(same), -1).all(1)
        for key, own in seats.arrays.items():
            own[:] = saved[f"seats.{key}"]
        self._take(everyone.tolist(), seats.outcome(everyone))
        self._set_live(saved["live"])
        lost: list[int] = (self.live & ~same).nonzero()[0].tolist()
        return lost

    def _players(self) -> dict[str, Seated]:
        both = {"own.": self.seats.own, "opponents.": self.seats.opponents}
        return {name: player for name, player in both.items() if player is not None}

    def _keep(self, rows: NDArray[Any]) -> None:
        super()._keep(rows)
        self.seats.keep(rows)
