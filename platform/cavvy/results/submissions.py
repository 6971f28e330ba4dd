"""Experiments as they were submitted, with the state of each stage."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TYPE_CHECKING
from urllib.parse import quote

import sqlalchemy as sa

from cavvy.errors import InputError
from cavvy.results.queries import show
from cavvy.results.result import Result
from cavvy.specs.sources import named_stages
from cavvy.store import experiments as stored
from cavvy.store.experiments import ExperimentRecord, StageRecord
from cavvy.store.workspace import Workspace

if TYPE_CHECKING:
    import pandas as pd

_MOST_TELLING = ("running", "failed", "interrupted", "waiting", "blocked", "pending")


@dataclass(frozen=True, kw_only=True)
class StageResult:
    name: str
    job: str
    needs: list[str]
    status: str
    """Its run's, or `pending`, or `blocked` behind a stage that failed, or `deleted` if it had
    finished and its run is gone."""
    run: Result | None
    reused: bool
    """Whether an earlier submission made the run."""
    error: str | None
    resources: str | None
    prefect_url: str | None
    """The page of its own flow run, if it went to a worker."""


@dataclass(frozen=True, kw_only=True)
class SubmissionResult:
    id: str
    name: str
    created_at: datetime
    stages: list[StageResult]
    deployment: str | None
    schedule: str | None
    prefect_url: str | None
    """The page of its flow run in Prefect's UI."""
    command: str | None
    """What goes on with it: the command that started it, or a retry of a deployment's firing."""
    is_pattern: bool
    """Whether it is a deployment's original, which never runs itself: each firing copies it."""

    @property
    def status(self) -> str:
        if self.is_pattern:
            return "deployed"
        found = {stage.status for stage in self.stages}
        return next((status for status in _MOST_TELLING if status in found), "completed")


def experiments() -> "pd.DataFrame":
    """A row for each submission of an experiment, newest first: `id`, `name` and `created_at`."""
    import pandas as pd

    workspace, record, rows = Workspace.current(), ExperimentRecord, []
    if workspace.exists:
        query = sa.select(record.id, record.name, record.created_at)
        with workspace.reading() as session:
            found = session.execute(query.order_by(record.created_at.desc()))
            rows = [(id, name, when.replace(tzinfo=UTC)) for id, name, when in found]
    return pd.DataFrame(rows, columns=["id", "name", "created_at"])


def experiment(id: str) -> SubmissionResult:
    """The submission with this id. Its stages are in an order in which they can run."""
    record = stored.find(Workspace.current(), id)
    stages: dict[str, StageResult] = {}
    for own in record.stages:
        stages[own.name] = _stage(own, stages, record)
    is_firing = record.deployment and record.flow_run
    return SubmissionResult(
        id=record.id,
        name=record.name,
        created_at=record.created_at.replace(tzinfo=UTC),
        stages=list(stages.values()),
        deployment=record.deployment,
        schedule=record.schedule,
        prefect_url=_prefect_url(record.prefect_ui, record.flow_run),
        command=f"prefect flow-run retry {record.flow_run}" if is_firing else record.command,
        is_pattern=bool(record.deployment and not record.flow_run),
    )


def _stage(
    record: StageRecord, earlier: dict[str, StageResult], whole: ExperimentRecord
) -> StageResult:
    needs = list(named_stages(record.spec))
    try:
        run = show(record.run_name) if record.run_name else None
    except InputError:
        run = None
    error = record.error or (run.error if run else None)
    if run and (run.status in ("running", "completed") or error == run.error):
        status = run.status
    elif record.finished and run is None and not error:
        status = "deleted"
    elif any(earlier[need].status in ("failed", "blocked") for need in needs):
        status = "blocked"
    else:
        status = "failed" if error and not error.startswith(stored.SHORTAGE) else "pending"
    return StageResult(
        name=record.name,
        job=record.job,
        needs=needs,
        status=status,
        run=run,
        reused=run is not None and run.created_at < whole.created_at.replace(tzinfo=UTC),
        error=error,
        resources=record.resources,
        prefect_url=_prefect_url(whole.prefect_ui, record.flow_run),
    )


def _prefect_url(base: str | None, flow_run: str | None) -> str | None:
    if not (base and flow_run and base.startswith(("http://", "https://"))):
        return None
    return f"{base.rstrip('/')}/runs/flow-run/{quote(flow_run, safe='')}"
