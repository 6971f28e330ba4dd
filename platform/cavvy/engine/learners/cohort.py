"""A cohort: the members that one process stacks, and the training loop that drives them."""

import contextlib
import copy
import gc
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from cavvy.contracts import Progress, ReplayBuffer, RewardSource, Steps
from cavvy.contracts.population import Member, Score
from cavvy.contracts.records.point import Point
from cavvy.engine.agents.learner import LARGE, Learner, compile_with, is_worth_sharing
from cavvy.engine.agents.lineup import Lineup
from cavvy.engine.collection import LOST_EPISODES, Collection
from cavvy.engine.envs.batches import Spares
from cavvy.engine.envs.config import TRAINING, episode_seed
from cavvy.engine.envs.generators import GlobalGenerators
from cavvy.engine.envs.steering import Request
from cavvy.engine.evaluator import EvalConfig, Evaluator, Recorded
from cavvy.engine.learners.assembly import assemble, choose
from cavvy.engine.learners.game_envs import GameEnvs
from cavvy.engine.learners.metric_window import Latest, MetricWindow, note_latest
from cavvy.engine.learners.training_envs import NoTrainingEnvs, TrainingEnvs
from cavvy.engine.learners.validation import validate
from cavvy.engine.plan import Plan
from cavvy.engine.processes.threads import limited_threads
from cavvy.errors import InputError
from cavvy.registry.catalog import Catalog
from cavvy.stacked import Members, State, pack, tree_map, unpack
from cavvy.stacked.compiler.compiled import Compiler
from cavvy.stacked.pages import reuse_freed_memory
from cavvy.stacked.rows import join, nest, section, take, take_over, with_row
from cavvy.store.pieces import StateFile, StoredState

_FEATURES_OF_A_PICTURE = 64 * 64


class Cohort:
    """Only running members are stacked. One that stops leaves its weights behind and costs
    nothing more. One that fails leaves nothing, unless the plan keeps its place.
    """

    _learner: Learner | Lineup
    _training_envs: TrainingEnvs

    def __init__(
        self,
        plan: Plan,
        members: Sequence[Member],
        device: str,
        checkpoint: StateFile | None = None,
        weights: Mapping[int, State] | None = None,
        spares: Spares | None = None,
    ) -> None:
        self._plan, self._device = plan, torch.device(device)
        self._members = {member.index: member for member in copy.deepcopy(members)}
        self._stacked = [member for member in self._members.values() if self._stays(member)]
        self._catalog = Catalog(plan.plugins)
        self._spares = spares or Spares()
        self._evaluator = Evaluator(plan, self._catalog, self._device, self._spares)
        self._generators = GlobalGenerators(episode_seed(TRAINING, *(m.seed for m in members)))
        self._points: list[Point] = []
        self._recording: Iterator[list[Recorded]] = iter(())
        self._compiler = Compiler(not plan.is_quiet) if plan.compiles else None
        self._origin = 0
        """The steps that the members had taken when their present learners were made."""
        state = checkpoint.read() if checkpoint else None
        if self._compiler and state and "uncompiled" in state:
            [self._compiler.problem] = unpack(state["uncompiled"])
        self._stopped = {
            index: section(f"stopped.{index}.", state) if state else (weights or {}).get(index, {})
            for index, member in self._members.items()
            if member.status == "completed"
        }
        with contextlib.ExitStack() as self._resources:
            if spares is None:
                self._resources.callback(self._spares.close)
            self._resources.enter_context(limited_threads(plan.threads))
            self._resources.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(plan.threads)
            if self._device.type == "cuda":
                self._resources.enter_context(torch.cuda.device(self._device))
            has_pictures = plan.spaces.observations.features >= _FEATURES_OF_A_PICTURE
            if plan.compiles or has_pictures:
                reuse_freed_memory()
            if self._stacked:
                with self._generators:
                    self._start(state, weights)
                is_wide = self._learner.has_large_products
            else:
                is_wide = any(is_worth_sharing(own.values()) for own in self._stopped.values())
            if not (has_pictures or is_wide):
                torch.set_num_threads(1)  # The others would only spin while they wait.
            if state and "generators" in state:
                self._generators.restore(unpack(state["generators"])[0])
            self._resources = self._resources.pop_all()

    @property
    def _steps(self) -> int:
        return self._origin + self._progress.steps

    def advance(self, goal: int) -> dict[int, Latest]:
        """The training loop: collect and learn until each member has taken `goal` steps."""
        latest: dict[int, Latest] = {}
        while self._stacked and self._steps < goal:
            started, learner, before = time.perf_counter(), self._learner, self._steps
            collection, taken = Collection(), None
            if learner.collects:
                collection = self._training_envs.collect(learner)
                taken = collection.steps
            metrics = learner.learn(taken, collection.all_infos)
            self._metric_window.add(collection, metrics, started)
            if self._plan.is_steered:
                note_latest(latest, [member.index for member in self._stacked], collection, metrics)
            closes_window = self._progress.crossed(self._plan.window(self._steps))
            # Looking at the weights would wait for a GPU, so there it comes with other waits.
            looks = self._device.type == "cpu" or closes_window or self._steps >= goal
            self._take_stock(collection, before, learner.diverged() if looks else [])
            if closes_window:
                self.flush()
            self._drop_stopped()
        return latest

    def report(self, method: str, *args: Any) -> tuple[Any, list[Member], list[Point]]:
        """Call a method, and add each member's standing and the metrics since the last report."""
        with self._generators:
            answer = getattr(self, method)(*args)
        points, self._points = self._points, []
        return answer, copy.deepcopy(list(self._members.values())), points

    def evaluate(
        self,
        eval_config: EvalConfig,
        indices: Sequence[int],
        given: Mapping[int, State] | None = None,
    ) -> dict[int, Score]:
        """Members play their own weights, or else those `given`."""
        weights = self.weights(indices)
        if given:
            weights = {index: given[index] for index in indices if index in self._members}
        members = [self._members[index] for index in weights]
        if not members:
            return {}
        if self._plan.has_env:
            with self._environments_free():
                scores = self._evaluator.evaluate(eval_config, members, list(weights.values()))
        else:
            scores = validate(self._plan, self._catalog, members, weights, self._device)
        if sum(own.numel() for each in weights.values() for own in each.values()) > LARGE:
            gc.collect()
        return dict(zip(weights, scores, strict=True))

    def begin_recording(self, eval_config: EvalConfig, indices: Sequence[int]) -> None:
        weights = self.weights(indices)
        members = [self._members[index] for index in weights]

        def record() -> Iterator[list[Recorded]]:
            with self._environments_free():
                yield from self._evaluator.record(eval_config, members, list(weights.values()))

        self._recording = record() if members else iter(())

    def _environments_free(self) -> contextlib.AbstractContextManager[None]:
        if (self._plan.is_unique or self._plan.has_one_instance) and self._stacked:
            return self._training_envs.set_aside()
        return contextlib.nullcontext()

    def recorded(self) -> list[Recorded] | None:
        """The next few episodes of the recording, or None once it is over."""
        return next(self._recording, None)

    def weights(self, indices: Sequence[int]) -> dict[int, State]:
        """A policy snapshot of each of these members that is here and has not failed."""
        found = {index: own for index, own in self._stopped.items() if index in indices}
        stacked = self._learner.weights() if self._stacked else {}
        for row, member in enumerate(self._stacked):
            if member.index in indices and member.status != "failed":
                found[member.index] = take(stacked, [row]) | self._training_envs.weights(row)
        return dict(sorted(found.items()))

    def export(self, index: int) -> State:
        row = self._row(index)
        return take(self._learner.state(transferable=True), [row]) | self._training_envs.weights(
            row
        )

    def adopt(self, index: int, incoming: State) -> None:
        state, row = self._learner.state(transferable=True), self._row(index)
        self._learner.restore(with_row(state, row, incoming), transferable=True)
        self._training_envs.load_weights(row, incoming)
        member = self._members[index]
        if member.status == "failed":
            member.status, member.reason = "running", None
            self._training_envs.revive(row)

    def face(self, opponents: Mapping[int, Sequence[State]]) -> None:
        """In a league: whom each member trains against from now on."""
        if self._stacked:
            assert isinstance(self._training_envs, GameEnvs)
            self._training_envs.face([own for m in self._stacked for own in opponents[m.index]])

    def newest(self, since: int) -> Steps:
        """What the members have added to their shared buffer since they had taken `since` steps."""
        times = (self._progress.steps - since) // self._learner.n_envs
        return tree_map(lambda field: field.cpu(), self._replay.newest(times))

    def absorb(self, foreign: Sequence[Steps]) -> int:
        """Add other cohorts' steps to the shared buffer, and return its size."""
        self._replay.absorb(tree_map(lambda field: field.to(self._device), list(foreign)))
        return len(self._replay)

    @property
    def _replay(self) -> ReplayBuffer:
        assert isinstance(self._learner.buffer, ReplayBuffer)
        return self._learner.buffer

    def reset(self, index: int) -> None:
        fresh = self._new_learner([self._members[index]], trains=False)
        self.adopt(index, take(fresh.state(transferable=True), [0]))

    def restart(self, total: int, weights: Mapping[int, State] | None) -> None:
        """Fresh learners in fresh episodes, with schedules over `total` steps. Rewards stay."""
        if not self._stacked:
            return
        self.flush()
        rewards = self._reward.weights()
        self._origin, self._progress = self._steps, Progress(total=total)
        self._drop_learner()
        self._learner = self._new_learner(self._stacked)
        self._reward.load_weights(rewards)
        if weights:
            self._learner.load_weights(join([weights[member.index] for member in self._stacked]))
            for row, member in enumerate(self._stacked):
                self._training_envs.load_weights(row, weights[member.index])
        self._training_envs.begin_anew()

    def set_reward(self, index: int, incoming: State) -> None:
        self._reward.load_weights(with_row(self._reward.weights(), self._row(index), incoming))

    def rewards(self) -> dict[int, State]:
        """The weights of each stacked member's reward source."""
        return {m.index: take(self._reward.weights(), [row]) for row, m in enumerate(self._stacked)}

    @property
    def _reward(self) -> RewardSource:
        if self._learner.reward is None:
            raise InputError("The members have no reward source.")
        return self._learner.reward

    def retune(self, index: int, settings: dict[str, Any]) -> None:
        choices = list(self._learner.choices)
        choices[self._row(index)] = choose(self._plan, self._catalog, settings)
        self._learner.retune(choices)
        self._members[index].settings = settings

    def steer(self, index: int, request: Request) -> list[Any]:
        return self._training_envs.steer(self._row(index), request)

    def retire(self, indices: Sequence[int], reason: str, final: State | None = None) -> None:
        """`final` is the policy that they leave behind, if not their present one."""
        for member in self._stacked:
            if member.index in indices:
                member.status, member.reason = "completed", reason
        self._drop_stopped()
        if final is not None:
            self._stopped |= {index: final for index in indices if index in self._stopped}

    def save(self, file: StateFile) -> StoredState:
        """Write everything that resuming needs."""
        state: State = {}
        for index, weights in self._stopped.items():
            state |= nest(f"stopped.{index}.", weights)
        if self._stacked:
            if self._progress.total != self._plan.steps or self._origin:
                state["restart"] = torch.tensor([self._origin, self._progress.total])
            state |= nest("journal.", self._metric_window.state())
            state |= nest("learner.", self._learner.state())
            state |= self._training_envs.state()
            state["generators"] = pack([self._generators.state()])
        if problem := self.why_uncompiled():
            state["uncompiled"] = pack([problem])
        return file.write(state)

    def why_uncompiled(self) -> str | None:
        """Why the updates of a run that should compile them run as plain Python."""
        return None if not self._compiler or self._compiler.is_on() else self._compiler.problem

    def flush(self) -> None:
        """Close the window of metrics that is open."""
        if self._stacked:
            self._points += self._metric_window.flush(self._steps)

    def losses(self) -> tuple[int, set[str]]:
        """How many episodes a checkpoint did not bring back, and which other state."""
        if not self._stacked:
            return 0, set()
        return self._training_envs.not_replayed, self._training_envs.not_restored

    def close(self) -> None:
        self._recording = iter(())
        self._resources.close()
        self._drop_learner()

    def _start(self, state: State | None, weights: Mapping[int, State] | None) -> None:
        plan, seeds = self._plan, [member.seed for member in self._stacked]
        steps = self._stacked[0].steps
        self._origin, total = 0, plan.steps
        if state and "restart" in state:
            self._origin, total = state["restart"].tolist()
        self._progress = Progress(steps - self._origin, steps - self._origin, total)
        self._learner = self._new_learner(self._stacked)
        if state:
            self._learner.restore(section("learner.", state))
        elif weights:
            self._learner.load_weights(join([weights[member.index] for member in self._stacked]))
        shown = plan.imitating.expert_weights if plan.imitating else {}
        given = [weights[member.index] if weights else shown for member in self._stacked]
        kind = GameEnvs if plan.spaces.players or plan.is_league else TrainingEnvs
        self._training_envs = (
            kind(plan, self._spares, self._learner, seeds, steps, state, given)
            if plan.has_env
            else NoTrainingEnvs()
        )
        self._resources.callback(self._training_envs.close)
        self._metric_window = self._new_window(steps)
        if state:
            self._metric_window.restore(section("journal.", state))

    def _take_stock(self, collection: Collection, before: int, diverged: list[int]) -> None:
        """Bring each member's standing up to date with an update that began at step `before`."""
        learner, steps, failures = self._learner, self._steps, {}
        for ending in collection.endings:
            self._stacked[ending.member].episodes += 1
        for row, fault in collection.lost:
            member = self._stacked[row]
            if not self._training_envs.outlast(row, fault, member.episodes):
                collection.faults.setdefault(row, fault)
        for row in {row for row, _ in collection.lost}:
            count = self._training_envs.lost[row]
            self._points.append(Point(self._stacked[row].index, steps, LOST_EPISODES, count))
        for row, fault in collection.faults.items():
            step = before + fault.time * learner.n_envs + fault.env + 1
            failures[row] = f"{fault.problem} at step {step}, in environment {fault.env}"
        for row in diverged:
            failures.setdefault(row, f"its weights became NaN or infinite by step {steps}")
        finished = {} if learner.tutor is None else learner.tutor.finished()
        for row, member in enumerate(self._stacked):
            member.steps = steps
            if row in failures and member.status == "running":
                member.status, member.reason = "failed", failures[row]
                self._training_envs.stop(row)
            elif row in finished:
                member.status, member.reason = "completed", finished[row]
            elif self._plan.episodes and member.episodes >= self._plan.episodes:
                member.status, member.reason = "completed", "played its episodes"

    def _new_learner(self, members: Sequence[Member], trains: bool = True) -> Learner | Lineup:
        seeds = [member.seed for member in members]
        if self._origin:  # Or every fresh learner would repeat the first one's luck.
            seeds = [episode_seed(TRAINING, seed, self._origin) for seed in seeds]
        settings = [member.settings for member in members]
        stacked = Members(seeds, self._device)
        learner = assemble(self._plan, self._catalog, settings, stacked, self._progress)
        learner.ask_env = lambda row, function: self._training_envs.ask(row, function)
        if self._compiler and trains:
            compile_with(self._compiler, learner.learners.values())
        return learner

    def _new_window(self, steps: int) -> MetricWindow:
        return MetricWindow([member.index for member in self._stacked], steps, self._plan.spaces)

    def _drop_learner(self) -> None:
        if "_learner" in vars(self) and vars(self).pop("_learner").is_large:
            gc.collect()

    def _stays(self, member: Member) -> bool:
        return member.status == "running" or (member.status == "failed" and self._plan.revivable)

    def _drop_stopped(self) -> None:
        """Stack the members that still run afresh, without the others."""
        rows = [row for row, member in enumerate(self._stacked) if self._stays(member)]
        if len(rows) == len(self._stacked):
            return
        self.flush()
        self._stopped |= self.weights([m.index for m in self._stacked if m.status == "completed"])
        self._stacked = [self._stacked[row] for row in rows]
        state = take_over(self._learner.state(), rows) if rows else {}
        self._drop_learner()
        if self._stacked:
            self._learner = self._new_learner(self._stacked)
            self._learner.restore(state)
            self._training_envs.keep(rows, self._learner)
            self._metric_window = self._new_window(self._steps)
        else:
            self._training_envs.close()

    def _row(self, index: int) -> int:
        return [member.index for member in self._stacked].index(index)
