"""What an experiment's stages produced."""

from dataclasses import dataclass, field
from typing import Any

from rich.console import Group
from rich.text import Text

from cavvy.experiments.saved import load_experiment, stage_results
from cavvy.results import Result
from cavvy_flows.tables import table

_NOT_RUN = "not run"
_HEADERS = ("stage", "run", "status", "members", "steps", "return")
_NOTE = "A return is the IQM across members, with its 95% interval if they are enough for one."


@dataclass(frozen=True)
class ExperimentResult:
    name: str
    stages: dict[str, Result | None]
    """Each stage's run, or None if it made none."""
    error: str | None
    is_cancelled: bool = False
    jobs: dict[str, str] = field(default_factory=dict)
    """The stages whose Slurm jobs have not ended, each with its job's id."""

    @classmethod
    def read(
        cls, experiment_id: str, error: str | None = None, is_cancelled: bool = False
    ) -> "ExperimentResult":
        name = load_experiment(experiment_id).name
        return cls(name, stage_results(experiment_id), error, is_cancelled)

    @property
    def status(self) -> str:
        """`completed`, `failed`, `cancelled`, `submitted`, or `waiting` for a person."""
        if self.error:
            return "cancelled" if self.is_cancelled else "failed"
        if self.jobs:
            return "submitted"
        waits = any(run and run.status == "waiting" for run in self.stages.values())
        return "waiting" if waits else "completed"

    def to_json(self) -> dict[str, Any]:
        stages = {
            stage: run.to_json() if run else {"name": None, "status": _NOT_RUN}
            for stage, run in self.stages.items()
        }
        for stage, job in self.jobs.items():
            stages[stage] |= {"slurm_job": job}
        return {"name": self.name, "status": self.status, "error": self.error, "stages": stages}

    def __rich__(self) -> Group:
        rows: list[list[object]] = [
            [stage, run.name, run.status, *_figures(run)] if run else [stage, "", _NOT_RUN]
            for stage, run in self.stages.items()
        ]
        for row in rows:
            if job := self.jobs.get(str(row[0])):
                row[2] = f"Slurm job {job}"
        title = Text(f"{self.name}: {self.status}", style="bold")
        compared = [run for run in self.stages.values() if run and "comparison" in run.outcome]
        reports = [part for run in compared for part in (Text(), run)]
        return Group(title, table(_HEADERS, rows), Text(_NOTE), *reports)


def _figures(run: Result) -> list[object]:
    return [len(run.members), f"{run.steps:,}", run.score] if run.members else []
