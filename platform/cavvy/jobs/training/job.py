"""The base of every job that trains one population, the built-in ones included."""

import copy
from dataclasses import asdict
from typing import Any, ClassVar

from cavvy.contracts import Job
from cavvy.contracts.population import Member
from cavvy.engine.learners.population import Population, deal
from cavvy.jobs.training import with_data
from cavvy.results import Result
from cavvy.runs import lifecycle
from cavvy.runs.context import RunContext
from cavvy.runs.driver import Driver
from cavvy.runs.launching import Launch
from cavvy.runs.setup import Setup
from cavvy.specs.base import LearningSpec
from cavvy.store.artifacts import Artifact
from cavvy.store.runs import RunWriter


class TrainingJob(Driver, Job):
    """Cavvy builds, trains, checkpoints, resumes and scores the population. A subclass steers it.

    `stops` says when, and `review` acts on `self.population`. What must outlast a resume goes in
    `self.state`, as JSON data.
    """

    Spec: ClassVar[Any] = LearningSpec
    setup: Setup
    stored: RunWriter | None = None
    """The run, if it is being resumed."""

    def set_up(self, spec: Any) -> Setup:
        """Check the agent, its settings and the environment. This reads no other stage's run."""
        return with_data.set_up(spec, self.stored)

    def check(self, spec: Any) -> None:
        self.setup = self.set_up(spec)

    def check_stored(self, spec: Any, writer: RunWriter) -> None:
        """`check`, for a run that is resumed."""
        self.check(spec)

    def makes(self, spec: Any) -> set[str]:
        return {"policy", "settings", "checkpoints"} | ({"scores"} if spec.env else set())

    def members(self) -> list[Member]:
        """The members to begin with: one for each seed, all with the same settings."""
        spec, choice = self.setup.spec, self.setup.choice
        return [Member(index, spec.seed + index, choice.flat()) for index in range(spec.members)]

    def cohorts(self, members: list[Member], workers: int) -> list[list[int]]:
        return deal(range(len(members)), workers)

    def first_state(self) -> dict[str, Any]:
        return {}

    def keep(self, folder: Artifact) -> dict[str, Any]:
        """Write files into a new run's folder, and return what its layout should say of them."""
        return {}

    def stem(self, job: str) -> str:
        """How the name of a run begins, if the user gives it none."""
        return job

    def start(self, spec: Any, launch: Launch) -> Result:
        self.check(spec)
        members, state = self.members(), self.first_state()
        workers = launch.workers(len(members))
        cohorts = self.cohorts(members, workers[0].workers)
        compiles = self.setup.should_compile(len(members) / len(cohorts), 1, launch)
        self.setup = self.setup.compiling(compiles, launch.reporter)
        population = self.setup.populate(members, cohorts, workers)
        layout = {
            "cohorts": population.cohorts,
            "threads": population.plan.threads,
            "start": copy.deepcopy({"members": list(map(asdict, members)), "job": state}),
        }

        def work(context: RunContext) -> None:
            if kept := self.keep(context.writer.folder):
                context.writer.write(layout=context.writer.run.layout | kept)
            self._drive(population, context, state)

        return lifecycle.run_new(launch, self.stem(launch.job), self.setup, members, layout, work)

    def resume(self, spec: Any, writer: RunWriter, launch: Launch) -> Result:
        self.stored = writer
        self.check_stored(spec, writer)
        self.setup = self.setup.compiling("compiles" in writer.run.layout, launch.reporter)
        return lifecycle.restore(self.setup, writer, launch, self._drive)

    def _drive(self, population: Population, context: RunContext, state: dict[str, Any]) -> None:
        self.attach(self.setup.spec, population, context, state)
        self.drive()
