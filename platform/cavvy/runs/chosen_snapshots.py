"""Which of a run's saved policies a reference means."""

from typing import Any

from cavvy.engine.agents.players import mixture_of
from cavvy.errors import InputError
from cavvy.references.parsing import Reference
from cavvy.stacked import State
from cavvy.store.models import Run, RunMember, Snapshot
from cavvy.store.snapshots import Snapshots, best

_ByMember = dict[int, list[Snapshot]]


def choose(
    run: Run, snapshots: Snapshots, wanted: Reference, notes: list[str], with_failed: bool
) -> list[tuple[Snapshot, State]]:
    """A snapshot of each member that is wanted, with the weights that stand for it.

    With `with_failed`, a failed member that has no such policy stays, with its last good one.
    """
    available, when = _members(run, snapshots.by_member(), wanted), wanted.when
    when = "last" if when is None else when
    failed = {own.index: own for own in run.members if own.status == "failed"}
    failed = {index: own for index, own in failed.items() if index in available}
    with_failed &= wanted.member != "best"
    is_at_end = when in ("last", "mixture")
    if is_at_end and not with_failed and 0 < len(failed) < len(available):
        notes.append(f"Left out failed members: {', '.join(map(str, failed))}.")
        available = {index: own for index, own in available.items() if index not in failed}
    found = {index: _at(run, own, when) for index, own in available.items()}
    for index in failed.keys() & available.keys():
        good = _last_good(run, failed[index], available[index])
        has_stopped = not isinstance(when, int) or when > good.step
        stands_in = with_failed and has_stopped and any(found.values())
        if when == "last" or (stands_in and not found[index]):
            found[index] = good
    chosen = list(filter(None, found.values()))
    if not chosen:
        steps = sorted({snapshot.step for own in available.values() for snapshot in own})
        raise InputError(
            f"The run '{run.name}' has no such policy @{when}. It has steps "
            f"{', '.join(map(str, steps))}."
        )
    if wanted.member == "best":
        chosen = [_best_member(run, chosen, available)]
    return [
        (own, _mixture(run, snapshots, available[own.member]))
        if when == "mixture" and _shares(run, own.member)
        else (own, snapshots.read(own))
        for own in chosen
    ]


def final(run: Run, snapshots: list[Snapshot]) -> Snapshot:
    """The policy that stands for a member: its last, unless an imitation method chose another."""
    step = _conclusion(run, snapshots[0].member).get("step")
    return next((snapshot for snapshot in snapshots if snapshot.step == step), snapshots[-1])


def _last_good(run: Run, member: RunMember, snapshots: list[Snapshot]) -> Snapshot:
    """The policy by which its run scored a failed member."""
    scored = [own for own in snapshots if own.weights_sha256 == member.weights_sha256]
    return scored[-1] if scored else final(run, snapshots)


def _members(run: Run, available: _ByMember, wanted: Reference) -> _ByMember:
    if not available:
        raise InputError(f"The run '{run.name}' has no saved policy.")
    if isinstance(who := wanted.member, int):
        if who not in available:
            known = ", ".join(map(str, available))
            raise InputError(f"The run '{run.name}' has no member {who}. It has {known}.")
        return {who: available[who]}
    is_confirmed = "confirmed" in run.outcome  # Then only the winner's members are the run's.
    if "reported" in run.outcome and (who or is_confirmed):
        if not run.outcome["reported"]:
            raise InputError(f"The search '{run.name}' ended without a winner. Name a member.")
        by_search = run.outcome["reported"] if is_confirmed else [run.outcome["winner"]]
        available = {index: available[index] for index in by_search}
    return available


def _conclusion(run: Run, member: int) -> dict[str, Any]:
    return next((own for own in run.outcome.get("conclusions", ()) if own["member"] == member), {})


def _shares(run: Run, member: int) -> dict[int | None, float]:
    """Of a member's mixture, by step, with None for random actions. A league's are all equal."""
    if "snapshots" in run.outcome:
        steps = run.outcome["snapshots"][member]
        return dict.fromkeys(steps, 1 / len(steps))
    return {own["step"]: own["share"] for own in _conclusion(run, member).get("mixture") or ()}


def _mixture(run: Run, snapshots: Snapshots, own: list[Snapshot]) -> State:
    shares = _shares(run, own[0].member)
    parts = [(shares[each.step], snapshots.read(each)) for each in own if shares.get(each.step)]
    return mixture_of(shares.get(None, 0.0), parts or [(0.0, snapshots.read(own[-1]))])


def _at(run: Run, snapshots: list[Snapshot], when: object) -> Snapshot | None:
    if when == "mixture" and not _shares(run, snapshots[0].member):
        return None
    if when == "best":
        return best(snapshots)
    if when in ("last", "mixture"):
        return final(run, snapshots)
    return next((snapshot for snapshot in snapshots if snapshot.step == when), None)


def _best_member(run: Run, chosen: list[Snapshot], all_own: _ByMember) -> Snapshot:
    """Judge each snapshot by its score, or by its member's latest before it if it has none."""
    scores = {
        snapshot.member: earlier.score
        for snapshot in chosen
        for earlier in all_own[snapshot.member]
        if earlier.step <= snapshot.step and earlier.score is not None
    }
    if len(chosen) == 1:
        return chosen[0]
    if not scores:
        raise InputError(
            f"No member of '{run.name}' has been evaluated yet, so none is best. Name one, as in "
            f"run:{run.name}/{chosen[0].member}."
        )
    winner = max(scores, key=scores.__getitem__)
    return next(snapshot for snapshot in chosen if snapshot.member == winner)
