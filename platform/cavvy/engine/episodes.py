"""The episode under way in each environment, and how to bring it back after a restart."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from cavvy.contracts import Environments, Outcome
from cavvy.engine.envs.teams import batch as teams
from cavvy.spaces import Spaces
from cavvy.stacked import State

LONGEST_REPLAY = 50_000
SeedOf = Callable[[int, int], int | None]


class Ledger:
    """Which episode each row is in, and how far. A row is an environment of a member.

    `seed_of(slot, number)` gives the seed of a slot's numbered episode, or None if it has no more.
    """

    def __init__(self, spaces: Spaces, shape: tuple[int, int], seed_of: SeedOf) -> None:
        self.spaces, self.shape, self._seed_of = spaces, shape, seed_of
        count = shape[0] * shape[1]
        self.slots = list(range(count))
        self._numbers = np.full(count, -1)
        self.returns = np.zeros(count)
        self.lengths = np.zeros(count, np.int64)
        self._set_live(np.ones(count, bool))

    def begin_next(self, rows: Sequence[int]) -> None:
        """Start the next episode in each of `rows`, or let it idle if it has none."""
        seeds = {}
        for row in rows:
            self._numbers[row] += 1
            self.returns[row] = self.lengths[row] = 0
            seed = self._seed_of(self.slots[row], int(self._numbers[row]))
            if seed is None:
                self.stop(slice(row, row + 1))
            else:
                seeds[row] = seed
        if seeds:
            self._begin(list(seeds), list(seeds.values()))

    def stop(self, rows: slice) -> None:
        live = self.live.copy()
        live[rows] = False
        self._set_live(live)

    def stop_member(self, member: int) -> None:
        self.stop(slice(member * self.shape[1], (member + 1) * self.shape[1]))

    def restart(self, rows: Sequence[int]) -> None:
        """Give stopped environments new episodes."""
        self._set_live(self.live | np.isin(range(len(self.live)), rows))
        self.begin_next(rows)

    def keep(self, members: Sequence[int]) -> None:
        """Forget every other member."""
        rows = np.arange(len(self.slots)).reshape(self.shape)[list(members)].ravel()
        self.shape = (len(members), self.shape[1])
        self.slots = [self.slots[row] for row in rows]
        self._numbers, self.returns = self._numbers[rows], self.returns[rows]
        self.lengths = self.lengths[rows]
        self._set_live(self.live[rows])
        self._keep(rows)

    def move_to(self, environments: Any) -> None:
        """Take a new batch with the slots of the first one. `replay` must follow."""
        raise NotImplementedError

    def state(self) -> State:
        raise NotImplementedError

    def replay(self, state: State, may_step: bool = True) -> list[int]:
        """Bring each episode back, and return the rows where that failed.

        Those are for the caller to begin again.
        """
        raise NotImplementedError

    def _begin(self, rows: list[int], seeds: list[int]) -> None:
        raise NotImplementedError

    def _keep(self, rows: NDArray[Any]) -> None:
        raise NotImplementedError

    def _set_live(self, live: NDArray[Any]) -> None:
        self.live, self._ticks = live, live.astype(np.int64)
        self.idle = frozenset((~live).nonzero()[0].tolist())
        self._all_live, self.all_idle = bool(live.all()), not live.any()


class Episodes(Ledger):
    """Those of environments that reset when they are told to. Their arrays are replaced, never
    changed, once the collector has seen them.

    In a multi-agent environment, observations, masks and actions have an axis of agents too.
    """

    def __init__(
        self,
        environments: Environments,
        spaces: Spaces,
        shape: tuple[int, int],
        seed_of: SeedOf,
        begins: bool = True,
    ) -> None:
        super().__init__(spaces, shape, seed_of)
        self.environments, count = environments, len(self.slots)
        self._actions: list[NDArray[Any]] = []
        self.observation = teams.allocate(spaces, count)
        self._to_env: Callable[[NDArray[Any]], Any] = spaces.actions.to_env
        rows: tuple[int, ...] = (count,)
        if spaces.agents:
            self._to_env, rows = np.asarray, (count, spaces.n_agents)
        self.mask = np.ones((*rows, sum(spaces.actions.choices)), bool) if spaces.masked else None
        self.infos: list[dict[str, Any]] = [{}] * count
        if begins:
            self.begin_next(range(count))

    def step(self, action: NDArray[Any]) -> Outcome:
        """Step every live environment. Idle ones keep their observation and earn nothing."""
        self._actions.append(action)
        if self._all_live:
            outcome = self.environments.step(self.slots, self._to_env(action))
            self.observation, self.mask = outcome.observation, outcome.mask
            self.infos = outcome.infos
        else:
            outcome = self._step_some(self.live.nonzero()[0].tolist(), action)
        self.returns += outcome.reward if outcome.score is None else outcome.score
        self.lengths += self._ticks
        return outcome

    def move_to(self, environments: Any) -> None:
        self.environments = environments

    def forget_old_actions(self) -> None:
        needed = min(int(self.lengths.max()), LONGEST_REPLAY)
        del self._actions[: max(0, len(self._actions) - needed)]

    def state(self) -> State:
        """Each episode's number, its actions so far, and the observation that they led to."""
        actions = np.zeros((len(self.slots), 0, self.spaces.actions.size))
        if self._actions:
            actions = np.stack(self._actions, axis=1)
        arrays = {"numbers": self._numbers, "lengths": self.lengths, "actions": actions}
        arrays["live"] = self.live
        arrays |= {f"observation.{key}": array for key, array in self.observation.items()}
        return {
            name: torch.from_numpy(array.reshape(*self.shape, *array.shape[1:]))
            for name, array in arrays.items()
        }

    def replay(self, state: State, may_step: bool = True) -> list[int]:
        """From its seed and actions."""
        saved = {name: tensor.flatten(0, 1).numpy() for name, tensor in state.items()}
        actions, lengths = saved["actions"], saved["lengths"]
        self._numbers, self._actions = saved["numbers"] - 1, []
        self._set_live(np.ones(len(self.slots), bool))
        self.begin_next(range(len(self.slots)))
        times = actions.shape[1] if may_step else 0
        same = (lengths <= times) & saved["live"]
        for time in range(times):
            self._set_live(same & (lengths >= times - time))
            outcome = self.step(actions[:, time])
            same &= ~(outcome.terminated | outcome.truncated)
        for key, array in self.observation.items():
            then = saved[f"observation.{key}"]
            same &= (array.astype(then.dtype) == then).reshape(len(same), -1).all(axis=1)
        self._set_live(saved["live"])
        lost: list[int] = (self.live & ~same).nonzero()[0].tolist()
        return lost

    def _step_some(self, rows: list[int], action: NDArray[Any]) -> Outcome:
        count = len(self.slots)
        (reward, score), infos = np.zeros((2, count)), [dict[str, Any]()] * count
        terminated, truncated = np.zeros((2, count), bool)
        if rows:
            slots = [self.slots[row] for row in rows]
            some = self.environments.step(slots, self._to_env(action[rows]))
            self._take(rows, some)
            reward[rows] = some.reward
            score[rows] = some.reward if some.score is None else some.score
            terminated[rows], truncated[rows] = some.terminated, some.truncated
            for row, info in zip(rows, some.infos, strict=True):
                infos[row] = info
        return Outcome(self.observation, reward, terminated, truncated, self.mask, infos, score)

    def _take(self, rows: list[int], outcome: Outcome) -> None:
        self.observation = {key: array.copy() for key, array in self.observation.items()}
        for key, array in self.observation.items():
            array[rows] = outcome.observation[key]
        self.infos = self.infos.copy()
        for row, info in zip(rows, outcome.infos, strict=True):
            self.infos[row] = info
        if self.mask is not None:
            self.mask = self.mask.copy()
            self.mask[rows] = outcome.mask

    def _begin(self, rows: list[int], seeds: list[int]) -> None:
        self._take(rows, self.environments.reset([self.slots[row] for row in rows], seeds))

    def _keep(self, rows: NDArray[Any]) -> None:
        self._actions = [action[rows] for action in self._actions]
        self.observation = {key: array[rows] for key, array in self.observation.items()}
        self.mask = None if self.mask is None else self.mask[rows]
        self.infos = [self.infos[row] for row in rows]
