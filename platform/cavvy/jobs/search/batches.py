"""Drivers for a batch of trials, whose members carry their trial's number as their group."""

import statistics
import time
from collections import defaultdict
from typing import Any

from cavvy.engine.learners.population import Population
from cavvy.jobs.search.objective import Objective
from cavvy.jobs.search.study import Study
from cavvy.runs.context import RunContext
from cavvy.runs.driver import Driver
from cavvy.specs.jobs import TuneSpec


class Batch(Driver):
    """`span` is the part of the progress bar that it fills, and `deadline` when it must pause."""

    spec: TuneSpec

    def __init__(
        self,
        spec: TuneSpec,
        population: Population,
        context: RunContext,
        state: dict[str, Any],
        objective: Objective,
        span: tuple[float, float],
        deadline: float,
    ) -> None:
        self.attach(spec, population, context, state)
        self.eval_every = spec.rung if spec.callbacks or spec.metrics else 0
        self.objective, self._span, self._deadline = objective, span, deadline
        self.trials: defaultdict[int, list[int]] = defaultdict(list)
        for member in population.members:
            self.trials[member.group or 0].append(member.index)

    def stops(self) -> list[int]:
        """The objective is measured at each rung, and over the last one at the end."""
        return [self.next_multiple(self.spec.rung)]

    def after_advance(self, before: int) -> None:
        if self.steps >= (self.spec.budget or 0) or not self.population.running:
            self.state["values"] = {str(n): value for n, value in self.measure().items()}

    def require_survivors(self) -> None:
        """Trials may all fail."""

    def measure(self) -> dict[int, float | None]:
        """Each trial's mean objective over its seeds, or None if any of them has none."""
        since = max(0, self.steps - self.spec.rung)
        round = self.steps // self.spec.rung
        found = self.objective.measure(self, round, since, with_failed=self.keeps_policies)
        self.state["logged"] = sorted({name for own in found.values() for name in own["metrics"]})
        means = {}
        for number, members in self.trials.items():
            values: list[Any] = [found.get(index, {}).get("objective") for index in members]
            means[number] = None if None in values else statistics.fmean(values)
        return means

    def pause_reason(self) -> str | None:
        if time.monotonic() > self._deadline:
            return "ran out of time"
        return "stopped" if self.context.signals else None

    def progress(self) -> tuple[float, str]:
        fraction, remark = super().progress()
        numbers = ", ".join(map(str, self.trials))
        if not self.state["confirming"]:
            numbers = f"{min(self.trials)} to {max(self.trials)}"
        doing = "confirming trials" if self.state["confirming"] else "trials"
        return self._span[0] + fraction * self._span[1], f"{doing} {numbers}, {remark}"


class Search(Batch):
    """Trains trials, and retires the members of those that are pruned or have diverged."""

    keeps_policies = False

    def search(self, study: Study) -> None:
        self._study = study
        self.train()
        if "values" not in self.state:  # Every trial that was left had already reached the end.
            self.after_advance(self.steps)
        self.checkpoint()
        running = self.population.running
        self.context.writer.write([{"index": m.index, "status": "completed"} for m in running])
        values = self.state["values"]
        study.complete({n: values[str(n)] for n in study.running() if n in self.trials})

    def after_advance(self, before: int) -> None:
        """Trials are given up only at rungs, so that timing never decides who is stacked.

        After a resume, the study may be ahead. Then each is given up where it was the first time.
        """
        spec, study, budget = self.spec, self._study, self.spec.budget or 0
        if self.crossed(spec.rung, before) and self.steps < budget:
            values = self.measure() if spec.pruner != "none" else {}
            failed = {m.group for m in self.population.members if m.status == "failed"}
            study.complete({number: None for number in study.running() if number in failed})
            # Its own rung: a trial with larger collections is ahead of the others.
            reports = {
                member.group or 0: (member.steps // spec.rung, value)
                for member in self.population.running
                if (value := values.get(member.group or 0)) is not None and member.steps < budget
            }
            pruned = study.prune(reports)
            for number, members in self.trials.items():
                if number in failed or number in pruned:
                    reason = "pruned" if number in pruned else "another seed of its trial failed"
                    self.population.retire_all(members, reason)
            self.store(self.population.take_points())
        super().after_advance(before)
