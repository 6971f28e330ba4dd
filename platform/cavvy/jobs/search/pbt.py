"""The `pbt` job: population-based training (Jaderberg et al., 2017)."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, cast

import numpy as np

from cavvy.contracts import Move, Standing, Strategy
from cavvy.contracts.population import Member
from cavvy.contracts.records.point import Point
from cavvy.engine.learners.population import deal
from cavvy.errors import InputError, RunError
from cavvy.jobs.search.job import SearchJob
from cavvy.jobs.search.objective import vary
from cavvy.references.objects import display_name
from cavvy.registry.choices import resolve_part
from cavvy.results import metric_names
from cavvy.runs import planning
from cavvy.runs.setup import Setup
from cavvy.specs.jobs import STRATEGY, PBTSpec
from cavvy.store import generations
from cavvy.store.models import Generation


class PBT(SearchJob):
    """Train a population whose worst members copy the best and vary their settings.

    A generation's replacements are made when the next one starts. So whatever is evaluated or
    saved at a generation's end is the members as they trained, and a run that is extended goes on
    as a longer one would have.
    """

    Spec: ClassVar[Any] = PBTSpec
    spec: PBTSpec

    def set_up(self, spec: PBTSpec, **plan: Any) -> Setup:
        if spec.shared_buffer and spec.data:
            message = "Each member's buffer gets all the data, so there is none to share."
            raise InputError(message, "shared_buffer")
        setup = super().set_up(spec, revivable=True, shared_buffer=spec.shared_buffer, **plan)
        for key, own_range in self.ranges.items():
            first, *others = (vary(setup, {key: value}) for value in own_range.examples)
            for other in others:
                first.require_same_structure(other, f"search.{key}")
        own = planning.under(STRATEGY, spec.settings)
        choice = resolve_part(setup.catalog, "strategy", spec.strategy, own)
        self.strategy: Strategy = choice.plugin(choice.settings, self.ranges)
        buffer = setup.choice.parts.get("buffer")
        if spec.shared_buffer and not (buffer and getattr(buffer.plugin, "can_be_shared", False)):
            raise InputError(
                f"{display_name(spec.agent)}'s buffer, {buffer and display_name(buffer.name)}, "
                "cannot be shared. That needs an off-policy agent with the buffer 'replay'.",
                "shared_buffer",
            )
        interval = spec.interval or -(-(setup.spec.budget or 1) // 10)
        self.spec = cast(PBTSpec, setup.spec.model_copy(update={"interval": interval}))
        return replace(setup, spec=self.spec)

    def makes(self, spec: PBTSpec) -> set[str]:
        return super().makes(spec) | {"schedule"}

    def members(self) -> list[Member]:
        return [replace(own, group=own.index // self.spec.population) for own in super().members()]

    def cohorts(self, members: list[Member], workers: int) -> list[list[int]]:
        if self.spec.shared_buffer:
            # Cohorts exchange steps row for row, so each holds an equal part of one population.
            size, wanted = self.spec.population, -(-workers // self.spec.seeds)
            parts = max(number for number in range(1, wanted + 1) if size % number == 0)
            workers = self.spec.seeds * parts
        return deal(range(len(members)), workers)

    def first_state(self) -> dict[str, Any]:
        return {"generation": 0, "evolved": 0, "step": 0, "members": [], "memory": {}}

    def stops(self) -> list[int]:
        return [self.next_multiple(self.spec.interval or 1), self.spec.budget or 0]

    def finish(self) -> None:
        if self.state["step"] < self.steps:  # Callbacks have stopped every member.
            self.review()
        super().finish()

    def prepare(self) -> None:
        state = self.state
        if state["evolved"] == state["generation"]:
            return
        state["evolved"], lineage, members = state["generation"], [], self.population.members
        for group in range(self.spec.seeds):
            generator = np.random.default_rng([self.spec.seed, group, state["generation"]])
            ranking = self._ranking(group, generator)
            ranking = [own for own in ranking if members[own.member].status != "completed"]
            if len(ranking) > 1 and ranking[0].score > -math.inf:
                lineage += [self._make(move) for move in self._moves(group, ranking, generator)]
        state["sources"] = {str(own["member"]): own["source"] for own in lineage}
        self._store_generation(lineage)

    def outcome(self) -> dict[str, Any]:
        rankings = [self._ranking(group) for group in range(self.spec.seeds)]
        winners = [ranking[0] for ranking in rankings if ranking[0].score > -math.inf]
        if not (winners or "search/objective" in metric_names(self.context.writer.run.id)):
            logged = [name for entry in self.state["members"] for name in entry["metrics"]]
            raise RunError(self.objective.never_measured(logged))
        self._store_generation([])
        outcome = {
            "reported": [winner.member for winner in winners],
            "total_steps": sum(member.steps for member in self.population.members),
            "shared_buffer_size": self.state.get("buffer_size"),
        }
        if winners:
            outcome["winner"] = max(winners, key=lambda winner: winner.score).member
        return outcome

    def progress(self) -> tuple[float, str]:
        fraction, remark = super().progress()
        return fraction, f"generation {self.state['generation']}, {remark}"

    def review(self) -> None:
        """Score a generation."""
        state, members = self.state, self.population.members
        if self.spec.shared_buffer and self.population.running:
            sizes = self.population.share_buffers(since=state["step"])
            state["buffer_size"] = max(sizes.values())
            name = "search/shared_buffer_size"
            self.store([Point(m.index, m.steps, name, sizes[m.group or 0]) for m in members])
        found = self.measure()
        missing: dict[str, Any] = {"objective": None, "return": None, "length": None, "metrics": {}}
        state["members"] = [
            {"member": m.index, "settings": self._values(m), "failure": m.reason}
            | (missing | found.get(m.index, {}))
            for m in members
        ]
        state["generation"] += 1
        state["step"] = self.steps
        self._store_generation([])

    def measure(self) -> dict[int, dict[str, Any]]:
        """Each member's `objective`, and whatever else its generation should record of it."""
        found = self.objective.measure(self, self.state["generation"], since=self.state["step"])
        logged = {name for own in found.values() for name in own["metrics"]}
        # Once learning has begun, the agent has logged every name that it has.
        learning_names = [name for name in logged if name.startswith("train/")]
        wanted = self.objective.name
        if (
            learning_names
            and wanted.startswith("train/")
            and all(o["objective"] is None for o in found.values())
        ):
            raise RunError(self.objective.never_measured(learning_names))
        return found

    def _ranking(self, group: int, generator: np.random.Generator | None = None) -> list[Standing]:
        """Best first. With a generator, ties fall at random."""
        size, merit = self.spec.population, self.objective.merit
        entries = self.state["members"][group * size : (group + 1) * size]
        order = range(size) if generator is None else generator.permutation(size).tolist()
        standings = [
            Standing(entry["member"], merit(entry["objective"]), dict(entry["settings"]))
            for entry in (entries[place] for place in order)
        ]
        return sorted(standings, key=lambda standing: -standing.score)

    def _moves(
        self, group: int, ranking: Sequence[Standing], generator: np.random.Generator
    ) -> list[Move]:
        moves, members = [], self.population.members
        if self.ranges and self.steps >= self.spec.warmup:
            memory = self.state["memory"].setdefault(str(group), {})
            moves = self.strategy.evolve(ranking, generator, memory)
        moves = [move for move in moves if members[move.source].status != "failed"]
        targets = {move.target for move in moves}
        if any(move.source in targets - {move.target} for move in moves):
            raise RunError("The strategy made a member both a source and a target.")
        best = ranking[0]
        rescues = [
            Move(standing.member, best.member, best.values)
            for standing in ranking
            if members[standing.member].status == "failed" and standing.member not in targets
        ]
        return rescues + moves

    def _make(self, move: Move) -> dict[str, Any]:
        members = self.population.members
        before = self._values(members[move.target])
        if move.source != move.target:
            self.population.copy(move.source, move.target)
        self.population.retune(move.target, move.values)
        after = self._values(members[move.target])
        return {"member": move.target, "source": move.source, "before": before, "after": after}

    def _values(self, member: Member) -> dict[str, Any]:
        return {key: member.settings[key] for key in self.ranges}

    def _store_generation(self, lineage: list[dict[str, Any]]) -> None:
        writer, state = self.context.writer, self.state
        generation = Generation(run=writer.run.number, number=state["generation"], lineage=lineage)
        generation.step, generation.members = state["step"], state["members"]
        generations.replace_from(writer.workspace, generation)
