"""The probe: a few random episodes in two copies, which show how an environment behaves.

One copy plays alone. A second plays the same episodes, while the first plays others in between. If
they do not agree, the test is repeated with a process for each copy.
"""

import contextlib
import functools
import gc
import itertools
import json
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from cavvy.engine.envs import familiar
from cavvy.engine.envs.config import EnvConfig
from cavvy.engine.envs.generators import GlobalGenerators
from cavvy.engine.envs.instances import saves_episodes
from cavvy.engine.envs.owners import is_shared
from cavvy.engine.envs.parallel.subprocesses import start_worker
from cavvy.engine.envs.probe_episodes import Facts, ProbeCopy, Seen
from cavvy.engine.envs.traits import Copies, Traits
from cavvy.engine.processes.forks import Fork
from cavvy.engine.processes.watchdog import renew_limit
from cavvy.engine.processes.workers import Host, call_all
from cavvy.errors import CavvyError, InputError
from cavvy.references.objects import ImportContext
from cavvy.spaces import Spaces

_LONGEST, _LONGEST_WELL_KNOWN = 1000, 16
_ENOUGH_STEPS, _MOST_EPISODES = 64, 16
_EPISODE_SECONDS, _SLOW_EPISODE_SECONDS = 0.1, 2.0
_SLOW_BUILD_SECONDS = 1.0
_OUT_OF_SIGHT = "state that is in no attribute"

Script = list[tuple[int, int]]
"""The number of each episode, and how many steps of it to take."""
Trace = list[list[Seen]]

_spoiled: dict[str, tuple[bytes | None, bytes | None]] = {}
"""Environments that a probe in this process found to need one of their own, with the objects
from a script that they name, as those were before it and after."""


class _Finding(NamedTuple):
    spaces: Spaces
    traits: Traits
    is_suspect: bool
    """Whether copies changed a class or a module, and may have hidden what came of it."""


def probe(
    env_config: EnvConfig, plugins: Sequence[str], isolate: bool = False
) -> tuple[EnvConfig, Spaces]:
    """The same with its traits, ready for other processes, and the environment's spaces."""
    env_config, spaces = _examined(env_config, plugins, isolate)
    traits = env_config.traits
    traits.can_be_sent = _live(env_config, plugins) is not None
    if traits.vector and traits.is_isolated:
        # It is never built anew or put back, so what it carries is its own affair.
        traits.vector, traits.carries_state = "each process", False
        traits.carried, traits.unsaved = list(traits.statistics), []
    elif traits.vector and traits.repeatable and not env_config.filmed:
        traits.saves_episodes = saves_episodes(env_config, plugins, spaces)
    return env_config, spaces


def _examined(
    env_config: EnvConfig, plugins: Sequence[str], isolate: bool
) -> tuple[EnvConfig, Spaces]:
    renew_limit()
    env_config = replace(env_config.portable(), traits=Traits())
    key, live = json.dumps(env_config.names(), default=repr), _live(env_config, plugins)
    here = None
    if key in _spoiled and live == _spoiled[key][1]:
        live = _spoiled[key][0]
    if not isolate and key not in _spoiled:
        if known := familiar.recall(env_config, plugins):
            return replace(env_config, traits=known[0]), known[1]
        here = Examination(env_config, plugins, Host).run()
        env_config = env_config.portable()  # Making it may have registered it.
        if here.traits.repeatable and not here.traits.is_isolated and not here.is_suspect:
            familiar.remember(env_config, plugins, here.traits, here.spaces)
            return replace(env_config, traits=here.traits), here.spaces
        gc.collect()  # A copy with no `close` may hold a port until it is gone.
    must_isolate = here is None or here.traits.is_isolated or here.is_suspect
    try:
        apart = _in_forks(replace(env_config, live=live), plugins)
    except InputError as error:
        if here is None:
            raise
        if not must_isolate:  # It cannot be sent, and nothing says that it has to be.
            return replace(env_config, traits=here.traits), here.spaces
        advice = "To keep it out of Cavvy's own process, set isolate_envs=true."
        raise InputError(f"Each copy needs a process of its own. {error} {advice}", "env") from None
    if here and not must_isolate and not apart.traits.repeatable and not apart.traits.is_isolated:
        return replace(env_config, traits=here.traits), here.spaces
    if here:
        _spoiled[key] = live, _live(env_config, plugins)
    copies: Copies = "one per machine" if apart.traits.is_isolated else "one per process"
    return replace(env_config, traits=replace(apart.traits, copies=copies), live=live), apart.spaces


def _live(env_config: EnvConfig, plugins: Sequence[str]) -> bytes | None:
    with contextlib.suppress(InputError):
        return ImportContext.pack([env_config.names(), plugins]).live
    return None


def _in_forks(env_config: EnvConfig, plugins: Sequence[str]) -> _Finding:
    with contextlib.closing(start_worker(env_config, plugins)) as worker:
        call_all([(worker, 0, Examination, env_config, plugins, Fork)])
        found: _Finding = call_all([(worker, 0, "run")])[0]
        return found


class Examination:
    """With each copy in a new `host`. Copies that cannot live side by side come out as isolated."""

    def __init__(self, env_config: EnvConfig, plugins: Sequence[str], host: type[Host]) -> None:
        self._env_config, self._plugins, self._new_host = env_config, plugins, host
        self._is_apart = host is not Host

    def run(self) -> _Finding:
        with GlobalGenerators(0), contextlib.ExitStack() as stack:
            started = time.monotonic()
            first = stack.enter_context(self._open())
            try:
                # A device may make the second wait for ever.
                second = stack.enter_context(self._open(5 + 10 * (time.monotonic() - started)))
            except CavvyError:
                second = None
            alone = second or first
            script, trace = _explore(alone, first("facts").is_well_known)
            facts: Facts = alone("facts")
            for copy in (first, second) if second else ():
                copy("keep_apart", facts.generators)
            again = _play(first, script, disturber=second) if second else None
            traits = self._traits(facts, script, trace, again)
            if traits.carries_state:
                self._study_state(alone, traits, script, trace)
            if len(facts.spaces.seats) > 1:
                traits.cancels, traits.absent = alone("try_games")
        if self._is_apart and again != trace:
            self._tell_noise_from_neighbours(traits, script, trace, again)
        if not traits.repeatable:  # Then episodes that differ prove nothing.
            traits.carries_state = bool(traits.carried)
            traits.unsaved = [path for path in traits.unsaved if path in traits.carried]
        is_unsure = again != trace or not all(episode[-1].is_over for episode in trace)
        return _Finding(facts.spaces, traits, facts.changes_shared and is_unsure)

    def close(self) -> None:
        """It leaves nothing open."""

    def _traits(self, facts: Facts, script: Script, trace: Trace, again: Trace | None) -> Traits:
        firsts = [own for (number, _), own in zip(script, trace, strict=True) if number == 0]
        depends = any(own[: len(firsts[0])] != firsts[0][: len(own)] for own in firsts)
        carried = [p for p in facts.carried if self._is_apart or not is_shared(p)]
        carries = depends or (bool(carried) and not facts.is_well_known)
        ended = all(episode[-1].is_over for episode in trace)
        longest = max(steps for _, steps in script) if ended else _LONGEST
        return Traits(
            copies="many" if again else "one per process",
            vector=facts.vector,
            seeded=again is None or again[0][0] == trace[0][0],
            repeatable=again in (None, trace),
            carries_state=carries,
            carried=carried if carries else [],
            generators=sorted(facts.generators),
            stacks=facts.stacks,
            info_keys=facts.info_keys,
            time_limit=facts.spaces.time_limit,
            episode_steps=facts.spaces.time_limit or longest,
            slow_to_build=facts.build_seconds > _SLOW_BUILD_SECONDS,
            step_seconds=facts.step_seconds,
        )

    def _study_state(
        self, copy: Callable[..., Any], traits: Traits, script: Script, trace: Trace
    ) -> None:
        traits.statistics, traits.reward_normalizers = copy("statistics")
        with contextlib.suppress(CavvyError):
            traits.unsaved = [_OUT_OF_SIGHT]
            lost, hidden = copy("rewind")
            lost = [path for path in lost if self._is_apart or not is_shared(path)]
            is_same = lost or not traits.repeatable or _play(copy, script[:2]) == trace[:2]
            traits.unsaved = lost if is_same else hidden or [_OUT_OF_SIGHT]

    def _tell_noise_from_neighbours(
        self, traits: Traits, script: Script, trace: Trace, disturbed: Trace | None
    ) -> None:
        """Neighbours are to blame if a copy repeats itself both without them and with them."""
        with self._open() as copy:
            alone = _play(copy, script)
        traits.seeded, traits.repeatable = alone[0][0] == trace[0][0], alone == trace
        if disturbed and traits.repeatable:
            with self._open() as first, self._open() as second:
                _play(second, script)
                traits.repeatable = _play(first, script, disturber=second) == disturbed
            traits.copies = "one per process" if traits.repeatable else "many"

    @contextlib.contextmanager
    def _open(self, wait: float | None = None) -> Iterator[Callable[..., Any]]:
        """A function that calls the methods of a new `ProbeCopy`."""
        with contextlib.closing(self._new_host()) as host:
            call_all([(host, 0, ProbeCopy, self._env_config, self._plugins, wait)])
            yield functools.partial(_ask, host)


def _ask(host: Host, method: str, *arguments: Any) -> Any:
    return call_all([(host, 0, method, *arguments)])[0]


def _explore(copy: Callable[..., Any], is_well_known: bool) -> tuple[Script, Trace]:
    """Episode 0 twice, others until there are enough steps, and then 0 again."""
    script: Script = []
    trace: Trace = []

    def play(number: int) -> None:
        seen, started = [copy("reset", number)], time.monotonic()
        while not seen[-1].is_over and len(seen) <= (
            _LONGEST_WELL_KNOWN if is_well_known else _LONGEST
        ):
            seen.append(copy("step"))
            allowed = _EPISODE_SECONDS if len(seen) > _ENOUGH_STEPS else _SLOW_EPISODE_SECONDS
            if time.monotonic() - started > allowed:
                break
        script.append((number, len(seen) - 1))
        trace.append(seen)

    started = time.monotonic()
    for number in (0, 0, 1, *range(2, 2 if is_well_known else _MOST_EPISODES)):
        is_enough = sum(map(len, trace)) > _ENOUGH_STEPS
        if number < 2 or not (is_enough or time.monotonic() - started > _SLOW_EPISODE_SECONDS):
            play(number)
    copy("note_changes")
    play(0)
    return script, trace


def _play(
    copy: Callable[..., Any], script: Script, disturber: Callable[..., Any] | None = None
) -> Trace:
    disturbances = _disturb(disturber) if disturber else itertools.repeat(None)
    copy("tolerate")
    trace = []
    for number, steps in script:
        seen = [copy("reset", number)]
        while len(seen) <= steps and not seen[-1].is_over:
            next(disturbances)
            seen.append(copy("step"))
        trace.append(seen)
    return trace


def _disturb(copy: Callable[..., Any]) -> Iterator[None]:
    """A step at each turn. Its episodes are cut ever later, so resets fall everywhere."""
    copy("tolerate")
    for number in itertools.count(_MOST_EPISODES):
        is_over = copy("reset", number).is_over
        for _ in range(2 ** min(number - _MOST_EPISODES, 10)):
            is_over = is_over or copy("step").is_over
            yield
            if is_over:
                break
