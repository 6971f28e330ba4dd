"""A checked spec of a job that trains, from which populations are built."""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from cavvy.contracts import Agent
from cavvy.contracts.population import Member
from cavvy.engine.learners.population import Population
from cavvy.engine.plan import Opponent, Plan
from cavvy.errors import InputError, RunError, damaged
from cavvy.outages import Hung, Outage
from cavvy.registry.catalog import Catalog
from cavvy.registry.choices import Choice
from cavvy.runs.launching import Launch, Workers
from cavvy.runs.reporter import Reporter
from cavvy.runs.rewards import find_reward
from cavvy.specs.jobs import LearningSpec
from cavvy.stacked import State
from cavvy.stacked.compiler.compiled import find_compiler
from cavvy.stacked.rows import nest, section
from cavvy.store.checkpoints import Checkpoint
from cavvy.store.runs import RunWriter

# Compiling takes about as long as it saves on so many optimiser steps. What it saves is Python's
# time, which hardly grows with the members: it takes so many more of them to double it.
_STEPS_THAT_REPAY, _MEMBERS_THAT_DOUBLE = 25_000, 20


class KeptWeights:
    """Policies from elsewhere. A run keeps a copy, so that a resume needs no other file."""

    def __init__(self, read: Callable[[], Sequence[State]], is_opponent: bool = False) -> None:
        self.read = functools.cache(read)
        self._file = "opponent.safetensors" if is_opponent else "start.safetensors"
        self._key = "opponent_weights" if is_opponent else "starting_weights"

    def keep(self, writer: RunWriter) -> None:
        policies = self.read()
        tensors: State = {}
        for index, weights in enumerate(policies):
            tensors |= nest(f"{index}.", weights)
        digest = (writer.folder / self._file).write_tensors(tensors)
        writer.write(layout=writer.run.layout | {self._key: [len(policies), digest]})

    def use_copy(self, writer: RunWriter) -> None:
        """From now on, if the run got as far as making one."""
        if self._key not in writer.run.layout:
            return
        file, (count, digest) = writer.folder / self._file, writer.run.layout[self._key]

        def read() -> list[State]:
            if file.digest() != digest:
                raise damaged(self._key.replace("_", " "), file)
            tensors = file.read_tensors()
            return [section(f"{index}.", tensors) for index in range(count)]

        self.read = functools.cache(read)


@dataclass(frozen=True)
class Setup:
    """A spec that has passed the common checks, with what they found out."""

    spec: LearningSpec
    plan: Plan
    catalog: Catalog
    choice: Choice
    notes: Sequence[str] = ()
    preset_steps: int | None = None
    start: KeptWeights | None = None
    callbacks: Any = None
    layout: dict[str, Any] = field(default_factory=dict)
    """What a new run's layout should also say."""
    opponent: KeptWeights | None = None
    """As `Opponent.packed` gives it, unless the plan has it already."""

    @property
    def kept(self) -> list[KeptWeights]:
        return [own for own in (self.start, self.opponent) if own]

    def compiling(self, compiles: bool, reporter: Reporter) -> "Setup":
        return replace(self, plan=replace(self.plan, compiles=compiles, is_quiet=reporter.quiet))

    def should_compile(self, side_by_side: float, rounds: int, launch: Launch) -> bool:
        """For a new run with so many members in a cohort, which trains in so many `rounds`.

        It depends on neither the clock nor the cache, so the same command gives the same weights.
        """
        spec, kind = self.spec, self.choice.plugin
        if spec.compile == "never" or launch.workers(spec.members)[0].devices != ("cpu",):
            return False
        if spec.compile == "auto":
            has_pictures = any(leaf.is_pixels for leaf in self.plan.spaces.observations.leaves)
            if has_pictures or not issubclass(kind, Agent):
                return False
            steps = kind.optimizer_steps(self.choice.settings, spec.budget or 0) * rounds
            if steps * (1 + side_by_side / _MEMBERS_THAT_DOUBLE) < _STEPS_THAT_REPAY:
                return False
        if find_compiler() is None:
            launch.reporter.warn("There is no C++ compiler, so updates are slower. Install g++.")
        return find_compiler() is not None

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
        if self.opponent:
            plan = replace(plan, opponent=Opponent.unpacked(self.opponent.read()[0]))
        if plan.has_one_instance:
            placement.set_apart(hosts)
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
        if self.start is None:
            return None
        return dict(zip([own.index for own in members], itertools.cycle(self.start.read())))
