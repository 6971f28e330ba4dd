"""Drives a population to the end of its budget: advance, evaluate, checkpoint, and store."""

import statistics
import time
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from cavvy.contracts.point import Point
from cavvy.contracts.population import Member, Score
from cavvy.engine.collection import LOST_EPISODES, blames_environment
from cavvy.engine.evaluator import EvalConfig
from cavvy.engine.learners.population import Population
from cavvy.errors import RunError
from cavvy.results import metric_names
from cavvy.results.statistics import number
from cavvy.runs.chosen_snapshots import final
from cavvy.runs.context import Paused, RunContext
from cavvy.runs.planning import stored_score
from cavvy.specs.jobs import LearningSpec
from cavvy.store.files.checkpoints import Checkpoints
from cavvy.store.files.snapshots import Snapshots
from cavvy.store.models import Snapshot

CHOOSING_EPISODES, HELD_OUT_EPISODES = 5, 10
BEFORE_FAULT = "before_fault"
"""In a job's state: the last checkpoint before an environment's fault stopped a member."""
_PAUSED = "paused"
_REPORT_SECONDS = 1.0
_CHECKPOINT_SECONDS = 600
_INTERVAL_WITHOUT_BUDGET = 10_000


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
        self._has_lost_episodes = False
        self._failed = {member.index for member in population.members if member.status == "failed"}

    @property
    def steps(self) -> int:
        """The steps that every running member has taken."""
        running = [member.steps for member in self.population.running]
        return min(running, default=max(member.steps for member in self.population.members))

    @property
    def candidates(self) -> list[Member]:
        """The members that a search can still choose."""
        return self.population.running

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
        if not any(member.status != "failed" for member in self.population.members):
            first = self.population.members[0]
            self._score()
            raise RunError(f"Every member failed. Member {first.index}: {first.reason}.")
        if self.eval_every and self.crossed(self.eval_every, before):
            self.evaluate()

    def pause_reason(self) -> str | None:
        return f"stopped at step {self.steps:,}" if self.context.signals else None

    def next_multiple(self, every: int) -> int:
        return (self.steps // every + 1) * every

    def crossed(self, every: int, before: int) -> bool:
        return self.steps // every > before // every

    def train(self) -> None:
        population, budget, stride = self.population, self.spec.budget, 1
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
            stops = [*due, *regular, before + stride]
            points = population.advance(min(*stops, budget or stops[-1]) - population.steps)
            stride = max(
                1, int((self.steps - before) / (time.monotonic() - started) * _REPORT_SECONDS)
            )
            reached = self.steps
            is_over = budget is not None and reached >= budget
            self.store(points + population.flush() if is_over else points)
            self.after_advance(before)
            if due and reached >= min(due):
                self.review()
            overdue = time.monotonic() - self._checkpointed[1] > _CHECKPOINT_SECONDS
            if self.crossed(self._checkpoint_every, before) or (
                overdue and self.spec.checkpoint_every is None
            ):
                self.checkpoint()
            self.context.show_progress(*self.progress())
        self._name_missing_infos()

    def finish(self) -> None:
        """Keep the final policies, and score them on the held-out episodes."""
        self.evaluate()
        self.checkpoint()
        scores = list(self._score().values())
        if not (self.population.plan.outlasts_faults or any(own.returns for own in scores)):
            raise RunError(f"No member could be evaluated. {scores[0].notes[-1]}")

    def play_last_good(
        self, eval_config: EvalConfig
    ) -> tuple[dict[int, Score], dict[int, Snapshot]]:
        """Each failed member's score by the latest of its saved policies that can be scored.

        With it comes that policy, if there is one.
        """
        saved = self.snapshots.by_member()
        scores: dict[int, Score] = {}
        good: dict[int, Snapshot] = {}
        left = [member.index for member in self.population.members if member.status == "failed"]
        while tried := {index: saved[index].pop() for index in left if saved.get(index)}:
            weights = {index: self.snapshots.read(own) for index, own in tried.items()}
            scores |= self.population.play(eval_config, list(tried), weights)
            good |= {index: own for index, own in tried.items() if scores[index].returns}
            left = [index for index in tried if index not in good]
        return scores, good

    def evaluate(self) -> dict[int, float | None]:
        """Score the members that have moved on, and keep their policies."""
        steps = self._moved_since(self._scored_at)
        if not steps:
            return {}
        episodes = self.spec.eval_episodes or CHOOSING_EPISODES
        scores = self.population.evaluate(episodes, members=list(steps))
        points = []
        for index, score in scores.items():
            if score.mean is not None:
                length = statistics.fmean(score.lengths)
                points.append(Point(index, steps[index], "eval/return", score.mean))
                points.append(Point(index, steps[index], "eval/length", length))
        means = {index: score.mean for index, score in scores.items()}
        self.store(points)  # First, since a resume takes a snapshot's score to mean that all is in.
        self._snapshot(steps, means)
        self._scored_at |= steps
        return means

    def checkpoint(self) -> None:
        population, context = self.population, self.context
        self._snapshot(self._moved_since(self._saved_at), {})
        if self._checkpointed[0] == self.steps:
            return
        is_hurt = any(blames_environment(member.reason) for member in population.members)
        if is_hurt and not population.plan.outlasts_faults:
            self.state.setdefault(BEFORE_FAULT, context.writer.last_checkpoint())
        self.store(population.take_points())  # A resume must find these already stored.
        contents = {
            "steps": population.steps,
            "seconds": context.seconds,
            "members": [asdict(member) for member in population.members],
            "cohorts": population.cohorts,
            "job": self.state,
        }
        Checkpoints(context.writer).write(population.save, contents, self.state.get(BEFORE_FAULT))
        self._checkpointed = (self.steps, time.monotonic())
        context.hook("cavvy_checkpoint_saved", step=self.steps)

    def store(self, points: Sequence[Point]) -> None:
        members, context = self.population.members, self.context
        context.writer.write([vars(member) for member in members], points, seconds=context.seconds)
        self._returns |= {p.member: p.value for p in points if p.name == "rollout/return"}
        if points:
            context.hook("cavvy_metrics_logged", points=points)
        if not self._has_lost_episodes and any(point.name == LOST_EPISODES for point in points):
            self._has_lost_episodes = True
            context.reporter.warn(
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

    def _score(self) -> dict[int, Score]:
        """Store each member's score on the held-out episodes, and the policy that earned it."""
        eval_config = EvalConfig(self.spec.eval_episodes or HELD_OUT_EPISODES, held_out=True)
        scores, good = self.play_last_good(eval_config)
        scores |= self.population.play(eval_config)
        saved, run, rows = self.snapshots.by_member(), self.context.writer.run, []
        for member in self.population.members:
            index, score = member.index, scores[member.index]
            policy = good.get(index) or final(run, saved[index])
            row: dict[str, Any] = {"index": index, "weights_sha256": policy.weights_sha256}
            if score.returns:
                row["score"] = stored_score(score)
            else:
                self.context.reporter.warn(f"Member {index}: {score.notes[-1]}")
            if member.status != "failed":
                row["status"] = "completed" if score.returns else "failed"
                row["reason"] = member.reason if score.returns else score.notes[-1]
            rows.append(row)
        self.context.writer.write(rows)
        return scores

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
