"""A cohort: the members that one process stacks, and the training loop that drives them."""

import contextlib
import copy
import time
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from threadpoolctl import threadpool_limits

from cavvy.contracts import Progress
from cavvy.contracts.population import Member, Score
from cavvy.engine.collector import Collector
from cavvy.engine.environments import open_environments
from cavvy.engine.episodes import Episodes
from cavvy.engine.evaluator import Evaluator, Trial
from cavvy.engine.journal import Journal
from cavvy.engine.learner import Learner
from cavvy.engine.plan import Plan
from cavvy.engine.recipe import TRAINING, episode_seed
from cavvy.engine.states import join, nest, section, take
from cavvy.registry.catalog import Catalog
from cavvy.registry.choices import resolve
from cavvy.registry.hooks import Point
from cavvy.stacked import Members, State
from cavvy.store.artifacts import Artifact


class Cohort:
    """Only running members are stacked. One that stops leaves its weights behind and costs
    nothing more; one that fails leaves nothing.
    """

    def __init__(
        self,
        plan: Plan,
        members: Sequence[Member],
        device: str,
        checkpoint: Artifact | None = None,
        weights: Mapping[int, State] | None = None,
    ) -> None:
        self._plan, self._device = plan, torch.device(device)
        self._members = {member.index: member for member in copy.deepcopy(members)}
        self._running = [m for m in self._members.values() if m.status == "running"]
        self._catalog = Catalog(plan.plugins)
        self._evaluator = Evaluator(plan, self._catalog, self._device)
        self._points: list[Point] = []
        state = checkpoint.read_tensors() if checkpoint else None
        self._stopped = {
            index: section(f"stopped.{index}.", state) if state else (weights or {}).get(index, {})
            for index, member in self._members.items()
            if member.status == "completed"
        }
        with contextlib.ExitStack() as self._resources:
            self._resources.enter_context(threadpool_limits(plan.threads))
            self._resources.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(plan.threads)
            if self._device.type == "cuda":
                self._resources.enter_context(torch.cuda.device(self._device))
            if self._running:
                self._start(state, weights)
            self._resources = self._resources.pop_all()

    def advance(self, goal: int) -> None:
        """The training loop: collect and learn until each member has taken `goal` steps."""
        while self._running and self._progress.steps < goal:
            started, learner, before = time.perf_counter(), self._learner, self._progress.steps
            collection = self._collector.collect(learner.explore, learner.agent.steps_per_update)
            failures = {}
            for row, fault in collection.faults.items():
                step = before + fault.time * learner.n_envs + fault.env + 1
                failures[row] = f"{fault.problem} at step {step}, in environment {fault.env}"
            if len(failures) < len(self._running):
                self._journal.add(collection, learner.learn(collection.steps), started)
            steps = self._progress.steps
            for row in learner.diverged():
                failures.setdefault(row, f"its weights became NaN or infinite by step {steps}")
            for ending in collection.endings:
                self._running[ending.member].episodes += 1
            for row, member in enumerate(self._running):
                member.steps = steps
                if row in failures:
                    member.status, member.reason = "failed", failures[row]
                elif self._plan.episodes and member.episodes >= self._plan.episodes:
                    member.status, member.reason = "completed", "played its episodes"
            if self._progress.crossed(self._plan.log_every):
                self._flush()
            self._drop_stopped()

    def report(self, method: str, *args: Any) -> tuple[Any, list[Member], list[Point]]:
        """Call a method, and add each member's standing and the metrics since the last report."""
        answer = getattr(self, method)(*args)
        points, self._points = self._points, []
        return answer, copy.deepcopy(list(self._members.values())), points

    def evaluate(self, trial: Trial, indices: Sequence[int]) -> dict[int, Score]:
        weights = self.weights(indices)
        members = [self._members[index] for index in weights]
        scores = self._evaluator.evaluate(trial, members, list(weights.values())) if members else []
        return dict(zip(weights, scores, strict=True))

    def weights(self, indices: Sequence[int]) -> dict[int, State]:
        """A policy snapshot of each of these members that is here and has not failed."""
        found = {index: own for index, own in self._stopped.items() if index in indices}
        stacked = self._learner.weights() if self._running else {}
        for row, member in enumerate(self._running):
            if member.index in indices:
                found[member.index] = take(stacked, [row])
        return dict(sorted(found.items()))

    def export(self, index: int) -> State:
        return take(self._learner.state(transferable=True), [self._row(index)])

    def adopt(self, index: int, incoming: State) -> None:
        state, row = self._learner.state(transferable=True), self._row(index)
        before, after = range(row), range(row + 1, len(self._running))
        joined = join([take(state, before), incoming, take(state, after)])
        self._learner.restore(joined, transferable=True)

    def reset(self, index: int) -> None:
        fresh = self._new_learner([self._members[index]])
        self.adopt(index, take(fresh.state(transferable=True), [0]))

    def retune(self, index: int, settings: dict[str, Any]) -> None:
        choices = list(self._learner.choices)
        choices[self._row(index)] = resolve(self._catalog, self._plan.agent, settings)
        self._learner.retune(choices)
        self._members[index].settings = settings

    def retire(self, indices: Sequence[int], reason: str) -> None:
        for member in self._running:
            if member.index in indices:
                member.status, member.reason = "completed", reason
        self._drop_stopped()

    def save(self, file: Artifact) -> str:
        """Write everything that resuming needs, and return the file's digest."""
        state: State = {}
        for index, weights in self._stopped.items():
            state |= nest(f"stopped.{index}.", weights)
        if self._running:
            self._flush()
            state |= nest("learner.", self._learner.state())
            state |= nest("episodes.", self._episodes.state())
            if self._collector.memory is not None:
                state["memory"] = self._collector.memory
        return file.write_tensors(state)

    def not_replayed(self) -> int:
        return self._episodes.not_replayed if self._running else 0

    def close(self) -> None:
        self._resources.close()

    def _start(self, state: State | None, weights: Mapping[int, State] | None) -> None:
        plan, seeds = self._plan, [member.seed for member in self._running]
        steps = self._running[0].steps
        self._progress = Progress(steps, steps, plan.steps)
        self._learner = self._new_learner(self._running)
        if state:
            self._learner.restore(section("learner.", state))
        elif weights:
            self._learner.load_weights(join([weights[member.index] for member in self._running]))
        width = self._learner.n_envs

        def seed_of(slot: int, number: int) -> int:
            return episode_seed(TRAINING, seeds[slot // width], slot % width, number)

        environments = open_environments(
            plan.env,
            plan.plugins,
            plan.spaces,
            [seed_of(slot, -1 - steps) for slot in range(len(seeds) * width)],
            processes=plan.env_workers or plan.spare_cores,
            only_if_slow=plan.env_workers is None,
        )
        self._resources.callback(environments.close)
        saved = section("episodes.", state) if state else None
        self._episodes = Episodes(environments, plan.spaces, (len(seeds), width), seed_of, saved)
        self._collector = Collector(
            self._episodes, self._device, self._learner.memory_size, info_keys=plan.log_info
        )
        if state and "memory" in state:
            self._collector.memory = state["memory"].to(self._device)
        self._journal = Journal([member.index for member in self._running], steps)

    def _new_learner(self, members: Sequence[Member]) -> Learner:
        return Learner(
            [resolve(self._catalog, self._plan.agent, member.settings) for member in members],
            Members([member.seed for member in members], self._device),
            self._plan.spaces,
            self._progress,
        )

    def _drop_stopped(self) -> None:
        """Stack the members that still run afresh, without the others."""
        rows = [row for row, member in enumerate(self._running) if member.status == "running"]
        if len(rows) == len(self._running):
            return
        self._flush()
        self._stopped |= self.weights([m.index for m in self._running if m.status == "completed"])
        self._running = [self._running[row] for row in rows]
        state = take(self._learner.state(), rows)
        del self._learner
        if self._running:
            self._learner = self._new_learner(self._running)
            self._learner.restore(state)
            self._episodes.keep(rows)
            if self._collector.memory is not None:
                self._collector.memory = self._collector.memory[rows]
            self._journal = Journal([m.index for m in self._running], self._progress.steps)

    def _flush(self) -> None:
        self._points += self._journal.flush(self._progress.steps)

    def _row(self, index: int) -> int:
        return [member.index for member in self._running].index(index)
