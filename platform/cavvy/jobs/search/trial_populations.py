"""From the settings of trials to populations: stored ones, and others that only try something."""

import contextlib
from collections.abc import Mapping
from dataclasses import asdict

from cavvy.contracts.population import Member
from cavvy.engine.learners.population import Population
from cavvy.jobs.search.job import deal_by_structure
from cavvy.outages import Raised
from cavvy.registry.choices import Choice
from cavvy.runs import lifecycle
from cavvy.runs.context import RunContext
from cavvy.runs.launching import Workers
from cavvy.runs.setup import Setup
from cavvy.store.checkpoints import Checkpoint


def try_out(
    setup: Setup, workers: Workers, choice: Choice, seeds: range = range(1), steps: int = 0
) -> None:
    """Build members, and train and evaluate them if given `steps`. Nothing is stored."""
    members = [Member(n, setup.spec.seed + seed, choice.flat()) for n, seed in enumerate(seeds)]
    with contextlib.closing(setup.populate(members, [range(len(seeds))], workers)) as population:
        if steps:
            population.advance(steps)
            population.evaluate(1)


class TrialPopulations:
    """Numbers members on from those of `checkpoint`, and forgets any that came after it."""

    def __init__(
        self,
        setup: Setup,
        context: RunContext,
        workers: Workers,
        checkpoint: Checkpoint | None,
    ) -> None:
        self._setup, self._context, self._workers = setup, context, workers
        self._layout, members = context.writer.run.layout, checkpoint.members if checkpoint else []
        self._next_index: int = max((member["index"] + 1 for member in members), default=0)
        context.writer.drop_members_from(self._next_index)

    def new(self, choices: Mapping[int, Choice], seeds: range) -> Population:
        """A member for each trial and seed. Trials of another structure get other cohorts."""
        members, first = [], self._setup.spec.seed
        for number, choice in choices.items():
            for seed in seeds:
                members.append(Member(self._next_index, first + seed, choice.flat(), group=number))
                self._next_index += 1
        cohorts = deal_by_structure(self._setup, members, self._layout["workers"])
        population = self._setup.populate(members, cohorts, self._workers, self._layout["threads"])
        self._context.writer.add_members([asdict(member) for member in members])
        return population

    def restored(self, checkpoint: Checkpoint) -> Population:
        members, context = [Member(**own) for own in checkpoint.members], self._context
        population = self._setup.populate(
            members, checkpoint.cohorts, self._workers, self._layout["threads"], checkpoint
        )
        lifecycle.rewind(context.writer, population, checkpoint, context.reporter)
        return population

    def raises(self, choice: Choice, seeds: range, steps: int) -> Raised | None:
        """What these settings raise within `steps`, when they train by themselves."""
        try:
            try_out(self._setup, self._workers, choice, seeds, max(1, steps))
        except Raised as error:
            return error
        return None
