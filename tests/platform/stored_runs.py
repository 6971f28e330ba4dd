"""Runs with chosen scores, put straight into the workspace."""

from cavvy.contracts.records.point import Point
from cavvy.results import show
from cavvy.store.models import Run, RunMember
from cavvy.store.runs import RunWriter
from cavvy.store.workspace import Workspace


def store_run(name, agent, env, scores, *, curves=(), settings=None, seed=0, **changes):
    """A score of None is a failed member. `curves` has each member's {step: value}.

    `stopped` has the step at which each member failed, whether or not it has a score. Members in
    `pending` are still running. `measured` has each metric's held-out value for each member, and
    `logged` each metric's `curves`.
    """
    stopped, pending = changes.pop("stopped", {}), changes.pop("pending", ())
    job, status = changes.pop("job", "train"), changes.pop("status", "completed")
    outcome, files = changes.pop("outcome", {}), changes.pop("files", {})
    measured, logged = changes.pop("measured", {}), changes.pop("logged", {})
    provenance = {"files": files} | changes.pop("provenance", {})
    spec = {"tags": [], "steps": 1000, "seeds": len(scores), "settings": settings or {}}
    searching = {"pbt": {"search": {}}, "tune": {"search": {}, "confirm_seeds": 1}}
    spec |= {"seed": seed} | searching.get(job, {}) | changes
    members = [
        RunMember(
            index=index,
            seed=seed + index,
            group=index * spec["seeds"] // len(scores) if job == "pbt" else None,
            status="failed" if score is None or index in stopped else "completed",
            reason="its loss is NaN" if score is None or index in stopped else None,
            steps=stopped.get(index, spec["steps"]),
            episodes=1,
            settings={"gamma": 0.99} | (settings or {}),
            score=None if score is None else {"returns": [float(score)]},
        )
        for index, score in enumerate(scores)
    ]
    for metric, values in measured.items():
        for member, value in zip(members, values, strict=True):
            if member.score:
                member.score.setdefault("metrics", {})[metric] = value
    for index in pending:
        members[index].status, members[index].reason = "running", None
    run = Run(name=name, job=job, status=status, agent=agent, env=env, spec=spec, members=members)
    run.spaces, run.layout, run.provenance, run.outcome = {}, {}, provenance, outcome
    with RunWriter.create(Workspace.current(), run, name) as writer:
        points = [
            Point(member, step, metric, float(value))
            for metric, each in ({"eval/return": curves} | logged).items()
            for member, curve in enumerate(each)
            for step, value in curve.items()
        ]
        writer.write(points=points)


def store_fork(name, parent, step, scores, options=None, **changes):
    source = show(parent)
    origin = {"id": source.id, "name": parent, "step": step, "options": options or {}}
    store_run(name, source.agent, source.env, scores, provenance={"forked_from": origin}, **changes)


def interval(frame, **where):
    for column, value in where.items():
        frame = frame[frame[column] == value]
    [row] = frame[["value", "low", "high"]].to_numpy().tolist()
    return row


def noted(comparison, *words):
    return any(all(word in note for word in words) for note in comparison.notes)
