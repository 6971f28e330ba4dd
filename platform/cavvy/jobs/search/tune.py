"""The `tune` job: Optuna proposes trials in batches, and the best are confirmed on fresh seeds."""

import functools
import math
import time
from dataclasses import replace
from typing import TypeVar, cast

from optuna.trial import FrozenTrial, TrialState

from cavvy.contracts import Range
from cavvy.errors import InputError, RunError
from cavvy.jobs.search import confirmation
from cavvy.jobs.search.batches import Batch, Search
from cavvy.jobs.search.objective import Objective, read_ranges, searched, vary
from cavvy.jobs.search.study import Space, Study
from cavvy.jobs.search.trial_populations import TrialPopulations, try_out
from cavvy.jobs.training import with_data
from cavvy.jobs.training.job import TrainingJob
from cavvy.outages import Raised
from cavvy.references.objects import load_object
from cavvy.registry.choices import Choice, resolve
from cavvy.results import Result, show
from cavvy.runs import lifecycle
from cavvy.runs.context import RunContext
from cavvy.runs.launching import Launch, Workers
from cavvy.runs.setup import Setup
from cavvy.specs.jobs import TuneSpec
from cavvy.store import studies
from cavvy.store.checkpoints import Checkpoint, Checkpoints
from cavvy.store.runs import RunWriter

SomeBatch = TypeVar("SomeBatch", bound=Batch)
_LARGEST_GRID = 100_000


class Tune(TrainingJob):
    """Search settings with Optuna, and confirm the best on fresh seeds.

    It trains a population for each batch of trials, so it starts and resumes in its own way.
    """

    Spec = TuneSpec
    spec: TuneSpec

    def set_up(self, spec: TuneSpec) -> Setup:
        setup = with_data.set_up(spec, self.stored)
        spec = cast(TuneSpec, setup.spec)
        self.objective = Objective(spec)
        self.space: Space
        if spec.space and (spec.search or spec.sampler == "grid"):
            raise InputError("A function as the space rules out ranges and the grid.", "space")
        if spec.space:
            self.space = load_object(spec.space)
        else:
            self.space = ranges = read_ranges(spec, setup)
            spec = spec.model_copy(update={"search": searched(spec, setup)})
            if spec.sampler == "grid":
                _require_grid(ranges)
        self.spec = spec
        return self.objective.fit(replace(setup, spec=self.spec))

    def makes(self, spec: TuneSpec) -> set[str]:
        return super().makes(spec) - {"checkpoints"}

    def start(self, spec: TuneSpec, launch: Launch) -> Result:
        self.check(spec)
        workers = launch.workers(spec.members)
        layout = {"workers": workers[0].workers, "threads": workers[0].threads}
        # Building one member shows up what cannot work, before there is a run to leave half made.
        try_out(self.setup, workers, self.setup.choice)
        # Trials that differ in a structural setting each need a compilation of their own.
        free = {key for key, own in self.setup.choice.structure().items() if not own}
        alike = spec.trials if isinstance(self.space, dict) and set(self.space) <= free else 1
        side_by_side = min(alike, spec.batch) * spec.seeds / workers[0].workers
        compiles = self.setup.should_compile(side_by_side, -(-alike // spec.batch), launch)
        self.setup = self.setup.compiling(compiles, launch.reporter)
        work = functools.partial(self.work, workers=workers)
        return lifecycle.run_new(launch, launch.job, self.setup, [], layout, work)

    def resume(self, spec: TuneSpec, writer: RunWriter, launch: Launch) -> Result:
        self.stored = writer
        self.check(spec)
        workers = launch.workers(spec.members)
        self.setup = self.setup.compiling("compiles" in writer.run.layout, launch.reporter)
        extending = writer.run.status == "completed" or spec.trials != writer.run.spec["trials"]
        context = lifecycle.reopen(self.setup, writer, launch.reporter)
        return context.run(lambda: self.work(context, workers, extending))

    def work(self, context: RunContext, workers: Workers, extending: bool = False) -> None:
        self._context, self._workers = context, workers
        spec, writer = self.spec, context.writer
        self._deadline = time.monotonic() + (spec.timeout or math.inf)
        self._checkpoint = Checkpoints(writer).latest(context.reporter.warn)
        self._populations = TrialPopulations(self.setup, context, workers, self._checkpoint)
        with studies.storage(writer.workspace) as storage:
            rungs, start = -(-(spec.budget or 1) // spec.rung), self.setup.choice.flat()
            study = Study(
                writer.workspace, storage, writer.run.name, spec, self.space, start, rungs
            )
            self._study, longest, logged = study, 0.0, []
            confirming = bool(self._checkpoint and self._checkpoint.job["confirming"])
            more = extending or not confirming or bool(study.running())
            while self._was_cut() or study.running() or (more and study.finished() < study.size):
                # Leave as long as a batch takes for this one, and again for the confirmation.
                if not study.running() and time.monotonic() + 2 * longest > self._deadline:
                    context.reporter.say(f"Time is short: stopping at {study.finished()} trials.")
                    break
                started = time.monotonic()
                logged = self._next_batch()
                if context.is_stopped:
                    break
                is_missing = self.objective.is_logged and self.objective.name not in logged
                if logged and is_missing and not study.best():
                    break
                longest = max(longest, time.monotonic() - started)
            if not study.best():
                failed = [own for own in show(writer.run.id).members if own.status == "failed"]
                why = f" Member {failed[0].index} stopped: {failed[0].reason}." if failed else ""
                raise RunError(self.objective.never_measured(logged) + why)
            self._confirm(study.best())

    def _next_batch(self) -> list[str]:
        """Run one batch of trials, and return the names of the metrics that it logged."""
        study, was_cut = self._study, self._was_cut()
        unfinished = self._unfinished(confirming=False)
        if was_cut:
            return self._search({}, unfinished)
        choices = {}
        for number, values in study.ask(self.spec.batch).items():
            try:
                choices[number] = vary(self.setup, values)
            except InputError as error:
                study.fail(number)
                raise RunError(f"The settings of trial {number} are wrong. {error}") from error
            study.annotate(number, settings=choices[number].flat())
        choices = self._buildable(choices)
        return self._search(choices) if choices else []

    def _search(
        self, choices: dict[int, Choice], unfinished: Checkpoint | None = None
    ) -> list[str]:
        """If a batch raises, its trials start again one by one, and those that raise fail."""
        batch = self._batch(Search, choices, range(self.spec.seeds), unfinished)
        try:
            batch.search(self._study)
        except Raised as error:
            running = [
                own for own in self._study.trials(TrialState.RUNNING) if own.number in batch.trials
            ]
            self._give_up(batch, error, self._study.best()[:1] or running)
            if len(batch.trials) == 1 and running:
                self._fail(running[0].number, error)
                return []
            self._context.reporter.warn(f"A batch failed, so its trials run one by one. {error}")
            return [name for t in running for name in self._search({t.number: self._choice(t)})]
        batch.population.close()
        return list(batch.state.get("logged", []))

    def _give_up(self, batch: Batch, error: Raised, witnesses: list[FrozenTrial]) -> None:
        """End a batch, if some trial gets as far by itself. Otherwise no trial is to blame."""
        batch.population.close()
        seeds, steps = range(self.spec.seeds), batch.population.steps
        if all(self._populations.raises(self._choice(own), seeds, steps) for own in witnesses):
            raise error
        reason = {"status": "failed", "reason": f"its batch raised {error}"}
        self._context.writer.write([{"index": m.index} | reason for m in batch.population.running])

    def _buildable(self, choices: dict[int, Choice]) -> dict[int, Choice]:
        """Fail the trials whose structure cannot be built, so that they hold up no others."""
        sound, kept = [self.setup.choice.structure()], {}
        for number, choice in choices.items():
            try:
                if choice.structure() not in sound:
                    try_out(self.setup, self._workers, choice)
                    sound.append(choice.structure())
                kept[number] = choice
            except InputError as error:
                try_out(self.setup, self._workers, self.setup.choice)  # Or else nothing builds.
                self._fail(number, error)
        return kept

    def _fail(self, number: int, error: Exception) -> None:
        self._study.fail(number)
        self._context.reporter.warn(f"Trial {number} failed. {error}")

    def _confirm(self, ranked: list[FrozenTrial]) -> None:
        """A trial that raises on the fresh seeds gives its place to the next."""
        spec, best = self.spec, {trial.number: trial for trial in ranked[: self.spec.confirm]}
        unfinished = self._unfinished(confirming=True)
        if unfinished and {member["group"] for member in unfinished.members} != best.keys():
            unfinished = None
        choices = {number: self._choice(trial) for number, trial in best.items()}
        seeds = range(spec.seeds, spec.seeds + spec.confirm_seeds)
        batch = self._batch(Batch, choices, seeds, unfinished)
        try:
            batch.drive()
        except Raised as error:
            self._give_up(batch, error, ranked[:1])
            steps = batch.population.steps
            bad = [n for n, own in choices.items() if self._populations.raises(own, seeds, steps)]
            if not 0 < len(bad) < len(ranked):
                raise
            names = ", ".join(map(str, bad))
            self._context.reporter.warn(f"Trials left out of the confirmation: {names}. {error}")
            return self._confirm([trial for trial in ranked if trial.number not in bad])
        outcome = confirmation.outcome_of(batch, best) | {"trials": self._study.finished()}
        return self._context.writer.write(outcome=outcome)

    def _choice(self, trial: FrozenTrial) -> Choice:
        return resolve(self.setup.catalog, self.spec.agent, trial.user_attrs["settings"])

    def _batch(
        self,
        kind: type[SomeBatch],
        choices: dict[int, Choice],
        seeds: range,
        checkpoint: Checkpoint | None,
    ) -> SomeBatch:
        study, spec, source = self._study, self.spec, self._populations
        population = source.restored(checkpoint) if checkpoint else source.new(choices, seeds)
        state = checkpoint.job if checkpoint else {"confirming": kind is Batch}
        share = 1 / (study.size + spec.confirm)
        span = (study.finished() * share, (len(study.running()) or spec.confirm) * share)
        return kind(spec, population, self._context, state, self.objective, span, self._deadline)

    def _was_cut(self) -> bool:
        """Whether this sitting's checkpoint is of a batch of trials that still has to be ended."""
        if self._checkpoint is None or self._checkpoint.job["confirming"]:
            return False
        own = {member["group"] for member in self._checkpoint.members}
        return "values" not in self._checkpoint.job or not own.isdisjoint(self._study.running())

    def _unfinished(self, confirming: bool) -> Checkpoint | None:
        """The checkpoint that this sitting began with, if it is of this phase."""
        checkpoint, self._checkpoint = self._checkpoint, None
        return checkpoint if checkpoint and checkpoint.job["confirming"] == confirming else None


def _require_grid(ranges: dict[str, Range]) -> None:
    for key, own in ranges.items():
        if not own.is_discrete:
            message = f"A grid needs choice or int ranges, and '{key}' has a {own.kind} one."
            raise InputError(message, f"search.{key}")
    if math.prod(own.high - own.low + 1 for own in ranges.values()) > _LARGEST_GRID:
        raise InputError(f"The grid has more than {_LARGEST_GRID:,} points.", "search")
