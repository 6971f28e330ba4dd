"""One copy of an environment, with whatever its traits call for around each reset and step."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from cavvy.engine.envs.config import EnvConfig
from cavvy.engine.envs.generators import GlobalGenerators
from cavvy.engine.envs.layers import TrueRewards, is_well_known, layers
from cavvy.engine.envs.state import EnvState, Marks, differing
from cavvy.engine.envs.statistics import Statistics, freeze, thaw
from cavvy.engine.envs.steering import Request, Steering
from cavvy.engine.envs.vector.conventions import Vector
from cavvy.engine.processes.watchdog import guarded
from cavvy.registry.catalog import Catalog


class Use(NamedTuple):
    """What a copy is wanted for."""

    seed: int
    """Seeds the global generators while it is built. A member's copies have the same."""
    training: bool = True
    statistics: Statistics | None = None
    """What its wrappers start from in training, and keep to otherwise."""
    same_start: bool = False
    """Whether every episode begins from the state in which it was built."""
    is_steered: bool = False
    """Whether callbacks may change it."""


class Copy:
    """Stands in for the environment. A tidy one's `step` is called directly."""

    def __init__(
        self,
        env_config: EnvConfig,
        catalog: Catalog,
        use: Use,
        make: Callable[[], Any] | None = None,
    ) -> None:
        self._traits = traits = env_config.traits
        with (building := GlobalGenerators(use.seed)):
            self.env = make() if make else env_config.make(catalog)
        self._built_with = use.seed if building.used() else None
        self._generators = GlobalGenerators(0, traits.generators) if traits.generators else None
        self._state = self._new_state(use)
        self._first: tuple[Any, Marks] | None = None
        """The seed of its first reset, and its attributes after that."""
        self._carried, self._is_used = set(traits.carried), False
        self._start: Marks | None = None
        """Before the reset that began this episode."""
        self._frozen: list[Any] = []
        self._adopted: dict[int, Statistics] = {}
        """The statistics that it took over in this episode, under the steps taken by then."""
        self._due: dict[int, Statistics] = {}
        """The same, for the episode that is being replayed."""
        self._requests: list[tuple[int, Request]] = []
        """What callbacks asked of it in that episode, under the steps taken by then."""
        self._steps = 0
        self._begin(use)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.env, name)

    def renew(self, use: Use) -> bool:
        """Make it as good as new, or say that it has to be built again."""
        is_new = self._built_with in (None, use.seed) and not self._steering
        if self._steering and self._state and self._traits.is_unique:
            self._state.load({})
        if self._is_used and (self._traits.carries_state or self.has_drifted()):
            is_new &= not self._traits.unsaved and self._rewind()
        self._begin(use)
        return is_new or self._traits.is_unique

    def reset(self, seed: Any) -> Any:
        state = self._state
        if state and self._use.same_start and self._is_used and self._carried:
            state.rewind(self._carried - set(self._traits.statistics))
        is_carried = state and self._use.training and self._traits.carries_state
        self._start = state.snapshot() if state and is_carried else None
        if self._steering:
            self._steering.next_episode()
        self._is_used, self._steps, self._adopted = True, 0, {}
        if self._generators:
            self._generators.seed(seed[0] if isinstance(seed, list) else seed)
        result = self._call(self.env.reset, seed=seed)
        if state and self._first is None:
            self._first = seed, state.marks()
        return result

    def has_drifted(self) -> bool:
        """Whether state has outlasted a reset after all, which the probe did not get to see."""
        if self._is_used and not self._carried:
            self._find_more_carried()
            self._is_used = bool(self._carried)
        return self._is_used

    def statistics(self) -> Statistics | None:
        return self._state.get(self._traits.statistics) if self._state else None

    def adopt(self, statistics: Statistics) -> None:
        """Take over another member's statistics, in the middle of an episode."""
        if self._state:
            self._state.set(statistics)
            self._adopted[self._steps] = statistics

    def steer(self, request: Request) -> Any:
        if request.action != "get":
            assert self._state
            self._steering.add(self._steps, request)
            self._start = self._start or self._state.snapshot()
        with guarded("callback"):
            return self._call(request.apply, self.env)

    def state(self) -> dict[str, Any] | None:
        """Its data now and, if that is known, before the reset that began this episode."""
        if self._state is None:
            return None
        with guarded("state_dict"):
            now, others = self._state.changes()
            start = now if self._start is None else self._state.changes_at(self._start, now)
        others = {path: own for path, own in others.items() if path in self._traits.carried}
        steering = {"steering": self._steering.state()} if self._steering else {}
        return {"start": start, "now": now, "others": others, "adopted": self._adopted} | steering

    def before_replay(self, saved: dict[str, Any] | None) -> None:
        if self._state and saved:
            steering = saved.get("steering", {})
            if saved["start"] or steering:
                with guarded("reset"):  # What a first reset sets up must exist before data does.
                    self.reset(0)
            for request in steering.get("earlier", ()):
                self.steer(Request(*request))
            self._requests = [(step, Request(*own)) for step, own in steering.get("present", ())]
            with guarded("load_state_dict"):
                self._state.load(saved["start"])
            self._due = dict(saved["adopted"])

    def after_replay(self, saved: dict[str, Any] | None) -> list[str]:
        """Returns the names of what could not be restored."""
        self._due = {}
        self._redo_requests(math.inf)
        if not (self._state and saved):
            return self._traits.carried or self._traits.unsaved
        with guarded("load_state_dict"):
            self._state.load(saved["now"])
        self._adopted = saved["adopted"]
        lost = [*self._state.strangers(saved["now"]), *self._state.unlike(saved["others"])]
        return [*self._traits.unsaved, *lost]

    def _new_state(self, use: Use) -> EnvState | None:
        """A tidy environment from a well-known library needs none."""
        is_tidy = all(map(is_well_known, layers(self.env).values()))
        if is_tidy and not (self._traits.carries_state or use.is_steered):
            return None
        with guarded("constructor"):
            return EnvState(self.env, self._traits.is_isolated, self._traits.carried)

    def _find_more_carried(self) -> None:
        if self._state and self._first:
            with guarded("reset"):
                self.reset(self._first[0])
            self._carried |= differing(self._state.marks(), self._first[1])

    def _rewind(self) -> bool:
        assert self._state
        with guarded("load_state_dict"):
            self._state.rewind(self._carried)
        self._find_more_carried()
        with guarded("load_state_dict"):
            self._is_used = bool(self._state.rewind(self._carried))
        return not self._is_used

    def _begin(self, use: Use) -> None:
        self._use, self._start, self._steering = use, None, Steering()
        self._requests = []
        if use.is_steered and self._state is None:
            self._state = self._new_state(use)
        thaw(self._frozen)
        self._frozen = []
        for layer in layers(self.env).values():
            if isinstance(layer, TrueRewards | Vector):
                layer.training = use.training
        if self._state and use.statistics and use.training:
            self._state.set(use.statistics)
        elif self._state and use.statistics:
            self._frozen = freeze(self.env, self._state, use.statistics)
        is_plain = not (self._generators or self._traits.statistics or use.is_steered)
        self.step = self.env.step if is_plain else self._step

    def _redo_requests(self, up_to: float) -> None:
        while self._requests and self._requests[0][0] <= up_to:
            self.steer(self._requests.pop(0)[1])

    def _step(self, action: Any) -> Any:
        self._redo_requests(self._steps)
        if self._steps in self._due:
            self.adopt(self._due[self._steps])
        self._steps += 1
        return self._call(self.env.step, action)

    def _call(self, method: Any, *arguments: Any, **options: Any) -> Any:
        if self._generators is None:
            return method(*arguments, **options)
        with self._generators:
            return method(*arguments, **options)
