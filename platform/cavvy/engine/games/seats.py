"""A batch of games as one side meets them: the others' moves happen within its steps."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cavvy.contracts import Environments, Outcome
from cavvy.engine.collection import GAME, Game
from cavvy.engine.envs import answers
from cavvy.engine.envs.config import EPISODE_CAP
from cavvy.engine.envs.filming import VIDEO
from cavvy.engine.envs.teams import batch as team
from cavvy.engine.episodes import LONGEST_REPLAY
from cavvy.engine.games.others import Seated
from cavvy.engine.games.seating import Seating
from cavvy.errors import RunError
from cavvy.spaces import Spaces

_MOST_DEALS = 100
DRIVEN, SIDE, SCORED = SEATING = [f"cavvy.{field}" for field in Seating._fields]
NEW, MASK = "cavvy.new", "cavvy.mask"
"""For each agent: whether it has yet to make its first move, and its legal actions."""
OVER, CUT, SEED, PAID = "cavvy.over", "cavvy.cut", "cavvy.seed", "cavvy.paid"
"""For each game. `PAID` is as much of its score as has been handed over."""
_SUMMED = team.REWARD, team.TERMINATED, team.TRUNCATED


class Seats:
    """Implements `Environments`. A step lasts until a driven agent is to move, or the game ends.

    So a player's transition runs from its move to its next one, with all the rewards in between.
    Outcomes are a single agent's if `spaces` has no agents, and else a team's, in which only the
    driven agents are active. Actions are as a policy gave them.

    A game may end before the driven agent has moved. It is then dealt again, unless every game
    that it is in `counts`: there it takes one step, whose action is ignored.
    """

    def __init__(
        self, batch: Environments, spaces: Spaces, slots: Sequence[int], counts: bool = False
    ) -> None:
        self.batch, self._spaces, self._counts = batch, spaces, counts and not spaces.agents
        self.own: Seated | None = None
        self.opponents: Seated | None = None
        self.seating_of: Callable[[int, int], Seating]
        """For the game that begins in a row, once it has been dealt so many times."""
        self._set_slots(slots)
        whole, count = spaces.whole, len(slots)
        shape, options = (count, whole.n_agents), sum(spaces.actions.choices)
        self.arrays = team.allocate(whole, count)
        self._seen = list(self.arrays if spaces.agents else answers.allocate(spaces, 0))
        self._floats = [
            k for k, own in answers.allocate(spaces, 0).items() if own.dtype.kind == "f"
        ]
        self.arrays |= {key: np.zeros(shape, bool) for key in (*SEATING, NEW)}
        self.arrays |= {key: np.zeros(count, bool) for key in (OVER, CUT)}
        self.arrays |= {SEED: np.zeros(count, np.int64), PAID: np.zeros(count)}
        self.arrays |= {MASK: np.ones((*shape, options), bool)} if spaces.masked else {}
        self._offsets = np.cumsum((0, *spaces.actions.choices[:-1]))
        self._infos: list[list[dict[str, Any]]] = [[{}] * shape[1] for _ in slots]
        self._videos: list[bytes | None] = [None] * count
        self.moves: list[list[NDArray[Any]]] = [[] for _ in slots]
        """The joint actions of each row's game so far, until they are too many to replay."""
        self.clock = 0
        """How many steps it has taken. That keys the others' noise."""

    def reset(self, slots: Sequence[int], seeds: Sequence[int]) -> Outcome:
        rows, arrays = self._rows_of(slots), self.arrays
        left, fresh = rows, np.array(seeds)
        for deal in range(_MOST_DEALS):
            for row in left.tolist():
                for key, flags in zip(SEATING, self.seating_of(row, deal), strict=True):
                    arrays[key][row] = flags
            self.deal(left, fresh + 4 * deal)
            self._play_on(left, 1 + deal)
            counts = (self._took_part(left) & arrays[DRIVEN][left]).any(1) & self._counts
            if not (unplayed := arrays[OVER][left] & ~counts).any():
                break
            left, fresh = left[unplayed], fresh[unplayed]
        else:
            seat = self._spaces.seats[arrays[DRIVEN][left[0]].argmax()]
            raise RunError(f"'{seat}' had no move in {_MOST_DEALS} games.")
        outcome = self.outcome(rows)
        outcome.terminated, outcome.truncated = np.zeros((2, len(rows)), bool)
        if self._spaces.agents:
            outcome.observation[team.FIRST][:] = True
        return outcome

    def step(self, slots: Sequence[int], actions: Any) -> Outcome:
        rows, arrays, self.clock = self._rows_of(slots), self.arrays, self.clock + 1
        for key in _SUMMED:
            arrays[key][rows] = 0
        playing = ~arrays[OVER][rows]
        if playing.any():
            joint, given = self._others(rows[playing], 0, 0), np.asarray(actions)[playing]
            given = given if self._spaces.agents else given[:, None]
            self.tick(rows[playing], np.where(arrays[DRIVEN][rows[playing], :, None], given, joint))
            self._play_on(rows[playing], 0)
        outcome = self.outcome(rows)
        scored = arrays[SCORED][rows] & self._took_part(rows)
        total = np.nansum(arrays[team.RETURN][rows] * scored, axis=1) / scored.sum(1).clip(min=1)
        outcome.score, arrays[PAID][rows] = total - arrays[PAID][rows], total
        return outcome

    def deal(self, rows: NDArray[Any], seeds: NDArray[Any]) -> None:
        """Begin games, with no move made."""
        for key in (*_SUMMED, PAID, NEW, team.ACTIVE):
            self.arrays[key][rows] = 0
        self.arrays[SEED][rows] = seeds
        for row in rows.tolist():
            self.moves[row] = []
        self._take(rows, self.batch.reset(self._slots[rows].tolist(), seeds.tolist()))

    def tick(self, rows: NDArray[Any], joint: NDArray[Any]) -> None:
        """One step of the games themselves."""
        self.arrays[NEW][rows] &= ~self._movers(rows)
        for row, own in zip(rows.tolist(), joint, strict=True):
            if len(self.moves[row]) <= LONGEST_REPLAY:
                self.moves[row].append(own)
        self._take(rows, self.batch.step(self._slots[rows].tolist(), joint))

    def outcome(self, rows: NDArray[Any]) -> Outcome:
        """What the driven agents see. Another's fault shows as theirs, for the collector."""
        arrays, faulty = self.arrays, self._faulty(rows)
        driven, over, cut = (arrays[key][rows] for key in (DRIVEN, OVER, CUT))
        rewards, mask = arrays[team.REWARD][rows], arrays.get(MASK)
        reward = (rewards * driven).sum(1) / driven.sum(1)
        infos: list[dict[str, Any]] = [
            {GAME: own, VIDEO: self._videos[row]} for row, own in self._games(rows)
        ]
        if self._spaces.agents:
            seen = {key: arrays[key][rows] for key in self._seen}
            seen[team.ACTIVE] &= driven | faulty
            seen[team.JOINED] *= driven
            seen[team.FIRST] = arrays[NEW][rows] & seen[team.ACTIVE]
            for row, info in zip(rows.tolist(), infos, strict=True):
                info[team.INFOS] = self._infos[row]
            return Outcome(
                seen, reward, over & ~cut, cut, None if mask is None else mask[rows], infos
            )
        seat = np.where(faulty.any(1), faulty.argmax(1), driven.argmax(1))
        cut = (
            over & ~arrays[team.TERMINATED][rows, seat] & (cut | arrays[team.TRUNCATED][rows, seat])
        )
        if mask is not None:
            mask = mask[rows, seat] | over[:, None] & ~mask[rows, seat].any(1, keepdims=True)
        infos = [self._infos[r][s] | own for r, s, own in zip(rows, seat, infos, strict=True)]
        seen = {key: arrays[key][rows, seat] for key in self._seen}
        return Outcome(seen, reward, over & ~cut, cut, mask, infos)

    def keep(self, rows: NDArray[Any]) -> None:
        """Forget every other row. The caller makes the other players anew."""
        self._set_slots(self._slots[rows].tolist())
        self.arrays = {key: own[rows] for key, own in self.arrays.items()}
        self._infos, self.moves = [self._infos[n] for n in rows], [self.moves[n] for n in rows]
        self._videos = [self._videos[n] for n in rows]

    def close(self) -> None:
        self.batch.close()

    def _play_on(self, rows: NDArray[Any], phase: int) -> None:
        arrays = self.arrays
        for turn in range(1, EPISODE_CAP):
            due = self._movers(rows) & arrays[DRIVEN][rows] | self._faulty(rows)
            rows = rows[~(due.any(1) | arrays[OVER][rows])]
            if not len(rows):
                return
            self.tick(rows, self._others(rows, phase, turn))
        arrays[OVER][rows] = arrays[CUT][rows] = True

    def _others(self, rows: NDArray[Any], phase: int, turn: int) -> NDArray[Any]:
        arrays, actions = self.arrays, self._spaces.actions
        moves = np.zeros_like(arrays[DRIVEN])
        moves[rows] = self._movers(rows) & ~arrays[DRIVEN][rows]
        dtype = np.float32 if actions.is_continuous else np.int64
        joint = np.zeros((*moves.shape, actions.size), dtype)
        for player, seats in ((self.own, arrays[SIDE]), (self.opponents, ~arrays[SIDE])):
            if (own := moves & seats).any():
                assert player is not None
                mask = arrays.get(MASK)
                mask = None if mask is None else mask | ~own[..., None]
                infos = [info for each in self._infos for info in each]
                # Before its first move in a game, a player forgets what it knew in any seat.
                begins = own.any(1) & (arrays[NEW] | ~seats | arrays[DRIVEN]).all(1)
                first = arrays[NEW] & own | np.expand_dims(begins, 1)
                moment = self.clock, phase, turn
                joint[own] = player.act(arrays, mask, infos, own, first, moment)[own]
        return np.asarray(joint[rows])

    def _take(self, rows: NDArray[Any], outcome: Outcome) -> None:
        arrays = self.arrays
        for key, own in outcome.observation.items():
            arrays[key][rows] = arrays[key][rows] + own if key in _SUMMED else own
        arrays[NEW][rows] |= outcome.observation[team.FIRST]
        for key in (team.TERMINATED, team.TRUNCATED) if self._spaces.players else ():
            arrays[key][rows] &= ~outcome.observation[team.ACTIVE]  # It has come back.
        arrays[OVER][rows] = outcome.terminated | outcome.truncated
        arrays[CUT][rows] = outcome.truncated
        if outcome.mask is not None:
            told = np.array([list(map(bool, info[team.INFOS])) for info in outcome.infos])
            told |= self._movers(rows)
            arrays[MASK][rows] = np.where(told[..., None], outcome.mask, arrays[MASK][rows])
        for row, info in zip(rows.tolist(), outcome.infos, strict=True):
            pairs = zip(info[team.INFOS], self._infos[row], strict=True)
            self._infos[row] = [now or (then if self.moves[row] else {}) for now, then in pairs]
            self._videos[row] = info[VIDEO]

    def _movers(self, rows: NDArray[Any]) -> NDArray[Any]:
        return self.arrays[team.MOVES if self._spaces.players else team.ACTIVE].take(rows, axis=0)

    def _faulty(self, rows: NDArray[Any]) -> NDArray[Any]:
        """The movers that see a NaN, or have no legal action."""
        sound = np.ones_like(movers := self._movers(rows))
        for key in self._floats:
            sound &= np.isfinite(self.arrays[key][rows]).reshape(*sound.shape, -1).all(-1)
        if MASK in self.arrays:
            sound &= np.logical_or.reduceat(self.arrays[MASK][rows], self._offsets, -1).all(-1)
        return np.asarray(movers & ~sound)

    def _games(self, rows: NDArray[Any]) -> list[tuple[int, Game]]:
        returns, side = self.arrays[team.RETURN][rows], self.arrays[SIDE][rows]
        each = zip(returns, self.arrays[SCORED][rows], side, self._took_part(rows), strict=True)
        return list(zip(rows.tolist(), itertools.starmap(Game, each), strict=True))

    def _took_part(self, rows: NDArray[Any]) -> NDArray[Any]:
        return np.asarray((self.arrays[team.JOINED][rows] > 0) | self.arrays[team.ACTIVE][rows])

    def _set_slots(self, slots: Sequence[int]) -> None:
        self._slots, self._rows = np.array(slots), {slot: row for row, slot in enumerate(slots)}

    def _rows_of(self, slots: Sequence[int]) -> NDArray[Any]:
        return np.array([self._rows[slot] for slot in slots])
