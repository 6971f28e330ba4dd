"""One copy of an environment that plays at random, and reports digests of what it sees."""

import hashlib
import itertools
import statistics
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from cavvy.engine.envs.config import SEARCHING, EnvConfig, episode_seed
from cavvy.engine.envs.generators import GlobalGenerators
from cavvy.engine.envs.layers import TrueRewards, is_well_known, layers
from cavvy.engine.envs.looped import Looped
from cavvy.engine.envs.owners import is_shared
from cavvy.engine.envs.state import EnvState, Marks, differing
from cavvy.engine.envs.statistics import find_statistics
from cavvy.engine.envs.teams.batch import JOINED, RETURN, LoopedTeams, allocate
from cavvy.engine.envs.teams.roles import ILLEGAL, key_of
from cavvy.engine.envs.traits import Instances
from cavvy.engine.envs.vector.conventions import Vector
from cavvy.engine.processes.watchdog import close_all, patience
from cavvy.outages import Misfit, Raised
from cavvy.registry.catalog import Catalog
from cavvy.spaces import Actions, Spaces

_MOST_KEYS = 1000
_FEW_GAMES, _MOST_GAMES, _MOST_MOVES, _LONGEST_GAME = 4, 24, 3000, 1000
_SMALL_SHARE = 0.1


class Seen(NamedTuple):
    digest: str
    is_over: bool


class Facts(NamedTuple):
    spaces: Spaces
    is_well_known: bool
    build_seconds: float
    step_seconds: float
    generators: set[str]
    carried: list[str]
    """Attributes that differed between two resets with one seed."""
    changes_shared: bool
    """Whether playing changed a class or a module."""
    stacks: list[str]
    info_keys: list[str]
    vector: Instances | None


class _Timed:
    """An environment that notes how long its own steps take."""

    def __init__(self, env: Any) -> None:
        self._env, self.seconds = env, list[float]()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._env, name)

    def step(self, action: Any) -> Any:
        started = time.perf_counter()
        result = self._env.step(action)
        self.seconds.append(time.perf_counter() - started)
        return result


class ProbeCopy:
    """An episode's number decides its seed and its actions. `wait` limits the time to open it.

    It moves the global generators, and leaves it to the caller to put them back.
    """

    def __init__(
        self, env_config: EnvConfig, plugins: Sequence[str], wait: float | None = None
    ) -> None:
        self._env_config, self._generators = env_config, GlobalGenerators(0, restores=False)
        started = time.perf_counter()
        with patience(wait), self._generators:
            self._env = env_config.make(Catalog(plugins))
            self._build_seconds = time.perf_counter() - started
            try:
                self._state = EnvState(self._env, with_shared=True)
                self._met = env_config.meet(self._env)
                self._spaces = self._met.whole
            except BaseException:
                self.close()
                raise
        for layer in layers(self._env).values():
            if isinstance(layer, TrueRewards | Vector):
                layer.training = True
        self._timed = _Timed(self._env)
        looped: Any = LoopedTeams if self._spaces.agents else Looped
        self._looped = looped([self._timed], self._spaces)
        self._generators.seed(0)
        self._used, self._carried = set[str](), set[str]()
        self._changed: set[str] = set()
        self._first: Marks | None = None
        self._is_strict, self._info_keys = True, set[str]()
        self._latest: dict[str, Any] = {}
        self._arrays = allocate(self._spaces, 1)
        leaves = self._spaces.observations.allocate(1)
        self._stacks = [key for key, own in leaves.items() if own.ndim > 2 and own.shape[1] > 1]

    def reset(self, number: int) -> Seen:
        seed = episode_seed(SEARCHING, -2, number)
        self._used |= self._generators.used()
        self._generators.seed(seed)
        self._random = np.random.default_rng(seed)
        seen = self._see(self._looped.reset, [seed])
        if number == 0:
            marks = self._state.marks()
            self._first = self._first or marks
            self._carried |= differing(marks, self._first)
        return seen

    def step(self) -> Seen:
        before, seen = self._latest, self._see(self._looped.step, self._action())
        self._stacks = [
            key
            for key in self._stacks
            if key in before and np.array_equal(before[key][:, 1:], self._latest[key][:, :-1])
        ]
        return seen

    def try_games(self) -> tuple[bool, list[str]]:
        """Whether the sum of the agents' returns hardly varies in random games, though theirs do,
        and which agents never took part.

        No clock decides how many it plays, since the answer changes how members are scored.
        """
        games, moves, absent = list[Any](), 0, np.ones(self._spaces.n_agents, bool)
        while len(games) < _MOST_GAMES and moves < _MOST_MOVES:
            is_over, limit = self.reset(1 + len(games)).is_over, moves + _LONGEST_GAME
            while not is_over and moves < limit:
                is_over, moves = self.step().is_over, moves + 1
            games.append(np.nan_to_num(self._arrays[RETURN][0]))
            absent &= self._arrays[JOINED][0] == 0
            total, each = np.sum(games, axis=1).std(), np.sqrt(np.var(games, axis=0).mean())
            if (
                len(games) >= _FEW_GAMES
                and total > 5 * _SMALL_SHARE * each > 0
                and not absent.any()
            ):
                break
        is_zero_sum = np.allclose(np.sum(games, axis=1), 0) and not np.allclose(games, 0)
        names = (
            list(itertools.compress(self._spaces.agents, absent))
            if absent.sum() < len(absent) - 1
            else []
        )
        return bool(is_zero_sum or total < _SMALL_SHARE * each > 1e-9), names

    def tolerate(self) -> None:
        """From now on another copy may be to blame for what this one returns."""
        self._is_strict = False

    def keep_apart(self, generators: Iterable[str]) -> None:
        """From the next reset on, swap only these. A swap costs more than most steps do."""
        self._used |= self._generators.used()
        self._generators = GlobalGenerators(0, generators, restores=False)

    def facts(self) -> Facts:
        return Facts(
            self._met,
            all(map(is_well_known, layers(self._env).values())),
            self._build_seconds,
            statistics.median(self._timed.seconds or [0.0]),
            self._used | self._generators.used(),
            sorted(self._carried),
            any(map(is_shared, self._carried | self._changed)),
            self._stacks,
            sorted(self._info_keys)[:_MOST_KEYS],
            next(map(_instances, self._vectors()), None),
        )

    def _vectors(self) -> list[Vector]:
        return [layer for layer in layers(self._env).values() if isinstance(layer, Vector)]

    def note_changes(self) -> None:
        """Call it before a reset wipes them."""
        self._changed |= differing(self._state.marks(), self._first or {})

    def statistics(self) -> tuple[list[str], list[str]]:
        with self._generators:
            return find_statistics(self._env, self._state, self._carried)

    def rewind(self) -> tuple[list[str], list[str]]:
        """What could not be put back, and the attributes that cannot even be looked into."""
        hidden = [path for path, mark in self._state.marks().items() if mark is None]
        lost = self._state.rewind(self._carried)
        with self._generators:
            self._env_config.meet(self._env)
        return lost, hidden

    def close(self) -> None:
        close_all([self._env])

    def _see(self, call: Any, argument: Any) -> Seen:
        try:
            with self._generators:
                outcome = call([0], argument)
        except (Raised, Misfit) as error:  # The job will meet it too, if it is not our doing.
            if isinstance(error, Misfit) and self._is_strict:
                raise
            return Seen("error", True)
        self._mask, self._arrays = outcome.mask, outcome.observation
        self._info_keys |= {str(key) for info in outcome.infos for key in info}
        self._latest = {key: outcome.observation[key].copy() for key in self._stacks}
        bare = replace(outcome, observation={}, infos=[], score=None)
        arrays = [*outcome.observation.values(), *vars(bare).values()]
        data = b"".join(own.tobytes() for own in arrays if isinstance(own, np.ndarray))
        is_over = bool(outcome.terminated[0] or outcome.truncated[0])
        return Seen(hashlib.sha256(data).hexdigest()[:16], is_over)

    def _action(self) -> Any:
        spaces, rows = self._spaces, self._spaces.n_agents
        chosen = self._legal(spaces.actions, rows, self._mask)
        for name, role in spaces.roles.items():
            illegal = self._arrays.get(key_of(name, ILLEGAL))
            own = self._legal(role.spaces.actions, rows, None if illegal is None else illegal == 0)
            seats = np.isin(spaces.agents, role.agents)
            chosen[seats, : own.shape[1]] = own[seats]
        return chosen[None] if spaces.agents else spaces.actions.to_env(chosen)

    def _legal(self, actions: Actions, rows: int, mask: Any) -> Any:
        if actions.is_continuous:
            centre, radius = actions.scale
            return centre + radius * self._random.uniform(-1, 1, (rows, actions.size))
        ranks = self._random.random((rows, sum(actions.choices)))
        ranks += 0 if mask is None else mask.reshape(rows, -1)
        each = np.split(ranks, np.cumsum(actions.choices)[:-1], axis=1)
        return np.stack([own.argmax(1) for own in each], axis=1)


def _instances(vector: Vector) -> Instances:
    return "each cohort" if vector.has_independent_copies else "each member"
