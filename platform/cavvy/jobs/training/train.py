"""The `train` job."""

from typing import Any

from cavvy.errors import InputError
from cavvy.jobs.training import presets, with_data
from cavvy.jobs.training.job import TrainingJob
from cavvy.references.parsing import is_stage
from cavvy.runs.setup import Setup
from cavvy.specs.jobs import TrainSpec
from cavvy.store.runs import RunWriter


class Train(TrainingJob):
    """Train an agent on several seeds at once."""

    Spec = TrainSpec
    spec: TrainSpec

    def set_up(self, spec: TrainSpec) -> Setup:
        settings, changes = None, []
        if spec.schedule and not is_stage(spec.schedule):
            first, *changes = presets.schedule_of(spec.schedule, spec)
            settings = first["settings"]
        setup = with_data.set_up(spec, self.stored, settings, episodes=spec.episodes)
        if setup.spec.budget is None and (scheduled := setup.choice.needs_steps()):
            raise InputError(
                f"'{scheduled[0]}' follows the run's progress, so it needs a budget in steps. Give "
                "steps as well as episodes.",
                "episodes",
            )
        if spec.target_return is not None and spec.eval_every == 0:
            raise InputError(
                "A target return needs evaluations, but eval_every is 0.", "target_return"
            )
        for change in changes:
            later = setup.choice.changed(setup.catalog, change["settings"])
            setup.choice.require_same_structure(later, "schedule")
        self._changes = changes
        return setup

    def check_stored(self, spec: TrainSpec, writer: RunWriter) -> None:
        self.check(spec.model_copy(update={"schedule": None}))

    def first_state(self) -> dict[str, Any]:
        """The changes of settings that lie ahead."""
        return {"schedule": self._changes}

    def stem(self, job: str) -> str:
        return ""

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
