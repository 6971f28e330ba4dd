"""Runs, read from the workspace."""

import contextlib
from dataclasses import asdict
from datetime import UTC
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa

from cavvy.errors import InputError
from cavvy.references.parsing import Reference
from cavvy.results.record import RETURN, VARIANT, MemberResult
from cavvy.results.result import Result
from cavvy.results.statistics import estimate
from cavvy.store import generations, runs as stored, snapshots
from cavvy.store.models import Run, RunMember
from cavvy.store.workspace import Workspace

if TYPE_CHECKING:
    import pandas as pd


def runs() -> list[Result]:
    """Every run in the workspace, newest first."""
    workspace = Workspace.current()
    if not workspace.exists:
        return []
    with workspace.reading() as session:
        found = session.scalars(sa.select(Run).order_by(Run.number.desc())).all()
    return [as_result(workspace, run) for run in found]


def show(run: str) -> Result:
    """The run with this name or id."""
    workspace = Workspace.current()
    return as_result(workspace, stored.find(workspace, run))


def lookup(run: str | None) -> Result | None:
    """A run that another names by its id, unless it has been deleted since."""
    with contextlib.suppress(InputError):
        return show(run) if run else None
    return None


def of_job(run: str, job: str, *others: str) -> Result:
    result = show(run)
    if result.job not in (job, *others):
        raise InputError(f"'{result.name}' is a run of {result.job}, not of {job}.")
    return result


def checkpoints(run: str) -> "pd.DataFrame":
    """A run's saved policies: `member`, `step`, `score`, `best`, `reference`, `weights_sha256`.

    `score` is the objective on the episodes for choosing, and `best` marks each member's best.
    """
    import pandas as pd

    workspace = Workspace.current()
    found = stored.find(workspace, run)
    rows = []
    for member, own in snapshots.Snapshots(workspace, found).by_member().items():
        best = snapshots.best(own)
        for one in own:
            reference = f"run:{found.name}/{member}@{one.step}"
            rows.append((member, one.step, one.score, one is best, reference, one.weights_sha256))
    columns = ["member", "step", "score", "best", "reference", "weights_sha256"]
    table = pd.DataFrame(rows, columns=columns).astype({"score": float})
    return table.assign(score=table["score"] * found.layout.get("chosen_by", {}).get("sign", 1))


def as_result(workspace: Workspace, run: Run, history: bool = True) -> Result:
    status, outcome = stored.status(workspace, run), run.outcome
    if history and "strategy" in run.spec:
        outcome = outcome | _history(workspace, run)
    if run.spec.get("reward_from"):
        outcome = outcome | _borrowed_feedback(workspace, run)
    members = [_member(member, status) for member in run.members]
    return Result(
        id=run.id,
        name=run.name,
        job=run.job,
        status=status,
        error=run.error,
        agent=run.agent,
        env=run.env,
        tags=_tags(workspace, run),
        created_at=run.created_at.replace(tzinfo=UTC),
        seconds=run.seconds,
        members=members,
        spec=run.spec,
        provenance=_provenance(run),
        outcome=outcome | _estimates(outcome, members),
    )


def _provenance(run: Run) -> dict[str, Any]:
    """`env_args` has those that came with a policy or another tool's logs, too."""
    made = run.layout.get("policy") or run.spec
    implied = {"env_args": made.get("env_args", {})}
    implied["compiled"] = "compiles" in run.layout
    return implied | run.provenance | {"cohorts": len(run.layout.get("cohorts", ())) or None}


def _estimates(outcome: dict[str, Any], members: list[MemberResult]) -> dict[str, Any]:
    """Those in an outcome, worked out as the run's own is, whichever version stored them."""
    found: dict[str, Any] = {}
    by_index = {member.index: member for member in members}
    if "confirmed" in outcome:
        found["confirmed"] = [
            own | {"return": asdict(RETURN.estimate([by_index[index] for index in own["members"]]))}
            for own in outcome["confirmed"]
        ]
    if "best" in outcome:
        trials = {own["trial"]: own for own in found.get("confirmed", ())}
        found["best"] = trials.get(outcome["best"]["trial"], outcome["best"])
    if "mixture_return" in outcome:
        mixed = {own["member"]: own["mixture_return"] for own in outcome["conclusions"]}
        lost = {own.index: RETURN.merit(own) for own in members if own.failed}
        returns = lost | {index: own for index, own in mixed.items() if own is not None}
        found["mixture_return"] = asdict(estimate(list(returns.values()), failed=len(lost)))
    return found


def _tags(workspace: Workspace, run: Run) -> list[str]:
    """A run that plays another's policies is of the same variant."""
    tags: list[str] = run.spec["tags"]
    if source := run.provenance.get("source_run"):
        with workspace.reading() as session:
            spec = session.scalar(sa.select(Run.spec).where(Run.id == source))
        variants = [tag for tag in (spec["tags"] if spec else ()) if tag.startswith(VARIANT)]
        return list(dict.fromkeys([*variants, *tags])) if variants else tags
    return tags


def _borrowed_feedback(workspace: Workspace, run: Run) -> dict[str, Any]:
    """The answers behind a reward that another run learned, so that scripted ones stay marked."""
    name = Reference.parse(run.spec["reward_from"], "run").name
    is_source = ((Run.name == name) | (Run.id == name)) & (Run.number < run.number)
    with workspace.reading() as session:
        source = session.execute(sa.select(Run.name, Run.outcome).where(is_source)).first()
    if source is None or "feedback" not in source.outcome:
        return {}
    return {"feedback": source.outcome["feedback"] | {"run": source.name}}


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
        agent_returns=score.get("agent_returns", {}),
        lost=score.get("lost", 0),
    )
