"""Copies of an environment in this process."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from cavvy.engine.envs.config import EnvConfig
from cavvy.engine.envs.copies import Copy, Use
from cavvy.engine.envs.looped import Looped
from cavvy.engine.envs.parallel.board import Board
from cavvy.engine.envs.parallel.pool import Pool
from cavvy.engine.envs.teams.batch import LoopedTeams
from cavvy.engine.processes.watchdog import close_all
from cavvy.registry.catalog import Catalog
from cavvy.spaces import Spaces


class Local:
    """With a `pool`, each is its wrappers around a slot of that."""

    has_copies = True

    def __init__(
        self,
        env_config: EnvConfig,
        plugins: Sequence[str],
        spaces: Spaces,
        pool: Pool | None = None,
    ) -> None:
        self._env_config, self._catalog, self._spaces = env_config, Catalog(plugins), spaces
        self._copies: list[Copy] = []
        self._pool = pool

    def renew(self, uses: Sequence[Use]) -> bool:
        """False if that takes a new process."""
        copies = self._copies
        for slot, use in enumerate(uses):
            if slot == len(copies):
                copies.append(self._new(slot, use))
            elif not copies[slot].renew(use):
                if self._env_config.traits.is_isolated:
                    return False
                close_all([copies.pop(slot)])
                copies.insert(slot, self._new(slot, use))
        looped: Any = LoopedTeams if self._spaces.agents else Looped
        # Copies that have global generators of their own cannot be half way through a step at once.
        together = [self._pool.map] if self._pool and not self._env_config.traits.generators else []
        looped = looped(copies, self._spaces, *together)
        self.reset, self.step = looped.reset, looped.step
        return True

    def each(self, method: str, slots: Sequence[int], *values: Sequence[Any]) -> list[Any]:
        rows = zip(slots, *values, strict=True)
        return [getattr(self._copies[slot], method)(*own) for slot, *own in rows]

    def attach(self, descriptor: int, count: int, rows: Sequence[int]) -> None:
        """Its slots are these rows of a board."""
        self._board, self._rows = Board(descriptor, self._spaces, count), np.array(rows, int)
        self._infos: dict[int, dict[str, Any]] = {}

    def step_board(self) -> None:
        if slots := self._board.wanted[self._rows].nonzero()[0].tolist():
            rows = self._rows[slots]
            outcome = self.step(slots, self._board.actions(rows))
            self._board.write(rows, outcome)
            self._infos.update(zip(slots, outcome.infos, strict=True))

    def infos(self, slots: Sequence[int]) -> list[dict[str, Any]]:
        """Of each one's latest step on the board."""
        return [self._infos[slot] for slot in slots]

    def close(self) -> None:
        close_all([*self._copies, *filter(None, [self._pool])])
        self._copies, self._pool = [], None

    def _new(self, slot: int, use: Use) -> Copy:
        bare = self._pool.slot(slot) if self._pool else None
        make = functools.partial(self._env_config.make, self._catalog, bare)
        return Copy(self._env_config, self._catalog, use, make)
