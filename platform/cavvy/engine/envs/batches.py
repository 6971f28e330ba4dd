"""Many copies of an environment, in this process or in others, built once and used again."""

import contextlib
import json
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

import numpy as np

from cavvy.contracts import Environments, Outcome
from cavvy.engine.envs.answers import require_categories
from cavvy.engine.envs.config import EnvConfig
from cavvy.engine.envs.copies import Copy, Use
from cavvy.engine.envs.looped import Looped
from cavvy.engine.envs.teams import LoopedTeams
from cavvy.engine.processes.forks import Fork
from cavvy.engine.processes.watchdog import close_all, guarded
from cavvy.engine.processes.workers import Host, Worker, call_all
from cavvy.registry.catalog import Catalog
from cavvy.spaces import Spaces


class Batch(Environments, Protocol):
    has_copies: bool

    def each(self, method: str, slots: Sequence[int], *values: Sequence[Any]) -> list[Any]:
        """Call a method of the `Copy` in each slot, with that slot's entry of all `values`."""


class Spares:
    """The batches that a process has built and is not using. It serves one job."""

    def __init__(self) -> None:
        self._idle: defaultdict[str, list[tuple[int, Local | SubprocEnvs]]] = defaultdict(list)
        self._unique: set[str] = set()

    @contextlib.contextmanager
    def lend(
        self,
        env_config: EnvConfig,
        plugins: Sequence[str],
        spaces: Spaces,
        seeds: Sequence[int],
        uses: Sequence[Use] | None = None,
        processes: int = 1,
    ) -> Iterator[Batch]:
        """A slot for each seed, as good as new. `processes` never changes a result."""
        if not spaces.agents and (own := env_config.batch(Catalog(plugins), spaces, seeds)):
            with contextlib.closing(_Guarded(own, spaces)) as guarded_batch:
                yield guarded_batch
            return
        processes = min(processes, len(seeds)) if not env_config.traits.is_isolated else 1
        key = json.dumps([env_config.names(), processes], default=repr)
        if env_config.traits.is_unique:
            self._close(self._unique - {key})
            self._unique = {key}
        if idle := self._idle[key]:
            idle.sort(key=lambda pair: -abs(pair[0] - len(seeds)))
            size, batch = idle.pop()
        else:
            size, batch = 0, _new_batch(env_config, plugins, spaces, processes)
        try:
            batch.renew(uses or [Use(seed) for seed in seeds])
            yield batch
        except BaseException:
            batch.close()
            raise
        idle.append((max(size, len(seeds)), batch))

    def close(self) -> None:
        self._close(set(self._idle))

    def _close(self, keys: set[str]) -> None:
        for key in keys:
            while self._idle[key]:
                self._idle[key].pop()[1].close()


class _Guarded:
    """A connector's own batch."""

    has_copies = False

    def __init__(self, batch: Environments, spaces: Spaces) -> None:
        self._batch, self._leaves = batch, spaces.observations.leaves

    def reset(self, slots: Sequence[int], seeds: Sequence[int]) -> Outcome:
        with guarded("reset"):
            return self._checked(self._batch.reset(slots, seeds))

    def step(self, slots: Sequence[int], actions: Any) -> Outcome:
        with guarded("step"):
            return self._checked(self._batch.step(slots, actions))

    def each(self, method: str, slots: Sequence[int], *values: Sequence[Any]) -> list[Any]:
        return [None] * len(slots)

    def close(self) -> None:
        close_all([self._batch])

    def _checked(self, outcome: Outcome) -> Outcome:
        require_categories(self._leaves, outcome.observation, outcome.terminated)
        return outcome


class Local:
    """Copies in this process."""

    has_copies = True

    def __init__(self, env_config: EnvConfig, plugins: Sequence[str], spaces: Spaces) -> None:
        self._env_config, self._catalog, self._spaces = env_config, Catalog(plugins), spaces
        self._copies: list[Copy] = []

    def renew(self, uses: Sequence[Use]) -> bool:
        """False if that takes a new process."""
        copies = self._copies
        for slot, use in enumerate(uses):
            if slot == len(copies):
                copies.append(Copy(self._env_config, self._catalog, use))
            elif not copies[slot].renew(use):
                if self._env_config.traits.is_isolated:
                    return False
                close_all([copies.pop(slot)])
                copies.insert(slot, Copy(self._env_config, self._catalog, use))
        looped = (LoopedTeams if self._spaces.agents else Looped)(copies, self._spaces)  # type: ignore[arg-type]
        self.reset, self.step = looped.reset, looped.step
        return True

    def each(self, method: str, slots: Sequence[int], *values: Sequence[Any]) -> list[Any]:
        rows = zip(slots, *values, strict=True)
        return [getattr(self._copies[slot], method)(*own) for slot, *own in rows]

    def close(self) -> None:
        close_all(self._copies)
        self._copies = []


class SubprocEnvs:
    """Slots dealt round among up to `processes` hosts, which step at the same time.

    `start` gives the host with a number, and `inner` makes the batch that it holds.
    """

    has_copies = True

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

    def step(self, slots: Sequence[int], actions: Any) -> Outcome:
        return _joined(*self._call(["step"], slots, actions))

    def each(self, method: str, slots: Sequence[int], *values: Sequence[Any]) -> list[Any]:
        parts, back = self._call(["each", method], slots, *values)
        answers = [answer for part in parts for answer in part]
        return [answers[row] for row in back]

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


def start_worker(env_config: EnvConfig, plugins: Sequence[str]) -> Worker:
    """One that can make the environment, and has not yet."""
    worker = Worker(__name__, threads=1)
    try:
        worker.prepare([env_config.names(), plugins], env_config.live)
    except BaseException:
        worker.close()
        raise
    return worker


def _new_batch(
    env_config: EnvConfig, plugins: Sequence[str], spaces: Spaces, processes: int
) -> Local | SubprocEnvs:
    local = Local, env_config, plugins, spaces
    if env_config.traits.is_isolated:
        forks = SubprocEnvs, sys.maxsize, _fork, *local
        return SubprocEnvs(1, lambda _: start_worker(env_config, plugins), *forks)
    if processes > 1:
        return SubprocEnvs(
            processes, lambda n: start_worker(env_config, plugins) if n else Host(), *local
        )
    return Local(env_config, plugins, spaces)


def _fork(number: int) -> Fork:
    return Fork()


def _joined(parts: list[Outcome], back: Any) -> Outcome:
    def join(arrays: list[Any]) -> Any:
        return None if arrays[0] is None else np.concatenate(arrays)[back]

    infos = [info for part in parts for info in part.infos]
    return Outcome(
        {key: join([part.observation[key] for part in parts]) for key in parts[0].observation},
        join([part.reward for part in parts]),
        join([part.terminated for part in parts]),
        join([part.truncated for part in parts]),
        join([part.mask for part in parts]),
        [infos[row] for row in back],
        join([part.score for part in parts]),
    )
