"""Runs, read from the workspace."""

from datetime import UTC
from typing import Any

import sqlalchemy as sa

from cavvy.results.result import MemberResult, Result
from cavvy.store import generations
from cavvy.store import runs as stored
from cavvy.store.models import Run, RunMember
from cavvy.store.workspace import Workspace


def runs() -> list[Result]:
    """Every run in the workspace, newest first."""
    workspace = Workspace.current()
    if not workspace.exists:
        return []
    with workspace.reading() as session:
        found = session.scalars(sa.select(Run).order_by(Run.number.desc())).all()
    return [_result(workspace, run) for run in found]


def show(run: str) -> Result:
    """The run with this name or id."""
    workspace = Workspace.current()
    return _result(workspace, stored.find(workspace, run))


def _result(workspace: Workspace, run: Run) -> Result:
    status = stored.status(workspace, run)
    return Result(
        id=run.id,
        name=run.name,
        job=run.job,
        status=status,
        error=run.error,
        agent=run.agent,
        env=run.env,
        tags=run.spec["tags"],
        created_at=run.created_at.replace(tzinfo=UTC),
        seconds=run.seconds,
        members=[_member(member, status) for member in run.members],
        spec=run.spec,
        provenance=run.provenance,
        search=run.outcome | (_history(workspace, run) if run.job == "pbt" else {}),
    )


def _history(workspace: Workspace, run: Run) -> dict[str, Any]:
    found = [
        ({"generation": own.number, "step": own.step}, own)
        for own in generations.read(workspace, run)
    ]
    return {
        "generations": [when | {"members": own.members} for when, own in found],
        "lineage": [when | move for when, own in found for move in own.lineage],
    }


def _member(member: RunMember, run_status: str) -> MemberResult:
    score = member.score or {}
    return MemberResult(
        index=member.index,
        seed=member.seed,
        group=member.group,
        status=run_status if member.status == "running" else member.status,
        reason=member.reason,
        steps=member.steps,
        episodes=member.episodes,
        returns=score.get("returns", []),
        capped=score.get("capped", 0),
        metrics=score.get("metrics", {}),
        settings=member.settings,
        weights_sha256=member.weights_sha256,
    )
