"""Demonstration sessions: a person plays an environment that has a process of its own."""

import contextlib
import getpass
import math
import os
import secrets
import signal
import threading
import time
from dataclasses import replace
from typing import Any, Self

from cavvy.contracts import Origin
from cavvy.contracts.records.targets import Target
from cavvy.engine.envs.config import TRAINING, episode_seed
from cavvy.engine.processes.workers import Worker
from cavvy.errors import CavvyError, InputError, RunError
from cavvy.feedback import ledger, session_process
from cavvy.feedback.dataset_cache import DatasetCache, checked_action
from cavvy.feedback.environments import KnownEnvironment, config_of, known_environments, untried
from cavvy.feedback.session_episodes import Keeper, Take
from cavvy.feedback.session_process import Moment
from cavvy.feedback.translators import translate
from cavvy.spaces import Spaces
from cavvy.specs.jobs import EvaluateSpec

MOST, IDLE = "CAVVY_MAX_SESSIONS", "CAVVY_SESSION_IDLE_SECONDS"
_STARTING_SECONDS = 180
_NO_SCREEN = {"SDL_VIDEODRIVER": "dummy", "SDL_AUDIODRIVER": "dummy"}

_open: set["Session"] = set()
_admitting = threading.Lock()


def open_session(
    env: Any,
    dataset: str,
    *,
    rater: str | None = None,
    seed: int | None = None,
    patience: float = 30,
    opponent: Any = None,
    seat: str | None = None,
    **options: Any,
) -> "Session":
    """Start an environment at its first episode. Episodes that are kept go to `dataset`.

    `env` is a known environment or its name, or a reference with `env_args`, `wrappers` and
    `plugins`. A step or reset that takes more than `patience` seconds ends the session.

    In a game, the person takes the `seat` of one agent, by default the first. The policy `opponent`
    takes the others, and by default moves at random.
    """
    if isinstance(env, str) and not options:
        env = next((own for own in known_environments() if own.name == env), env)
    if options or not isinstance(env, KnownEnvironment):
        env = untried(env, options)
    if not 0 < patience < 1e6:
        raise InputError(f"'patience' should be a number of seconds, not {patience}.", "patience")
    rater = getpass.getuser() if rater is None else rater
    rater = translate("demonstration", "any", rater, False, {}).rater
    seed = secrets.randbelow(10**6) if seed is None else _checked_seed(seed)
    opponent = opponent and EvaluateSpec.parse({"policy": opponent}).policy
    return Session(env, dataset, rater, seed, patience, opponent, seat)


class Session:
    """Made by `open_session`. Any thread may call it, and calls take turns."""

    def __init__(
        self,
        env: KnownEnvironment,
        dataset: str,
        rater: str,
        seed: int,
        patience: float,
        opponent: str | None,
        seat: str | None,
    ) -> None:
        self.opponent, self.seat = opponent, seat
        self._keeper = Keeper(dataset, Origin(env.env, env.env_args, env.wrappers))
        self._keeper.existing()
        self.env, self.dataset, self.rater, self.seed = env, self._keeper.name, rater, seed
        self.kept: list[Target] = []
        self.episodes = 0
        """How many have begun."""
        self.ending: str | None = None
        """Why it has ended, once it has."""
        self._patience, self._idle = patience, _limit(IDLE, 600)
        self._lock, self._ended = threading.RLock(), threading.Event()
        self._group: int | None = None
        with _admitting:
            if len(_open) >= (most := int(_limit(MOST, 8))):
                raise InputError(f"{most} sessions are open, which is the most. End one first.")
            self._worker = Worker(session_process.__name__, 1, _NO_SCREEN)
            _open.add(self)
        try:
            self._start(env)
        except BaseException:
            self.close()
            raise
        threading.Thread(target=self._watch, daemon=True).start()

    @property
    def steps(self) -> int:
        """Of the present episode."""
        return len(self._take.actions)

    @property
    def total_reward(self) -> float:
        return self._take.total_reward

    @property
    def can_keep(self) -> bool:
        return self.steps > 0 and self._stored is None

    def reset(self, seed: int | None = None) -> Moment:
        """Begin the next episode, and discard the present one unless it has been kept."""
        with self._lock:
            own = episode_seed(TRAINING, self.seed, self.episodes)
            seed = own if seed is None else _checked_seed(seed)
            now: Moment = self._call(self._patience, "play", "reset", seed, self._patience)
            self.now = now
            self._take = Take(self.now, seed, self._rate)
            self._stored: Target | None = None
            self.episodes += 1
            return now

    def step(self, action: Any) -> Moment:
        """Take an action, or one of `spaces.action_names`. An illegal one changes nothing."""
        with self._lock:
            self._require_alive()
            if self.now.done or self._stored:
                raise InputError("The episode is over. Keep it if you wish, and reset.")
            try:
                action = checked_action(self.spaces, action, self.now.mask)
            except (ValueError, OverflowError) as error:
                raise InputError(f"That cannot be played: {error}.", "action") from None
            now: Moment = self._call(self._patience, "play", "step", action, self._patience)
            self.now = now
            self._take.add(action, now)
            return now

    def keep(self) -> Target:
        """Commit the present episode as it stands, once. This works after the session has ended."""
        with self._lock:
            if not self.steps:
                raise InputError("There is nothing to keep before the first step.")
            self._used = time.monotonic()
            if self._stored is None:
                agent = self.seat if self.spaces.agents else None
                episode = replace(self._take.episode(), agent=agent)
                self._stored = self._keeper.add(episode, self.spaces)
                self.kept.append(self._stored)
            cache = DatasetCache(self._keeper.workspace)
            record = translate("demonstration", self._stored, self.rater, False, {})
            ledger.save(cache, [cache.checked(record)])
            return self._stored

    def is_alive(self) -> bool:
        """Whether it can still be played. If not, `ending` says why. Asking is no activity."""
        if self._lock.acquire(blocking=False):  # Or else a call is under way, and will find out.
            try:
                if not self.ending and self._worker.has_answer(0):
                    self._worker.receive()
            except CavvyError as error:
                self._end(_crash(error))
            finally:
                self._lock.release()
        return self.ending is None

    def close(self) -> None:
        self._end("The session has been closed.")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _start(self, env: KnownEnvironment) -> None:
        self._worker.prepare([env.env, env.env_args, env.wrappers, env.plugins, self.opponent])
        made = (
            config_of(env).portable(),
            env.plugins,
            env.folders,
            self.opponent,
            self.seat,
            self.seed,
        )
        self._call(_STARTING_SECONDS, session_process.Played, *made)
        spaces, self._rate, self._group, self.seat = self._call(_STARTING_SECONDS, "describe")
        self.spaces = Spaces.from_json(spaces)
        self._keeper.existing(self.spaces)
        self.reset()

    def _require_alive(self) -> None:
        if self.ending:
            raise RunError(self.ending)

    def _call(self, seconds: float, action: Any, *arguments: Any) -> Any:
        self._require_alive()
        try:
            self._worker.send(0, action, *arguments)
            if self._worker.has_answer(seconds):
                answer, self._used = self._worker.receive(), time.monotonic()
                return answer
            self._end(f"The environment hung: it gave no answer in {seconds:g} s.")
        except RunError as error:
            self._end(_crash(error))
        except BaseException:  # An answer that was never read would be taken for the next call's.
            self._end("The session was interrupted.")
            raise
        raise RunError(self.ending or "")

    def _watch(self) -> None:
        while not self._ended.wait(min(1, self._idle / 4)) and self.is_alive():
            with self._lock:
                if time.monotonic() - self._used > self._idle:
                    self._end(f"The session ended after {self._idle:g} s without a move.")

    def _end(self, reason: str) -> None:
        with self._lock:
            if self.ending:
                return
            self._worker.close()
            if self._group:  # What the environment started and left behind.
                with contextlib.suppress(OSError):
                    os.killpg(self._group, signal.SIGKILL)
            _open.discard(self)
            self.ending = reason
            self._ended.set()


def _crash(error: CavvyError) -> str:
    return f"The environment crashed. {error}".replace("A worker process", "Its process")


def _checked_seed(seed: Any) -> int:
    if isinstance(seed, bool) or not hasattr(seed, "__index__") or not 0 <= seed < 2**62:
        raise InputError(f"A seed is a whole number from 0, not {seed!r}.", "seed")
    return int(seed)


def _limit(variable: str, default: int) -> float:
    text = os.environ.get(variable) or str(default)
    with contextlib.suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise InputError(f"{variable} should be a number above 0, not '{text}'.")
