"""Drives a population to the end of its budget: advance, evaluate, checkpoint, and store."""

import shlex
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

from cavvy.engine.population import Population
from cavvy.errors import CavvyError, Interrupted, RunError, describe
from cavvy.jobs.lifecycle import Lifecycle
from cavvy.jobs.planning import stored_score
from cavvy.jobs.reporter import Reporter
from cavvy.jobs.signals import deferred_signals
from cavvy.jobs.specs import TrainSpec
from cavvy.registry.hooks import Point, RunInfo
from cavvy.results import Result, show
from cavvy.results.statistics import number
from cavvy.store.checkpoints import Checkpoints
from cavvy.store.runs import RunWriter
from cavvy.store.snapshots import Snapshots

_REPORT_SECONDS = 1.0
_CHECKPOINT_SECONDS = 600
_INTERVAL_WITHOUT_BUDGET = 10_000
_CHOOSING_EPISODES, _HELD_OUT_EPISODES = 5, 10


class Driver:
    """When it evaluates depends only on steps, so neither timing nor a resume changes a result."""

    def __init__(
        self,
        spec: TrainSpec,
        population: Population,
        writer: RunWriter,
        lifecycle: Lifecycle,
        reporter: Reporter,
    ) -> None:
        self._spec, self._population, self._writer = spec, population, writer
        self._lifecycle, self._reporter = lifecycle, reporter
        run = writer.run
        self._snapshots = Snapshots(writer.workspace, run)
        self._checkpoints = Checkpoints(writer.folder)
        latest = {index: own[-1] for index, own in self._snapshots.by_member().items()}
        self._saved_at = {index: last.step for index, last in latest.items()}
        self._scored_at = {i: last.step for i, last in latest.items() if last.score is not None}
        tenth = max(1, spec.budget // 10) if spec.budget else _INTERVAL_WITHOUT_BUDGET
        self._eval_every = tenth if spec.eval_every is None else spec.eval_every
        self._checkpoint_every = spec.checkpoint_every or tenth
        self._checkpointed = (self._steps if latest else None, time.monotonic())
        self._origin = time.monotonic() - run.seconds
        self._returns: dict[int, float] = {}
        self._failed = {member.index for member in population.members if member.status == "failed"}
        settings = population.members[0].settings
        self._info = RunInfo(run.id, run.name, writer.workspace.home, settings, self._steps)

    def run(self) -> Result:
        name = self._info.name
        resume = f"Continue with: cavvy resume {shlex.quote(name)}"
        self._hook("cavvy_run_started")
        try:
            with deferred_signals() as signals, self._reporter.bar(name) as show_progress:
                self._train(signals, show_progress)
                if signals:
                    self._checkpoint()
                    where = f"'{name}' stopped at step {self._steps:,}, with a checkpoint."
                    raise Interrupted(f"{where} {resume}", signals[0])
                self._finish()
        except KeyboardInterrupt:
            self._end("interrupted")
            raise
        except Exception as error:
            cause = str(error) if isinstance(error, CavvyError) else describe(error)
            self._end("failed", cause)
            advice = f"\n{resume}" if self._population.running else ""
            raise RunError(f"The run '{name}' failed. {cause}{advice}", run=name) from error
        self._hook("cavvy_run_ended", status="completed")
        return show(self._info.id)

    @property
    def _steps(self) -> int:
        return max(member.steps for member in self._population.members)

    def _train(self, signals: list[int], show_progress: Callable[[float, str], None]) -> None:
        population, budget, stride = self._population, self._spec.budget, 1
        intervals = [every for every in (self._eval_every, self._checkpoint_every) if every]
        if self._checkpointed[0] is None:
            self._checkpoint()
        while population.running and not signals and (budget is None or self._steps < budget):
            before, started = self._steps, time.monotonic()
            stops = [(before // every + 1) * every for every in intervals]
            goal = min(*stops, before + stride, budget or before + stride)
            self._store(population.advance(goal - population.steps))
            self._require_survivor()
            rate = (self._steps - before) / (time.monotonic() - started)
            stride = max(1, int(rate * _REPORT_SECONDS))
            if self._eval_every and self._steps // self._eval_every > before // self._eval_every:
                self._evaluate()
            overdue = time.monotonic() - self._checkpointed[1] > _CHECKPOINT_SECONDS
            if self._steps // self._checkpoint_every > before // self._checkpoint_every or (
                overdue and self._spec.checkpoint_every is None
            ):
                self._checkpoint()
            show_progress(*self._progress())

    def _finish(self) -> None:
        self._evaluate()
        self._checkpoint()
        episodes = self._spec.eval_episodes or _HELD_OUT_EPISODES
        scores = self._population.evaluate(episodes, held_out=True)
        snapshots = self._snapshots.by_member()
        rows = []
        for member in self._population.members:
            score = scores.get(member.index)
            for note in score.notes if score else ():
                self._reporter.warn(f"Member {member.index}: {note}")
            rows.append(
                {
                    "index": member.index,
                    "status": "completed" if score else "failed",
                    "score": stored_score(score) if score else None,
                    "weights_sha256": snapshots[member.index][-1].weights_sha256,
                }
            )
        self._writer.write(rows, status="completed", seconds=self._seconds())

    def _evaluate(self) -> None:
        """Score the members that have moved on, keep their policies, and retire at the target."""
        steps = self._moved_since(self._scored_at)
        if not steps:
            return
        episodes = self._spec.eval_episodes or _CHOOSING_EPISODES
        scores = self._population.evaluate(episodes, members=list(steps))
        points = []
        for index, score in scores.items():
            if score.mean is not None:
                length = statistics.fmean(score.lengths)
                points.append(Point(index, steps[index], "eval/return", score.mean))
                points.append(Point(index, steps[index], "eval/length", length))
        self._snapshot(steps, {index: score.mean for index, score in scores.items()})
        self._scored_at |= steps
        target = self._spec.target_return
        for index, score in scores.items():
            if target is not None and score.mean is not None and score.mean >= target:
                self._population.retire(index, "reached the target return")
        self._store(points + self._population.take_points())

    def _checkpoint(self) -> None:
        population = self._population
        if self._checkpointed[0] == self._steps:
            return
        self._snapshot(self._moved_since(self._saved_at), {})

        def contents() -> dict[str, Any]:
            self._store(population.take_points())  # A resume must find these already stored.
            members = [asdict(member) for member in population.members]
            return {"steps": population.steps, "seconds": self._seconds(), "members": members}

        cohorts = len(self._writer.run.layout["cohorts"])
        self._checkpoints.write(cohorts, population.save, contents)
        self._checkpointed = (self._steps, time.monotonic())
        self._hook("cavvy_checkpoint_saved", step=self._steps)

    def _snapshot(self, steps: dict[int, int], scores: dict[int, float | None]) -> None:
        if steps:
            weights = self._population.weights(list(steps))
            self._snapshots.add(weights, steps, scores, self._spec.keep_snapshots)
            self._saved_at |= steps

    def _moved_since(self, marks: dict[int, int]) -> dict[int, int]:
        return {
            member.index: member.steps
            for member in self._population.members
            if member.status != "failed" and marks.get(member.index) != member.steps
        }

    def _store(self, points: Sequence[Point]) -> None:
        members = self._population.members
        self._writer.write([vars(member) for member in members], points, seconds=self._seconds())
        self._returns |= {p.member: p.value for p in points if p.name == "rollout/return"}
        if points:
            self._hook("cavvy_metrics_logged", points=points)

    def _require_survivor(self) -> None:
        members = self._population.members
        failed = [member for member in members if member.status == "failed"]
        if len(failed) == len(members):
            raise RunError(f"Every member failed. Member {failed[0].index}: {failed[0].reason}.")
        for member in failed:
            if member.index not in self._failed:
                self._failed.add(member.index)
                self._reporter.warn(f"Member {member.index} stopped: {member.reason}.")

    def _progress(self) -> tuple[float, str]:
        running, spec = self._population.running, self._spec
        fractions = [self._steps / spec.budget if spec.budget else 0.0]
        if spec.episodes and running:
            fractions.append(min(member.episodes for member in running) / spec.episodes)
        remark = f"{self._steps:,} steps"
        if self._returns:
            remark += f", training return {number(statistics.fmean(self._returns.values()))}"
        return min(1.0, max(fractions)) if running else 1.0, remark

    def _end(self, status: str, error: str | None = None) -> None:
        try:
            self._writer.write(status=status, error=error, seconds=self._seconds())
        except Exception as second:  # The first error is the one to raise.
            self._reporter.warn(f"Could not mark the run as {status}: {describe(second)}")
        self._hook("cavvy_run_ended", status=status)

    def _seconds(self) -> float:
        return time.monotonic() - self._origin

    def _hook(self, hook: str, **arguments: Any) -> None:
        self._lifecycle.call(hook, self._reporter, run=self._info, **arguments)
