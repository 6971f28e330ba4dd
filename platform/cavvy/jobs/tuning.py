"""The `tune` job: Optuna proposes trials in batches, and the best are confirmed on fresh seeds."""

import json
import math
import time
from collections import defaultdict
from dataclasses import asdict, replace
from typing import Any, TypeVar, cast

from cavvy.contracts import Range
from cavvy.contracts.population import Member
from cavvy.engine.population import Population, deal
from cavvy.errors import InputError, RunError
from cavvy.jobs import learning, planning
from cavvy.jobs.batches import Batch, Search
from cavvy.jobs.objective import Objective, read_ranges, searched, vary
from cavvy.jobs.reporter import Reporter
from cavvy.jobs.session import Session
from cavvy.jobs.specs import TuneSpec
from cavvy.jobs.study import Space, Study
from cavvy.registry.choices import Choice, resolve
from cavvy.registry.objects import load_object
from cavvy.results import Result, estimate, show
from cavvy.store import studies
from cavvy.store.checkpoints import Checkpoint, Checkpoints
from cavvy.store.runs import RunWriter

SomeBatch = TypeVar("SomeBatch", bound=Batch)
_LARGEST_GRID = 100_000


class Tuning:
    """A checked spec, and the loop over its batches."""

    def __init__(self, spec: TuneSpec) -> None:
        setup = learning.set_up(spec)
        spec = cast(TuneSpec, setup.spec)
        self.objective = Objective(spec, setup.catalog)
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
        self.setup = self.objective.fit(replace(setup, spec=self.spec))

    def work(self, session: Session, workers: planning.Workers, extending: bool = False) -> None:
        self._session, self._workers = session, workers
        spec, writer = self.spec, session.writer
        self._deadline = time.monotonic() + (spec.timeout or math.inf)
        self._checkpoint = Checkpoints(writer).latest(session.reporter.warn)
        members = self._checkpoint.members if self._checkpoint else []
        self._next_index = max((member["index"] + 1 for member in members), default=0)
        writer.drop_members_from(self._next_index)
        with studies.storage(writer.workspace) as storage:
            rungs = -(-(spec.budget or 1) // spec.rung)
            start = self.setup.choice.flat()
            self._study = study = Study(storage, writer.run.name, spec, self.space, start, rungs)
            longest, logged = 0.0, []
            confirming = bool(self._checkpoint and self._checkpoint.job["confirming"])
            more = extending or not confirming or bool(study.running())
            while study.running() or (more and study.finished() < study.size):
                # Leave as long as a batch takes for this one, and again for the confirmation.
                if not study.running() and time.monotonic() + 2 * longest > self._deadline:
                    session.reporter.say(f"Time is short: stopping at {study.finished()} trials.")
                    break
                started = time.monotonic()
                logged = self._search()
                if (
                    logged
                    and self.objective.is_logged
                    and self.objective.name not in logged
                    and not study.best(1)
                ):
                    break
                longest = max(longest, time.monotonic() - started)
            if not study.best(1):
                raise RunError(self.objective.never_measured(logged))
            self._confirm()

    def _search(self) -> list[str]:
        """Run one batch of trials, and return the names of the metrics that it logged."""
        study, spec = self._study, self.spec
        unfinished = self._unfinished(confirming=False)
        choices = {}
        if not (unfinished and set(study.running()) & {m["group"] for m in unfinished.members}):
            unfinished = None
            for number, values in study.ask(spec.batch).items():
                try:
                    choices[number] = vary(self.setup, values)
                except InputError as error:
                    study.fail(number)
                    raise RunError(f"The settings of trial {number} are wrong. {error}") from error
                study.annotate(number, settings=choices[number].flat())
            choices = self._buildable(choices)
            if not choices:
                return []
        batch = self._batch(Search, choices, range(spec.seeds), unfinished)
        batch.search(study)
        batch.population.close()
        return list(batch.state.get("logged", []))

    def _buildable(self, choices: dict[int, Choice]) -> dict[int, Choice]:
        """Fail the trials whose structure cannot be built, so that they hold up no others."""
        sound, kept = [self.setup.choice.structure()], {}
        for number, choice in choices.items():
            try:
                if choice.structure() not in sound:
                    self.try_out(choice, self._workers)
                    sound.append(choice.structure())
                kept[number] = choice
            except InputError as error:
                self._study.fail(number)
                self._session.reporter.warn(f"Trial {number} failed. {error}")
        return kept

    def try_out(self, choice: Choice, workers: planning.Workers) -> None:
        self.setup.populate([Member(0, self.spec.seed, choice.flat())], [[0]], workers).close()

    def _confirm(self) -> None:
        study, spec = self._study, self.spec
        best = {trial.number: trial for trial in study.best(spec.confirm)}
        unfinished = self._unfinished(confirming=True)
        if unfinished and {member["group"] for member in unfinished.members} != best.keys():
            unfinished = None
        choices = {
            number: resolve(self.setup.catalog, spec.agent, trial.user_attrs["settings"])
            for number, trial in best.items()
        }
        fresh_seeds = range(spec.seeds, spec.seeds + spec.confirm_seeds)
        batch = self._batch(Batch, choices, fresh_seeds, unfinished)
        batch.run()
        if not batch.population.running:
            raise RunError("Every member that was to confirm a trial failed.")
        scores = {m.index: m.score for m in show(self._session.writer.run.id).members}
        confirmed: list[dict[str, Any]] = []
        for number, trial in best.items():
            members = batch.trials[number]
            returns = [score for index in members if (score := scores[index]) is not None]
            confirmed.append(
                {
                    "trial": number,
                    "settings": choices[number].flat(),
                    "searched": trial.value,
                    "confirmed": batch.state["values"][str(number)],
                    "return": asdict(estimate(returns)),
                    "members": members,
                }
            )
        confirmed.sort(key=lambda own: -self.objective.merit(own["confirmed"]))
        winners = confirmed[0]["members"]
        outcome = {"reported": winners, "winner": winners[0], "trials": study.finished()}
        self._session.writer.write(outcome=outcome | {"best": confirmed[0], "confirmed": confirmed})

    def _batch(
        self,
        kind: type[SomeBatch],
        choices: dict[int, Choice],
        seeds: range,
        checkpoint: Checkpoint | None,
    ) -> SomeBatch:
        study, spec = self._study, self.spec
        population = self._restore(checkpoint) if checkpoint else self._populate(choices, seeds)
        state = checkpoint.job if checkpoint else {"confirming": kind is Batch}
        share = 1 / (study.size + spec.confirm)
        span = (study.finished() * share, (len(study.running()) or spec.confirm) * share)
        return kind(spec, population, self._session, state, self.objective, span, self._deadline)

    def _unfinished(self, confirming: bool) -> Checkpoint | None:
        """The checkpoint that this sitting began with, if it is of this phase."""
        checkpoint, self._checkpoint = self._checkpoint, None
        return checkpoint if checkpoint and checkpoint.job["confirming"] == confirming else None

    def _restore(self, checkpoint: Checkpoint) -> Population:
        writer, members = self._session.writer, [Member(**own) for own in checkpoint.members]
        threads = writer.run.layout["threads"]
        restored = self.setup.populate(
            members, checkpoint.cohorts, self._workers, threads, checkpoint
        )
        learning.rewind(writer, restored, checkpoint, self._session.reporter)
        return restored

    def _populate(self, choices: dict[int, Choice], seeds: range) -> Population:
        """A member for each trial and seed. Trials of another structure get other cohorts."""
        writer = self._session.writer
        members, alike = [], defaultdict(list)
        for number, choice in choices.items():
            for seed in seeds:
                members.append(
                    Member(self._next_index, self.spec.seed + seed, choice.flat(), group=number)
                )
                alike[json.dumps(choice.structure(), sort_keys=True)].append(self._next_index)
                self._next_index += 1
        count = writer.run.layout["workers"]
        cohorts = [
            cohort
            for own in sorted(alike.values(), key=len, reverse=True)
            for cohort in deal(own, min(len(own), max(1, round(count * len(own) / len(members)))))
        ]
        population = self.setup.populate(
            members, cohorts, self._workers, writer.run.layout["threads"]
        )
        writer.add_members([asdict(member) for member in members])
        return population


def check(spec: TuneSpec) -> Tuning:
    return Tuning(spec)


def run(spec: TuneSpec, start: planning.StartWorkers, reporter: Reporter) -> Result:
    tuning, workers = Tuning(spec), start(spec.members)
    layout = {"workers": workers[0].workers, "threads": workers[0].threads}
    # Building one member shows up what cannot work, before there is a run to leave half made.
    tuning.try_out(tuning.setup.choice, workers)
    with tuning.setup.new_run("tune", [], layout, reporter) as session:
        return session.run(lambda: tuning.work(session, workers))


def resume(
    spec: TuneSpec, writer: RunWriter, start: planning.StartWorkers, reporter: Reporter
) -> Result:
    tuning, workers = Tuning(spec), start(spec.members)
    extending = writer.run.status == "completed" or spec.trials != writer.run.spec["trials"]
    session = learning.reopen(tuning.setup, writer, reporter)
    return session.run(lambda: tuning.work(session, workers, extending))


def _require_grid(ranges: dict[str, Range]) -> None:
    for key, own in ranges.items():
        if not own.is_discrete:
            message = f"A grid needs choice or int ranges, and '{key}' has a {own.kind} one."
            raise InputError(message, f"search.{key}")
    if math.prod(own.high - own.low + 1 for own in ranges.values()) > _LARGEST_GRID:
        raise InputError(f"The grid has more than {_LARGEST_GRID:,} points.", "search")
