"""Wrappers for one environment around each slot of a connector's batch, which still steps as one.

Each copy's call runs in a greenlet until it reaches the bare environment. When all have, the batch
takes its step, and each goes on. So a wrapper may change actions, or step as often as it likes.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import gymnasium
from greenlet import getcurrent, greenlet

from cavvy.contracts import Environments, Outcome
from cavvy.engine.envs.layers import MASK
from cavvy.spaces import Spaces


class _Call(greenlet):  # type: ignore[misc]
    pass


class Pool:
    """`spaces` are those of the bare environment."""

    def __init__(self, batch: Environments, spaces: Spaces) -> None:
        self._batch, self._spaces = batch, spaces

    def slot(self, number: int) -> "Slot":
        return Slot(self._spaces, lambda call, argument: self._ask(call, number, argument))

    def map(self, function: Callable[..., Any], *columns: Sequence[Any]) -> Iterator[Any]:
        going = dict(enumerate(zip(*columns, strict=True)))
        calls, results = [_Call(function) for _ in going], [None] * len(going)
        while going:
            asked = defaultdict(list)
            for row, values in going.items():
                results[row] = answer = calls[row].switch(*values)
                if not calls[row].dead:
                    asked[answer[0]].append((row, *answer[1:]))
            going = {}
            for call, own in asked.items():
                rows, slots, arguments = zip(*own, strict=True)
                outcome = getattr(self._batch, call)(slots, arguments)
                going |= {row: (outcome, place) for place, row in enumerate(rows)}
        yield from results

    def close(self) -> None:
        self._batch.close()

    def _ask(self, call: str, slot: int, argument: Any) -> tuple[Outcome, int]:
        if isinstance(own := getcurrent(), _Call) and own.parent is not None:
            answer: tuple[Outcome, int] = own.parent.switch(call, slot, argument)
            return answer
        return getattr(self._batch, call)([slot], [argument]), 0


class Slot(gymnasium.Env[Any, Any]):
    def __init__(self, spaces: Spaces, ask: Callable[[str, Any], tuple[Outcome, int]]) -> None:
        self._observations, self._ask = spaces.observations, ask
        self.observation_space, self.action_space = spaces.observations.space, spaces.actions.space
        self._max_episode_steps = spaces.time_limit

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        return self._see(*self._ask("reset", seed or 0))

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        outcome, row = self._ask("step", action)
        observation, info = self._see(outcome, row)
        flags = bool(outcome.terminated[row]), bool(outcome.truncated[row])
        return observation, float(outcome.reward[row]), *flags, info

    def _see(self, outcome: Outcome, row: int) -> tuple[Any, dict[str, Any]]:
        mask = {} if outcome.mask is None else {MASK: outcome.mask[row]}
        return self._observations.unpack(outcome.observation, row), outcome.infos[row] | mask
