"""Drives a population to the end of its budget: advance, evaluate, checkpoint, and store."""

import statistics
import time
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from cavvy.contracts.population import Member, Score
from cavvy.contracts.records.point import Point
from cavvy.engine.collection import LOST_EPISODES, blames_environment
from cavvy.engine.evaluator import EvalConfig
from cavvy.engine.learners.population import Population
from cavvy.errors import RunError, suggest
from cavvy.results import metric_names
from cavvy.results.statistics import number
from cavvy.runs import scoring
from cavvy.runs.context import Paused, RunContext
from cavvy.specs.jobs import LearningSpec
from cavvy.store.checkpoints import Checkpoints
from cavvy.store.snapshots import Snapshots

BEFORE_FAULT = "before_fault"
"""In a job's state: the last checkpoint before an environment's fault stopped a member."""
STOPPED_BY = "stopped by "
"""How the reason begins of a member that a callback stopped."""
_PAUSED = "paused"
_REPORT_SECONDS = 1.0
_CHECKPOINT_SECONDS = 600
_INTERVAL_WITHOUT_BUDGET = 10_000


class NoCallbacks:
    """What the driver tells a run's callbacks, if it has any."""

    follow_updates = False
    """Whether they must hear of every update, so that cohorts take one at a time."""

    def attach(self, driver: Any) -> None: ...

    def started(self) -> None: ...

    def updated(self) -> None: ...

    def evaluated(self, scores: dict[int, Score]) -> None: ...

    def ended(self) -> None: ...

    def state(self) -> dict[str, Any]:
        return {}


class Driver:
    """The loop of every job that trains. A job steers it through `stops`, `prepare` and `review`.

    When things happen depends only on steps, so neither timing nor a resume changes a result.
    """

    keeps_policies = True

    def attach(
        self,
        spec: LearningSpec,
        population: Population,
        context: RunContext,
        state: dict[str, Any] | None = None,
    ) -> None:
        """Take a population over, at its start or as a checkpoint left it."""
        self.spec, self.population, self.context = spec, population, context
        self.state = state or {}
        """What the job keeps in each checkpoint, as JSON data."""
        self.snapshots = Snapshots(context.writer.workspace, context.writer.run)
        latest = {index: own[-1] for index, own in self.snapshots.by_member().items()}
        self._saved_at = {index: last.step for index, last in latest.items()}
        self._scored_at = {i: last.step for i, last in latest.items() if last.score is not None}
        tenth = max(1, spec.budget // 10) if spec.budget else _INTERVAL_WITHOUT_BUDGET
        self.eval_every = tenth if spec.eval_every is None else spec.eval_every
        self._checkpoint_every = spec.checkpoint_every or tenth
        self._checkpointed = (self.steps if population.restored else None, time.monotonic())
        self.snapshots_kept = spec.keep_snapshots
        if paused := dict(self.state.pop(_PAUSED, [])):
            self.snapshots.drop_after({index: steps - 1 for index, steps in paused.items()})
            self._saved_at |= paused
        self._returns: dict[int, float] = {}
        self._unstored: list[Point] = []
        self._stored_at = time.monotonic()
        self._warned: set[str] = set()
        self._chosen_by = context.writer.run.layout.get(
            "chosen_by", {"metric": "return", "sign": 1}
        )
        self.callbacks = context.callbacks or NoCallbacks()
        self.callbacks.attach(self)
        self._failed = {member.index for member in population.members if member.status == "failed"}

    @property
    def steps(self) -> int:
        """The steps that every running member has taken."""
        running = [member.steps for member in self.population.running]
        return min(running, default=max(member.steps for member in self.population.members))

    @property
    def candidates(self) -> list[Member]:
        """The members that a search can still choose: those that run, or a callback stopped."""
        return [
            member
            for member in self.population.members
            if member.status == "running" or (member.reason or "").startswith(STOPPED_BY)
        ]

    def drive(self) -> None:
        self.train()
        self.finish()

    def stops(self) -> list[int]:
        """The steps at which to call `review`. Those that have passed do not count."""
        return []

    def prepare(self) -> None:
        """Called before each advance."""

    def review(self) -> None:
        """Called at the end of the update that reaches a stop, after any evaluation there."""

    def after_advance(self, before: int) -> None:
        """Called after each advance, which began at `before`, and ahead of any checkpoint."""

    def require_survivors(self) -> None:
        if not any(member.status != "failed" for member in self.population.members):
            self.store([])
            first = self.population.members[0]
            self._score_held_out()
            raise RunError(f"Every member failed. Member {first.index}: {first.reason}.")

    def pause_reason(self) -> str | None:
        return f"stopped at step {self.steps:,}" if self.context.signals else None

    def next_multiple(self, every: int) -> int:
        return (self.steps // every + 1) * every

    def crossed(self, every: int, before: int) -> bool:
        return self.steps // every > before // every

    def train(self) -> None:
        population, budget, stride = self.population, self.spec.budget, 1
        self.callbacks.started()
        self.checkpoint()
        while population.running and (budget is None or self.steps < budget):
            if reason := self.pause_reason():
                self._save_for_a_pause()
                raise Paused(reason)
            self.prepare()
            before, started = self.steps, time.monotonic()
            due = [step for step in self.stops() if step > before]
            regular = map(
                self.next_multiple, filter(None, (self.eval_every, self._checkpoint_every))
            )
            stops = [*due, *regular, before + (1 if self.callbacks.follow_updates else stride)]
            points = population.advance(min(*stops, budget or stops[-1]) - population.steps)
            stride = max(
                1, int((self.steps - before) / (time.monotonic() - started) * _REPORT_SECONDS)
            )
            reached = self.steps
            is_over = budget is not None and reached >= budget
            self._unstored += points + population.flush() if is_over else points
            if not self.callbacks.follow_updates or time.monotonic() > self._stored_at + 1:
                self.store([])
            self.callbacks.updated()
            self.require_survivors()
            if self.eval_every and self.crossed(self.eval_every, before):
                self.evaluate()
            self.after_advance(before)
            if due and reached >= min(due):
                self.review()
            overdue = time.monotonic() - self._checkpointed[1] > _CHECKPOINT_SECONDS
            if self.crossed(self._checkpoint_every, before) or (
                overdue and self.spec.checkpoint_every is None
            ):
                self.checkpoint()
            self.context.show_progress(*self.progress())
        self.store(population.take_points())
        self._name_missing_infos()

    def finish(self) -> None:
        """Keep the final policies, and score them on the held-out episodes."""
        self.evaluate()
        self.checkpoint()
        scores = list(self._score_held_out().values())
        is_scored = any(scoring.is_scored(own, self.population) for own in scores)
        if not (self.population.plan.outlasts_faults or is_scored):
            raise RunError(f"No member could be evaluated. {scores[0].notes[-1]}")
        self.callbacks.ended()
        self.store([])

    def evaluate(self) -> dict[int, float | None]:
        """Score the members that have moved on, and keep their policies."""
        steps = self._moved_since(self._scored_at)
        if not steps:
            return {}
        episodes = self.spec.eval_episodes or scoring.CHOOSING_EPISODES
        metrics = self.population.plan.metrics
        scores = self.population.play(EvalConfig(episodes, metrics=metrics), list(steps))
        values = {index: scoring.values_of(score) for index, score in scores.items()}
        notes = [note for score in scores.values() if score.returns for note in score.notes]
        for note in notes or scoring.unmeasured(metrics, scores.values()):
            self._warn_once(note)
        # First, since a resume takes a snapshot's score to mean that all is in.
        self.store(
            [
                Point(index, steps[index], f"eval/{name}", value)
                for index, own in values.items()
                for name, value in own.items()
                if value is not None
            ]
        )
        metric, sign = self._chosen_by["metric"], self._chosen_by["sign"]
        known = sorted({name for score in scores.values() for name in score.metrics})
        if known and metric not in (*known, "return") and not self.population.plan.has_env:
            self._warn_once(f"The objective '{metric}' is not measured.{suggest(metric, known)}")
        chosen = {index: own.get(metric) for index, own in values.items()}
        self._snapshot(steps, {index: own and sign * own for index, own in chosen.items()})
        self._scored_at |= steps
        self.callbacks.evaluated(scores)
        return {index: score.mean for index, score in scores.items()}

    def checkpoint(self) -> None:
        population, context = self.population, self.context
        self.snapshot_moved()
        if self._checkpointed[0] == self.steps:
            return
        is_hurt = any(blames_environment(member.reason) for member in population.members)
        if is_hurt and not population.plan.outlasts_faults:
            self.state.setdefault(BEFORE_FAULT, context.writer.last_checkpoint())
        for why in population.why_uncompiled():
            self._warn_once(f"The update is not compiled, and so slower, because {why}.")
        self.store(population.take_points())  # A resume must find these already stored.
        contents = {
            "steps": population.steps,
            "seconds": context.seconds,
            "members": [asdict(member) for member in population.members],
            "cohorts": population.cohorts,
            "job": self.state | self.callbacks.state(),
        }
        checkpoints = Checkpoints(context.writer, self.spec.keep_checkpoints)
        checkpoints.write(population.save, contents, self.state.get(BEFORE_FAULT))
        self._checkpointed = (self.steps, time.monotonic())
        context.hook("cavvy_checkpoint_saved", step=self.steps)

    def snapshot_moved(self) -> None:
        """Keep the policy of each member that has moved on since its last snapshot."""
        self._snapshot(self._moved_since(self._saved_at), {})

    def log(self, point: Point) -> None:
        """Store a value soon."""
        self._unstored.append(point)

    def store(self, points: Sequence[Point]) -> None:
        members, context = self.population.members, self.context
        points = list({point[:3]: point for point in [*self._unstored, *points]}.values())
        self._unstored, self._stored_at = [], time.monotonic()
        context.writer.write([vars(member) for member in members], points, seconds=context.seconds)
        self._returns |= {p.member: p.value for p in points if p.name == "rollout/return"}
        if points:
            context.hook("cavvy_metrics_logged", points=points)
        if any(point.name == LOST_EPISODES for point in points):
            self._warn_once(
                "The environment gave a NaN, or no legal action. Such episodes are dropped, and "
                f"counted in {LOST_EPISODES}."
            )
        failed = {member.index: member for member in members if member.status == "failed"}
        for index in sorted(failed.keys() - self._failed):
            context.reporter.warn(f"Member {index} stopped: {failed[index].reason}.")
        self._failed = set(failed)

    def progress(self) -> tuple[float, str]:
        """The fraction done, and a remark."""
        running, episodes = self.population.running, self.population.plan.episodes
        fractions = [self.steps / self.spec.budget if self.spec.budget else 0.0]
        if episodes and running:
            fractions.append(min(member.episodes for member in running) / episodes)
        remark = f"{self.steps:,} steps"
        if self._returns:
            remark += f", training return {number(statistics.fmean(self._returns.values()))}"
        return min(1.0, max(fractions)) if running else 1.0, remark

    def _score_held_out(self) -> dict[int, Score]:
        return scoring.score_held_out(self.spec, self.population, self.snapshots, self.context)

    def _warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            self.context.reporter.warn(message)

    def _name_missing_infos(self) -> None:
        logged = metric_names(self.context.writer.run.id) if self.spec.log_info else []
        for key in self.spec.log_info:
            if f"info/{key}" not in logged:
                message = f"The environment's info never had a number under '{key}' to log."
                self.context.reporter.warn(message)

    def _save_for_a_pause(self) -> None:
        """Its snapshots displace no other, and last only until the run goes on."""
        if self.keeps_policies:
            self.state[_PAUSED] = list(self._moved_since(self._saved_at).items())
        self.snapshots_kept += 1
        self.checkpoint()

    def _snapshot(self, steps: dict[int, int], scores: dict[int, float | None]) -> None:
        if steps and self.keeps_policies:
            weights = self.population.weights(list(steps))
            self.snapshots.add(weights, steps, scores, self.snapshots_kept)
            self._saved_at |= steps

    def _moved_since(self, marks: dict[int, int]) -> dict[int, int]:
        return {
            member.index: member.steps
            for member in self.population.members
            if member.status != "failed" and marks.get(member.index) != member.steps
        }
