"""Many copies of an environment, in this process or in others, built once and used again."""

import contextlib
import json
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import torch

from cavvy.contracts import Environments, Outcome
from cavvy.engine.envs.answers import require_categories
from cavvy.engine.envs.config import EnvConfig
from cavvy.engine.envs.copies import Use
from cavvy.engine.envs.instances import Instances
from cavvy.engine.envs.parallel.local import Local
from cavvy.engine.envs.parallel.pool import Pool
from cavvy.engine.envs.parallel.subprocesses import SubprocEnvs
from cavvy.engine.envs.traits import Traits
from cavvy.engine.envs.vector.batch import Vectors
from cavvy.engine.processes.watchdog import close_all, guarded
from cavvy.registry.catalog import Catalog
from cavvy.spaces import Spaces

_CPU = torch.device("cpu")
_SIGNAL_SECONDS = 5e-5  # What each further process adds to a step.
_WORTH_STARTING_SECONDS = 10


def useful_processes(traits: Traits, slots: int, steps: float, cores: int) -> int:
    """How many step `slots` copies soonest, if each is to take about so many `steps`."""
    seconds = traits.step_seconds * slots
    if not (traits.can_be_sent and seconds * steps > _WORTH_STARTING_SECONDS):
        return 1
    return max(1, min(cores, math.isqrt(int(seconds / _SIGNAL_SECONDS))))


class Batch(Environments, Protocol):
    has_copies: bool

    def each(self, method: str, slots: Sequence[int], *values: Sequence[Any]) -> list[Any]:
        """Call a method of the `Copy` in each slot, with that slot's entry of all `values`."""


class Spares:
    """The batches that a process has built and is not using. It serves one job."""

    def __init__(self) -> None:
        self._idle: defaultdict[str, list[tuple[int, Any]]] = defaultdict(list)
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
        width: int = 1,
        device: torch.device = _CPU,
    ) -> Iterator[Batch | Vectors]:
        """A slot for each seed, as good as new. `processes` never changes a result.

        Each member has `width` neighbouring slots, and acts on `device`.
        """
        traits, uses = env_config.traits, uses or [Use(seed) for seed in seeds]
        spaces = spaces.whole
        is_plain = not (
            spaces.agents or traits.vector or (traits.is_isolated and env_config.is_wrapped)
        )
        if is_plain and (own := env_config.batch(Catalog(plugins), spaces, seeds)):
            if not env_config.is_wrapped:
                with contextlib.closing(_Guarded(own[0], spaces)) as guarded_batch:
                    yield guarded_batch
                return
            with contextlib.closing(Local(env_config, plugins, spaces, Pool(*own))) as wrapped:
                wrapped.renew(uses)
                yield wrapped
            return
        processes = 1 if traits.is_isolated or traits.vector else min(processes, len(seeds))
        key = json.dumps([env_config.names(), processes, traits.vector], default=repr)
        if traits.is_unique or traits.vector == "each process":
            self._close(self._unique - {key})
            self._unique = {key}
        if idle := self._idle[key]:
            idle.sort(key=lambda pair: -abs(pair[0] - len(seeds)))
            size, held = idle.pop()
        elif traits.vector:
            size, held = 0, Instances(env_config, plugins, spaces)
        elif traits.is_isolated or processes > 1:
            size, held = 0, SubprocEnvs(env_config, plugins, spaces, processes)
        else:
            size, held = 0, Local(env_config, plugins, spaces)
        try:
            if traits.vector:
                yield held.batch(uses, width, device)
            else:
                held.renew(uses)
                yield held
        except BaseException:
            held.close()
            raise
        idle.append((max(size, len(seeds)), held))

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
