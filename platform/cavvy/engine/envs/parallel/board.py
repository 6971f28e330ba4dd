"""The shared memory through which a step's actions and outcomes pass between processes."""

import mmap
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete
from numpy.typing import NDArray

from cavvy.contracts import Outcome
from cavvy.engine.envs.teams.batch import allocate
from cavvy.spaces import Spaces

_CACHE_LINE = 64
_SEEN = "seen."


class Board:
    """A row for each of `count` slots, in the file that `descriptor` names."""

    def __init__(self, descriptor: int, spaces: Spaces, count: int) -> None:
        space, agents = spaces.actions.space, [spaces.n_agents] * bool(spaces.agents)
        self._is_number = isinstance(space, Discrete) and not agents
        like = {_SEEN + key: own for key, own in allocate(spaces, 1).items()}
        like |= {key: np.zeros(1, bool) for key in ("wanted", "terminated", "truncated", "informs")}
        like |= {"reward": np.zeros(1), "score": np.zeros(1)}
        like["action"] = np.zeros((1, *(space.shape or ())), space.dtype)
        if agents:  # A team's actions stay as the policy gave them.
            dtype = np.float32 if spaces.actions.is_continuous else np.int64
            like["action"] = np.zeros((1, *agents, spaces.actions.size), dtype)
        if spaces.masked:
            like["mask"] = np.zeros((1, *agents, sum(spaces.actions.choices)), bool)
        sizes = [-(-own.nbytes * count // _CACHE_LINE) * _CACHE_LINE for own in like.values()]
        if os.fstat(descriptor).st_size < sum(sizes):
            os.ftruncate(descriptor, sum(sizes))
        memory, starts = mmap.mmap(descriptor, sum(sizes)), np.cumsum([0, *sizes]).tolist()
        self._arrays: dict[str, NDArray[Any]] = {
            key: np.ndarray((count, *own.shape[1:]), own.dtype, memory, start)
            for (key, own), start in zip(like.items(), starts, strict=False)
        }
        self._seen = {
            key[len(_SEEN) :]: own for key, own in self._arrays.items() if key.startswith(_SEEN)
        }
        self.wanted = self._arrays["wanted"]
        """The slots that are to take a step."""

    def ask(self, slots: Sequence[int], actions: Any) -> None:
        self.wanted[:] = False
        self.wanted[slots] = True
        self._arrays["action"][slots] = actions

    def actions(self, slots: NDArray[Any]) -> Any:
        own = self._arrays["action"][slots]
        return own.tolist() if self._is_number else own

    def write(self, slots: NDArray[Any], outcome: Outcome) -> None:
        arrays = self._arrays
        for key, own in self._seen.items():
            own[slots] = outcome.observation[key]
        arrays["reward"][slots] = outcome.reward
        arrays["score"][slots] = outcome.reward if outcome.score is None else outcome.score
        arrays["terminated"][slots], arrays["truncated"][slots] = (
            outcome.terminated,
            outcome.truncated,
        )
        arrays["informs"][slots] = [bool(info) for info in outcome.infos]
        if "mask" in arrays:
            arrays["mask"][slots] = outcome.mask

    def read(self, slots: Sequence[int], fetch: Callable[[list[int]], list[Any]]) -> Outcome:
        """`fetch` gets the latest `info` of some slots."""
        rows = np.asarray(slots)
        own = {key: array[rows] for key, array in self._arrays.items() if not key.startswith(_SEEN)}
        missing = {row: slots[row] for row in own["informs"].nonzero()[0].tolist()}
        return Outcome(
            {key: array[rows] for key, array in self._seen.items()},
            own["reward"],
            own["terminated"],
            own["truncated"],
            own.get("mask"),
            _Infos([{}] * len(rows), missing, own["terminated"] | own["truncated"], fetch),
            own["score"],
        )


class _Infos(list[dict[str, Any]]):
    """They stay in their processes until somebody reads them, which must be before the next step.

    Usually that is only where an episode has `ended`.
    """

    def __init__(
        self,
        known: list[dict[str, Any]],
        missing: dict[int, int],
        ended: NDArray[Any],
        fetch: Callable[[list[int]], list[Any]],
    ) -> None:
        super().__init__(known)
        self._missing, self._ended, self._fetch = missing, ended, fetch

    def __getitem__(self, row: Any) -> Any:
        if isinstance(row, slice) or row % len(self) in self._missing:
            self._get(only_ended=not isinstance(row, slice) and self._ended[row])
        return super().__getitem__(row)

    def __setitem__(self, row: Any, info: Any) -> None:
        self._missing.pop(row, None)
        super().__setitem__(row, info)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        self._get()
        return super().__iter__()

    def copy(self) -> "_Infos":
        return _Infos([*super().__iter__()], dict(self._missing), self._ended, self._fetch)

    def _get(self, only_ended: bool = False) -> None:
        if rows := [row for row in self._missing if self._ended[row] or not only_ended]:
            infos = self._fetch([self._missing[row] for row in rows])
            for row, info in zip(rows, infos, strict=True):
                self[row] = info
