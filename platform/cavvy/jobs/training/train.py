"""The `train` job."""

from typing import Any

from cavvy.errors import InputError
from cavvy.jobs.training import learning, presets
from cavvy.jobs.training.learning import Setup
from cavvy.results import Result
from cavvy.runs import lifecycle, planning
from cavvy.runs.driver import Driver
from cavvy.runs.reporter import Reporter
from cavvy.specs.jobs import TrainSpec
from cavvy.store.runs import RunWriter


class Training(Driver):
    """Follows a schedule of settings, and retires the members that reach the target."""

    spec: TrainSpec

    def stops(self) -> list[int]:
        return super().stops() + [entry["step"] for entry in self.state["schedule"][:1]]

    def prepare(self) -> None:
        schedule = self.state["schedule"]
        while schedule and schedule[0]["step"] <= self.steps:
            settings = schedule.pop(0)["settings"]
            for member in self.population.running:
                self.population.retune(member.index, settings)

    def evaluate(self) -> dict[int, float | None]:
        scores, target = super().evaluate(), self.spec.target_return
        for index, score in scores.items():
            if target is not None and score is not None and score >= target:
                self.population.retire(index, "reached the target return")
        return scores


def check(spec: TrainSpec) -> tuple[Setup, list[dict[str, Any]]]:
    """The checked spec, and the changes of settings that lie ahead."""
    settings, changes = None, []
    if spec.schedule and not spec.schedule.startswith("stage:"):
        first, *changes = presets.schedule_of(spec.schedule, spec)
        settings = first["settings"]
    setup = learning.set_up(spec, settings, episodes=spec.episodes)
    if setup.spec.budget is None and (scheduled := setup.choice.needs_steps()):
        raise InputError(
            f"'{scheduled[0]}' follows the run's progress, so it needs a budget in steps. Give "
            "steps as well as episodes.",
            "episodes",
        )
    if spec.target_return is not None and spec.eval_every == 0:
        raise InputError("A target return needs evaluations, but eval_every is 0.", "target_return")
    for change in changes:
        later = setup.choice.changed(setup.catalog, change["settings"])
        setup.choice.require_same_structure(later, "schedule")
    return setup, changes


def run(spec: TrainSpec, start: planning.StartWorkers, reporter: Reporter) -> Result:
    setup, changes = check(spec)
    population = setup.populate_seeds(start)
    return lifecycle.begin("train", Training, setup, population, {"schedule": changes}, reporter)


def resume(
    spec: TrainSpec, writer: RunWriter, start: planning.StartWorkers, reporter: Reporter
) -> Result:
    setup, _ = check(spec.model_copy(update={"schedule": None}))
    return lifecycle.take_up(Training, setup, writer, start, reporter)
