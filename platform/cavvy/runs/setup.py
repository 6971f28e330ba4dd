"""A checked spec of a job that trains, from which populations are built."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from cavvy.contracts.population import Member
from cavvy.engine.learners.population import Population
from cavvy.engine.plan import Plan
from cavvy.errors import InputError, RunError
from cavvy.outages import Hung, Outage
from cavvy.registry.catalog import Catalog
from cavvy.registry.choices import Choice
from cavvy.runs.launching import Workers
from cavvy.runs.rewards import find_reward
from cavvy.specs.jobs import LearningSpec
from cavvy.stacked import State
from cavvy.store.files.checkpoints import Checkpoint


@dataclass(frozen=True)
class Setup:
    """A spec that has passed the common checks, with what they found out."""

    spec: LearningSpec
    plan: Plan
    catalog: Catalog
    choice: Choice
    notes: Sequence[str] = ()
    preset_steps: int | None = None
    read_start: Callable[[], Sequence[State]] | None = None
    """Reads the weights of `start_from`."""

    def populate(
        self,
        members: Sequence[Member],
        cohorts: Sequence[Sequence[int]],
        workers: Workers,
        threads: int | None = None,
        checkpoint: Checkpoint | None = None,
    ) -> Population:
        placement, hosts = workers
        threads = threads or placement.threads
        plan = replace(self.plan, threads=threads, spare_cores=placement.spare_cores)
        weights = None if checkpoint else self.starting_weights(members)
        try:
            made = Population(plan, members, cohorts, hosts, placement.devices, checkpoint, weights)
            if self.spec.reward_from and not checkpoint:
                rewards = find_reward(self.spec.reward_from).weights
                for member, own in zip(made.running, itertools.cycle(rewards)):
                    made.set_reward(member.index, own)
        except (Outage, Hung):
            raise
        except RunError as error:
            raise InputError(f"Could not start: {error}") from error
        return made

    def starting_weights(self, members: Sequence[Member]) -> dict[int, State] | None:
        """Dealt round, if there are more members than policies."""
        if self.read_start is None:
            return None
        return dict(zip([own.index for own in members], itertools.cycle(self.read_start())))
