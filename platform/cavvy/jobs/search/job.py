"""The base of searches that train one population, whose members have different settings."""

import json
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, cast

import numpy as np

from cavvy.contracts import Range
from cavvy.contracts.population import Member
from cavvy.engine.learners.population import deal
from cavvy.jobs.search.objective import Objective, read_ranges, searched, vary
from cavvy.jobs.training import with_data
from cavvy.jobs.training.job import TrainingJob
from cavvy.registry.choices import resolve
from cavvy.runs.setup import Setup
from cavvy.specs.jobs import SearchSpec


class SearchJob(TrainingJob):
    """Each member draws its settings from the ranges. The best one that is left at the end wins."""

    Spec: ClassVar[Any] = SearchSpec

    def set_up(self, spec: Any, **plan: Any) -> Setup:
        setup = with_data.set_up(spec, self.stored, **plan)
        self.objective = Objective(cast(SearchSpec, setup.spec))
        search, self.ranges = self.find_ranges(spec, setup)
        settled = setup.spec.model_copy(update={"search": search})
        return self.objective.fit(replace(setup, spec=settled))

    def find_ranges(self, spec: Any, setup: Setup) -> tuple[dict[str, Any], dict[str, Range]]:
        """As they are written, and as they are read."""
        return searched(spec, setup), read_ranges(spec, setup)

    def members(self) -> list[Member]:
        members = super().members()
        for member in members:
            member.settings = vary(self.setup, self.propose(member)).flat()
        return members

    def propose(self, member: Member) -> dict[str, Any]:
        """A member's first values of the searched settings."""
        generator = np.random.default_rng([member.seed])
        return {key: own.sample(generator) for key, own in self.ranges.items()}

    def cohorts(self, members: list[Member], workers: int) -> list[list[int]]:
        return deal_by_structure(self.setup, members, workers)

    def rank(self) -> list[int]:
        """Measure the objective now, and return the running members from best to worst."""
        merits = self._merits()
        return [index for index in merits if self.population.members[index].status == "running"]

    def finish(self) -> None:
        super().finish()
        self.context.writer.write(outcome=self.outcome())

    def outcome(self) -> dict[str, Any]:
        """What the result says. Its score is that of the `reported` members."""
        winners = [index for index, merit in self._merits().items() if merit > -math.inf][:1]
        return {"reported": winners} | ({"winner": winners[0]} if winners else {})

    def _merits(self) -> dict[int, float]:
        """Best first. Each measurement has episodes of its own."""
        since, round = self.state.get("measured", (0, 0))
        if since < self.steps or "merits" not in self.state:
            found = self.objective.measure(self, round, since)
            merits = [[index, own["objective"]] for index, own in found.items()]
            self.state |= {"measured": (self.steps, round + 1), "merits": merits}
        left = {member.index for member in self.candidates}
        each = {i: self.objective.merit(value) for i, value in self.state["merits"] if i in left}
        return dict(sorted(each.items(), key=lambda item: -item[1]))


def deal_by_structure(setup: Setup, members: Sequence[Member], workers: int) -> list[list[int]]:
    """Cohorts whose members share their structural settings, in proportion to the workers."""
    alike = defaultdict(list)
    for member in members:
        structure = resolve(setup.catalog, setup.spec.agent, member.settings).structure()
        alike[json.dumps(structure, sort_keys=True)].append(member.index)
    return [
        cohort
        for own in sorted(alike.values(), key=len, reverse=True)
        for cohort in deal(own, min(len(own), max(1, round(workers * len(own) / len(members)))))
    ]
