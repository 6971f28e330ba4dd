"""Copies of an environment in other processes, which write each step to shared memory."""

import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cavvy.contracts import Outcome
from cavvy.engine.envs.config import EnvConfig
from cavvy.engine.envs.copies import Use
from cavvy.engine.envs.parallel.board import Board
from cavvy.engine.envs.parallel.local import Local
from cavvy.engine.processes.forks import Fork
from cavvy.engine.processes.status import ProcessStatus
from cavvy.engine.processes.workers import Host, Worker, call_all
from cavvy.spaces import Spaces


class _Hosts:
    """Slots dealt round among up to `processes` hosts, which step at the same time.

    `start` gives the host with a number, and `inner` makes the batch that it holds.
    """

    def __init__(
        self, processes: int, start: Callable[[int], Host], inner: Any, *arguments: Any
    ) -> None:
        self._processes, self._start = processes, start
        self._inner, self._arguments = inner, arguments
        self._hosts: dict[int, Host] = {}

    def renew(self, uses: Sequence[Use]) -> bool:
        shares = list(range(min(len(uses), self._processes)))
        while shares:
            new = [share for share in shares if share not in self._hosts]
            for share in new:
                self._hosts[share] = self._start(share)
            call_all([(self._hosts[share], 0, self._inner, *self._arguments) for share in new])
            calls = [(self._hosts[n], 0, "renew", uses[n :: self._processes]) for n in shares]
            shares = [
                share for share, done in zip(shares, call_all(calls), strict=True) if not done
            ]
            for share in shares:
                self._hosts.pop(share).close()
        return True

    def reset(self, slots: Sequence[int], seeds: Sequence[int]) -> Outcome:
        return _joined(*self._call(["reset"], slots, seeds))

    def attach(self, descriptor: int, count: int, rows: Sequence[int]) -> None:
        shares = [(host, rows[n :: self._processes]) for n, host in sorted(self._hosts.items())]
        call_all([(host, 0, "attach", descriptor, count, own) for host, own in shares])
        self._steps: list[Any] = [(host, 0, "step_board") for host, own in shares if own]

    def step_board(self) -> None:
        call_all(self._steps)

    def infos(self, slots: Sequence[int]) -> list[Any]:
        return _in_order(*self._call(["infos"], slots))

    def each(self, method: str, slots: Sequence[int], *values: Sequence[Any]) -> list[Any]:
        return _in_order(*self._call(["each", method], slots, *values))

    def close(self) -> None:
        while self._hosts:
            self._hosts.popitem()[1].close()

    def _call(self, words: list[str], slots: Sequence[int], *values: Any) -> tuple[list[Any], Any]:
        """Each host's answer, and for each slot its place in all of them end to end."""
        shares = defaultdict(list)
        for row, slot in enumerate(slots):
            shares[slot % self._processes].append(row)
        calls: list[Any] = []
        for share, rows in sorted(shares.items()):
            own_slots = [slots[row] // self._processes for row in rows]
            own_values = [[column[row] for row in rows] for column in values]
            calls.append((self._hosts[share], 0, *words, own_slots, *own_values))
        order = [row for _, rows in sorted(shares.items()) for row in rows]
        return call_all(calls), np.argsort(order)


class SubprocEnvs(_Hosts):
    """This process is one of the `processes`, unless each copy needs one to itself.

    A step sends each only a signal. Resets and the infos that somebody reads are pickled.
    """

    has_copies = True

    def __init__(
        self, env_config: EnvConfig, plugins: Sequence[str], spaces: Spaces, processes: int
    ) -> None:
        self._spaces, self._file = spaces, ProcessStatus.shared_file()
        local, is_isolated = (Local, env_config, plugins, spaces), env_config.traits.is_isolated

        def start(number: int) -> Host:
            is_apart = number or is_isolated
            return start_worker(env_config, plugins, [self._file.fileno()]) if is_apart else Host()

        if is_isolated:
            super().__init__(1, start, _Hosts, sys.maxsize, _fork, *local)
        else:
            super().__init__(processes, start, *local)

    def renew(self, uses: Sequence[Use]) -> bool:
        self._board = Board(self._file.fileno(), self._spaces, len(uses))
        super().renew(uses)
        self.attach(self._file.fileno(), len(uses), range(len(uses)))
        return True

    def step(self, slots: Sequence[int], actions: Any) -> Outcome:
        self._board.ask(slots, actions)
        self.step_board()
        return self._board.read(slots, self.infos)

    def close(self) -> None:
        super().close()
        self._file.close()


def start_worker(
    env_config: EnvConfig, plugins: Sequence[str], files: Sequence[int] = ()
) -> Worker:
    """One that can make the environment, and has not yet."""
    worker = Worker(__name__, threads=1, files=files)
    try:
        worker.prepare([env_config.names(), plugins], env_config.live)
    except BaseException:
        worker.close()
        raise
    return worker


def _fork(number: int) -> Fork:
    return Fork()


def _in_order(parts: list[Any], back: Any) -> list[Any]:
    answers = [answer for part in parts for answer in part]
    return [answers[row] for row in back]


def _joined(parts: list[Outcome], back: Any) -> Outcome:
    def join(arrays: list[Any]) -> Any:
        return None if arrays[0] is None else np.concatenate(arrays)[back]

    return Outcome(
        {key: join([part.observation[key] for part in parts]) for key in parts[0].observation},
        join([part.reward for part in parts]),
        join([part.terminated for part in parts]),
        join([part.truncated for part in parts]),
        join([part.mask for part in parts]),
        _in_order([part.infos for part in parts], back),
        join([part.score for part in parts]),
    )
