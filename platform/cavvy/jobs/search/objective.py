"""What a search seeks, and the ranges that it may search."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from cavvy.contracts import Range
from cavvy.contracts.records.point import Point
from cavvy.engine.evaluator import EvalConfig
from cavvy.errors import InputError, suggest
from cavvy.jobs.training.with_data import require_settings
from cavvy.references.objects import display_name
from cavvy.registry.choices import Choice
from cavvy.runs import planning
from cavvy.runs.driver import Driver
from cavvy.runs.scoring import (
    CHOOSING_EPISODES,
    LOGGED,
    OF_EPISODES,
    is_logged,
    play_last_good,
    sign_of,
    values_of,
)
from cavvy.runs.setup import Setup
from cavvy.specs.jobs import SearchSpec


class Objective:
    """An evaluation's return or length, a metric of it, or one that training logs."""

    def __init__(self, spec: SearchSpec) -> None:
        self.name, self._sign = spec.objective, sign_of(spec)
        self._episodes = spec.eval_episodes or CHOOSING_EPISODES
        self._problem: str | None = None
        self._measured: list[str] = []
        self.is_logged = is_logged(spec)

    def merit(self, value: float | None) -> float:
        """Higher is better, and a missing value is the worst."""
        return -math.inf if value is None or math.isnan(value) else self._sign * value

    def measure(
        self, driver: Driver, round: int, since: int, with_failed: bool = False
    ) -> dict[int, dict[str, Any]]:
        """Evaluate the candidates on this round's episodes, and log the objective.

        Each gets its `objective`, `return`, `length`, and its mean training `metrics` past `since`.
        `with_failed` adds the members that failed, by their last good policies.
        """
        population = driver.population
        steps = {member.index: member.steps for member in population.members}
        driver.store(population.flush())
        eval_config = EvalConfig(self._episodes, metrics=population.plan.metrics, round=round)
        scores = population.play(eval_config, [member.index for member in driver.candidates])
        if with_failed:
            scores |= play_last_good(population, driver.snapshots, eval_config)[0]
        logged = driver.context.writer.means_after(since, list(scores))
        found, points = {}, []
        for index, score in scores.items():
            own = {k: v for k, v in logged[index].items() if k.startswith(LOGGED)}
            measured = values_of(score)
            self._measured = list(score.metrics)
            played = {name: measured[name] for name in OF_EPISODES}
            value = (own if self.is_logged else measured).get(self.name)
            if value is None and self.is_logged:  # A long episode can outlast a whole window.
                value = driver.context.writer.latest(self.name, index)
            if score.notes and not (score.returns or self.is_logged):
                self._problem = score.notes[-1]
            found[index] = {"objective": value, **played, "metrics": own}
            if value is not None:
                points.append(Point(index, steps[index], "search/objective", value))
        driver.store(points)
        return found

    def fit(self, setup: Setup) -> Setup:
        """`setup`, with a plan that supplies this objective, whatever rare faults it meets."""
        keys = [self.name.removeprefix("info/")] if self.is_logged and "info/" in self.name else []
        log_info = list(dict.fromkeys(setup.plan.log_info + keys))
        plan = replace(setup.plan, log_info=log_info, outlasts_faults=True)
        return replace(setup, plan=plan)

    def never_measured(self, known: Sequence[str]) -> str:
        hint = (
            f" {self._problem}" if self._problem else suggest(self.name, [*known, *self._measured])
        )
        return f"No member has a value for '{self.name}'.{hint}"


def searched(spec: SearchSpec, setup: Setup) -> dict[str, Any]:
    """The spec's ranges, or else the agent's own for the settings that the user left alone."""
    settings: Any = setup.choice.settings
    free = setup.choice.flat().keys() - spec.settings.keys()
    if spec.is_offline and (explorer := setup.choice.parts.get("explorer")):
        free -= explorer.flat("explorer.").keys()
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
    if planning.castings(choice) != planning.castings(setup.choice):
        raise InputError("Who plays what, on how many frames, cannot be searched.", "search")
    require_settings(setup, choice)
    planning.require_one_copy(setup.plan, setup.spec, choice)
    planning.require_fit(setup.catalog, choice, setup.plan.spaces, setup.spec.env)
    return choice
