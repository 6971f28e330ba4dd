"""What a tracker is told of a run besides its curves."""

from pathlib import Path
from typing import Any

from cavvy.contracts.tracker import TrackedResult, TrackedRun
from cavvy.results import Result
from cavvy.results.display import metric_label
from cavvy.results.queries import as_result
from cavvy.store.models import Run
from cavvy.store.workspace import Workspace
from cavvy.tracking.settings import fixed

_OPTIONS = ("seed", "seeds", "population", "strategy", "method", "objective", "wrappers")
"""None of these can change on a resume, as the budget can."""


def tracked_run(workspace: Workspace, run: Run, folder: Path) -> TrackedRun:
    result, searched = as_result(workspace, run, history=False), run.spec.get("search") or {}
    settings = fixed(run)
    settings |= {f"search.{key}": own for key, own in searched.items()}
    settings |= {f"env_args.{key}": own for key, own in result.provenance["env_args"].items()}
    settings |= {key: run.spec[key] for key in _OPTIONS if run.spec.get(key) not in (None, [])}
    settings |= {"job": run.job, "agent": run.agent, "env": run.env}
    started = result.created_at.timestamp()
    return TrackedRun(run.id, run.name, result.tags, settings, started, folder)


def tracked_result(workspace: Workspace, run: Run, policy: Path | None) -> TrackedResult:
    result = as_result(workspace, run, history=False)
    summary = _summary(result) if result.status in ("completed", "failed") else {}
    time = result.created_at.timestamp() + result.seconds
    return TrackedResult(result.status, result.steps, time, summary, policy)


def _summary(result: Result) -> dict[str, float | str]:
    found: dict[str, Any] = {
        "final/members": result.score.members,
        "final/failed": result.score.failed,
    }
    for name, own in ({"return": result.score} | result.metric_estimates).items():
        key = f"final/{metric_label(name)}"
        found |= {key: own.iqm, f"low/{key}": own.low, f"high/{key}": own.high}
    if "winner" in result.outcome:
        settings = result.winner.settings
        keys = result.spec.get("search") or settings
        found |= {f"winner/{key}": settings.get(key) for key in keys}
        found["winner/trial"] = result.winner.group if result.has_trials else None
    return {
        key: own if type(own) in (int, float) else str(own)
        for key, own in found.items()
        if own is not None
    }
