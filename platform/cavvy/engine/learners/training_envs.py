"""The environments in which a cohort trains, with the episodes under way and their memory."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from cavvy.engine.agents.learner import Learner
from cavvy.engine.agents.lineup import Lineup
from cavvy.engine.collection import Collection, Fault, is_rare
from cavvy.engine.collector import Collector, episodes_in
from cavvy.engine.envs.batches import Spares, useful_processes
from cavvy.engine.envs.config import TRAINING, episode_seed
from cavvy.engine.envs.copies import Use
from cavvy.engine.envs.statistics import as_weights, statistics_in
from cavvy.engine.envs.steering import Question, Request
from cavvy.engine.episodes import Ledger, SeedOf
from cavvy.engine.plan import Plan
from cavvy.errors import InputError
from cavvy.stacked import State, pack, unpack
from cavvy.stacked.rows import nest, section


class TrainingEnvs:
    """For members with these `seeds`, who have taken `steps`. `state` is a cohort's checkpoint.

    Each member's wrappers start from the statistics among its `weights`, if there are any.
    """

    def __init__(
        self,
        plan: Plan,
        spares: Spares,
        learner: Learner | Lineup,
        seeds: Sequence[int],
        steps: int,
        state: State | None,
        weights: Sequence[State],
    ) -> None:
        self._width = width = learner.n_envs
        self._plan, self._spares, self._device = plan, spares, learner.members.device
        budget = plan.steps or (plan.episodes or math.inf) * plan.env.traits.episode_steps
        self._steps_left = (budget - steps) / width
        self._cores = plan.spare_cores if learner.collects else 1

        def seed_of(slot: int, number: int) -> int:
            return episode_seed(TRAINING, seeds[slot // width], slot % width, number)

        self._seeds = [seed_of(slot, -1 - steps) for slot in range(len(seeds) * width)]
        given = [None if state else statistics_in(own) for own in weights]
        # A learner that never steps its environments has no statistics but those it was given.
        self._has_statistics = bool(plan.env.traits.statistics) and (
            learner.collects or any(given) or "has_statistics" in (state or ())
        )
        pairs = zip(seeds, given, strict=True)
        self._uses = [
            Use(seed, True, own, is_steered=plan.is_steered)
            for seed, own in pairs
            for _ in range(width)
        ]
        self.not_replayed = 0
        """How many environments had to begin a new episode when a checkpoint was restored."""
        self.not_restored: set[str] = set()
        """The state of theirs that it lacked."""
        with contextlib.ExitStack() as self._lease:
            self._borrow()
            self.episodes = self._episodes(learner, seed_of, begins=not state)
            if state:
                self._restore(state)
            self._lease = self._lease.pop_all()
        self.collector = Collector(
            self.episodes,
            self._device,
            learner.memory_size,
            info_keys=plan.log_info,
            keeps_infos=learner.wants_infos,
            outlasts_faults=plan.outlasts_faults,
        )
        self.lost: list[int] = [0] * len(seeds)
        """How many episodes each member has lost to faults."""
        if state and "lost" in state:
            self.lost = state["lost"].tolist()
        if state and "memory" in state:
            self.collector.memory = state["memory"].to(self._device)

    def collect(self, learner: Learner | Lineup) -> Collection:
        return self.collector.collect(learner.explore, learner.length)

    def state(self) -> State:
        state = nest("episodes.", self.episodes.state())
        if any(copies := self._batch.each("state", self.episodes.slots)):
            starts = range(0, len(copies), self._width)
            state["environments"] = pack([copies[start : start + self._width] for start in starts])
        if self._has_statistics:
            state["has_statistics"] = torch.ones(self.episodes.shape[0], dtype=torch.bool)
        if any(self.lost):
            state["lost"] = torch.tensor(self.lost)
        return state | ({} if self.collector.memory is None else {"memory": self.collector.memory})

    def weights(self, row: int) -> State:
        """What a member's policy needs of its wrappers: those of its first environment."""
        if not self._has_statistics:
            return {}
        return as_weights(self._batch.each("statistics", self._slots(row)[:1])[0])

    def load_weights(self, row: int, weights: State) -> None:
        if statistics := statistics_in(weights):
            self._batch.each("adopt", self._slots(row), [statistics] * self._width)

    def steer(self, row: int, request: Request) -> list[Any]:
        if not self._batch.has_copies:
            raise InputError(
                "A callback cannot reach into these environments, since the members share one "
                "batch of them."
            )
        slots = self._slots(row)[: 1 if self._plan.env.traits.vector else None]
        return self._batch.each("steer", slots, [request] * len(slots))

    def ask(self, row: int, function: Callable[[Any], Any]) -> Any:
        """What a function makes of a member's first environment."""
        if isinstance(self, NoTrainingEnvs) or not self._batch.has_copies:
            message = "This buffer calls a method of a single environment, and the run has none."
            raise InputError(message, "settings.buffer")
        return self._batch.each("steer", self._slots(row)[:1], [Question(function)])[0]

    def outlast(self, row: int, fault: Fault, finished: int) -> bool:
        """Go on after a lost episode, unless a member that has `finished` so few loses too many."""
        self.lost[row] += 1
        if goes_on := is_rare(self.lost[row], finished + self._width):
            self.episodes.restart([row * self._width + fault.env])
        return goes_on

    def stop(self, row: int) -> None:
        self.episodes.stop_member(row)

    def begin_anew(self) -> None:
        """Every environment goes on to its next episode."""
        self.episodes.begin_next(range(len(self.lost) * self._width))

    def revive(self, row: int) -> None:
        self.lost[row] = 0
        self.episodes.restart(range(row * self._width, (row + 1) * self._width))

    @contextlib.contextmanager
    def set_aside(self) -> Iterator[None]:
        """Let others use the environments, and then bring training back as a resume does."""
        state = {key: own.clone() for key, own in self.state().items()}
        self._lease.close()
        yield
        self._borrow()
        self.episodes.move_to(self._batch)
        self._restore(state, self._plan.env.traits.repeatable)

    def keep(self, rows: list[int], learner: Learner | Lineup) -> None:
        """Forget every other member. `learner` has only these."""
        self.episodes.keep(rows)
        self.lost = [self.lost[row] for row in rows]
        if self.collector.memory is not None:
            self.collector.memory = self.collector.memory[rows]

    def close(self) -> None:
        self._lease.close()

    def _episodes(self, learner: Learner | Lineup, seed_of: SeedOf, begins: bool) -> Ledger:
        shape = len(learner.members), self._width
        return episodes_in(self._batch, self._plan.spaces, shape, seed_of, begins)

    def _slots(self, row: int) -> list[int]:
        return self.episodes.slots[row * self._width : (row + 1) * self._width]

    def _borrow(self) -> None:
        plan = self._plan
        useful = useful_processes(plan.env.traits, len(self._seeds), self._steps_left, self._cores)
        wanted = self._seeds, self._uses, plan.env_workers or useful, self._width, self._device
        self._batch = self._lease.enter_context(
            self._spares.lend(plan.env, plan.plugins, plan.spaces, *wanted)
        )

    def _restore(self, state: State, may_step: bool = True) -> None:
        slots = self.episodes.slots
        copies: list[Any] = [None] * len(slots)
        if "environments" in state:
            copies = [own for member in unpack(state["environments"]) for own in member]
        self._batch.each("before_replay", slots, copies)
        lost = self.episodes.replay(section("episodes.", state), may_step)
        names = self._batch.each("after_replay", slots, copies)
        self.not_replayed, self.not_restored = len(lost), {n for own in names for n in own or ()}
        self.episodes.begin_next(lost)


class NoTrainingEnvs(TrainingEnvs):
    """Those of a run with no environment: there is nothing to step, to save or to stop."""

    def __init__(self) -> None:
        self.not_replayed, self.not_restored = 0, set()
        self._has_statistics, self._lease = False, contextlib.ExitStack()

    def state(self) -> State:
        return {}

    def steer(self, row: int, request: Request) -> list[Any]:
        raise InputError("This run has no environment for a callback to reach into.")

    def load_weights(self, row: int, weights: State) -> None: ...

    def stop(self, row: int) -> None: ...

    def begin_anew(self) -> None: ...

    def revive(self, row: int) -> None: ...

    def keep(self, rows: list[int], learner: Learner | Lineup) -> None: ...
