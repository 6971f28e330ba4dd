"""What a search seeks, and the ranges that it may search."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from cavvy.contracts import Range
from cavvy.contracts.point import Point
from cavvy.engine.evaluator import EvalConfig
from cavvy.errors import InputError, suggest
from cavvy.references.objects import display_name
from cavvy.registry.catalog import Catalog
from cavvy.registry.choices import Choice
from cavvy.runs import planning
from cavvy.runs.driver import CHOOSING_EPISODES, Driver
from cavvy.runs.setup import Setup
from cavvy.specs.jobs import SearchSpec

_OF_EPISODES = ("return", "length")
_LOGGED = ("train/", "rollout/", "info/", "explorer/")


class Objective:
    """An evaluation's return or length, a metric processor, or a metric that training logs."""

    def __init__(self, spec: SearchSpec, catalog: Catalog) -> None:
        self.name, self._sign = spec.objective, 1 if spec.direction == "max" else -1
        self._episodes = spec.eval_episodes or CHOOSING_EPISODES
        self.processors: list[str] = []
        self._problem: str | None = None
        self.is_logged = self.name.startswith(_LOGGED)
        if self.name in catalog.names("metric") or ":" in self.name:
            catalog.load("metric", self.name, "objective")
            self.processors = [self.name]
        elif self.name not in _OF_EPISODES and not self.is_logged:
            hint = suggest(self.name, [*_OF_EPISODES, *catalog.names("metric")])
            raise InputError(
                f"There is no objective '{self.name}'.{hint} A logged metric is named in full, as "
                "in train/value_loss.",
                "objective",
            )

    def merit(self, value: float | None) -> float:
        """Higher is better, and a missing value is the worst."""
        return -math.inf if value is None or math.isnan(value) else self._sign * value

    def measure(
        self, driver: Driver, round: int, since: int, with_failed: bool = False
    ) -> dict[int, dict[str, Any]]:
        """Evaluate the running members on this round's episodes, and log the objective.

        Each gets its `objective`, `return`, `length`, and its mean training `metrics` past `since`.
        `with_failed` adds the members that failed, by their last good policies.
        """
        population = driver.population
        steps = {member.index: member.steps for member in population.members}
        driver.store(population.flush())
        eval_config = EvalConfig(self._episodes, metrics=self.processors, round=round)
        scores = population.play(eval_config, [member.index for member in population.running])
        if with_failed:
            scores |= driver.play_last_good(eval_config)[0]
        logged = driver.context.writer.means_after(since, list(scores))
        found, points = {}, []
        for index, score in scores.items():
            own = {k: v for k, v in logged[index].items() if k.startswith(_LOGGED)}
            played = {"return": score.mean, "length": _mean(score.lengths)}
            value = (own | score.metrics | played).get(self.name)
            if value is None and self.is_logged:  # A long episode can outlast a whole window.
                value = driver.context.writer.latest(self.name, index)
            if not (score.returns or self.is_logged):
                self._problem = score.notes[-1]
            found[index] = {"objective": value, **played, "metrics": own}
            if value is not None:
                points.append(Point(index, steps[index], "search/objective", value))
        driver.store(points)
        return found

    def fit(self, setup: Setup) -> Setup:
        """`setup`, with a plan that supplies this objective, whatever rare faults it meets."""
        keys = [self.name.removeprefix("info/")] if self.name.startswith("info/") else []
        log_info = list(dict.fromkeys(setup.plan.log_info + keys))
        plan = replace(setup.plan, metrics=self.processors, log_info=log_info, outlasts_faults=True)
        return replace(setup, plan=plan)

    def never_measured(self, known: Sequence[str]) -> str:
        hint = f" {self._problem}" if self._problem else suggest(self.name, known)
        return f"No member has a value for '{self.name}'.{hint}"


def searched(spec: SearchSpec, setup: Setup) -> dict[str, Any]:
    """The spec's ranges, or else the agent's own for the settings that the user left alone."""
    settings: Any = setup.choice.settings
    free = setup.choice.flat().keys() - spec.settings.keys()
    return spec.search or {key: text for key, text in settings.search.items() if key in free}


def read_ranges(spec: SearchSpec, setup: Setup) -> dict[str, Range]:
    """The ranges to search, each checked against its setting."""
    given = searched(spec, setup)
    if not given:
        raise InputError(
            f"{display_name(spec.agent)} has nothing to search by default. Give ranges, as in "
            "search gamma=discount:0.9:0.999.",
            "search",
        )
    ranges = {}
    for key, text in given.items():
        try:
            own = Range.parse(text)
            checked = [vary(setup, {key: value}).flat().get(key, value) for value in own.examples]
            ranges[key] = Range.parse(checked) if own.choices else own
        except ValueError as error:
            sentence = str(error) if isinstance(error, InputError) else f"'{key}': {error}."
            raise InputError(sentence.replace("?.", "?"), f"search.{key}") from None
    return ranges


def vary(setup: Setup, values: dict[str, Any]) -> Choice:
    """The starting settings with searched values on top."""
    choice = setup.choice.changed(setup.catalog, values)
    for key in planning.OF_THE_ENVIRONMENT:
        if getattr(choice.settings, key) != getattr(setup.choice.settings, key):
            raise InputError(
                f"'{key}' changes the environment, so it cannot be searched.", "search"
            )
    planning.require_one_copy(setup.plan, setup.spec, choice)
    planning.require_fit(setup.catalog, choice, setup.plan.spaces, setup.spec.env)
    return choice


def _mean(values: Sequence[float]) -> float | None:
    return statistics.fmean(values) if values else None
