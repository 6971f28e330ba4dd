"""From a policy reference to members with their weights."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from cavvy.contracts.population import Member
from cavvy.errors import InputError, suggest
from cavvy.jobs import provenance
from cavvy.registry.catalog import Catalog
from cavvy.registry.objects import LIVE, load_object, rebind, strings_in
from cavvy.spaces import Spaces
from cavvy.stacked import State
from cavvy.store import runs
from cavvy.store.models import Run, Snapshot
from cavvy.store.snapshots import Snapshots, best
from cavvy.store.workspace import Workspace

RUN_REFERENCE = r"([^/@]+)(?:/(best|\d+))?(?:@(best|last|\d[\d_]*))?"
"""What follows `run:`: a name, a member, and a step."""


@dataclass
class Policies:
    """What a reference names. `run` is where it was trained, if it was."""

    agent: str
    plugins: list[str]
    members: list[Member]
    weights: dict[int, State] = field(default_factory=dict)
    run: Run | None = None
    notes: list[str] = field(default_factory=list)

    def require_fit(self, spaces: Spaces, key: str) -> None:
        if self.run and (reason := Spaces.from_json(self.run.spaces).mismatch(spaces)):
            message = f"The policy of '{self.run.name}' does not fit the environment: {reason}."
            raise InputError(message, key)


def find_policies(
    reference: str, plugins: Sequence[str], key: str = "policy", only_best: bool = False
) -> Policies:
    """With `only_best`, a whole run stands for its best member."""
    prefix, colon, name = reference.partition(":")
    try:
        if prefix == "run":
            return _from_run(name, plugins, only_best)
        if reference == "random":
            return Policies("random", list(plugins), [Member(0, 0, {}, "completed")])
        catalog = Catalog(plugins)
        if not colon or prefix not in catalog.names("connector"):
            raise InputError(
                f"'{reference}' is not a policy. Write run:NAME, random, or a connector's prefix "
                f"and a name.{suggest(reference, ['random', *_run_references()])}"
            )
        source = catalog.load("connector", prefix)().policy(name)
        member = Member(0, 0, dict(source.settings), "completed")
        return Policies(source.agent, list(plugins), [member])
    except InputError as error:
        raise InputError(str(error), key) from error


def take_again(run: Run, given: Sequence[str]) -> list[str]:
    """Let objects from this process stand in for the run's, and return all of its plugins."""
    stored = strings_in([run.spec, run.layout, [member.settings for member in run.members]])
    rebind(stored, [load_object(reference) for reference in given if reference.startswith(LIVE)])
    own: list[str] = run.spec["plugins"]
    objects: list[Any] = [load_object(name) for name in own if name.startswith(LIVE)]
    return own + [
        name
        for name in given
        if name not in own and not (name.startswith(LIVE) and load_object(name) in objects)
    ]


def _from_run(name: str, plugins: Sequence[str], only_best: bool) -> Policies:
    parts = re.fullmatch(RUN_REFERENCE, name)
    if parts is None:
        raise InputError(f"'run:{name}' should look like run:NAME[/MEMBER|/best][@STEP|@best].")
    workspace = Workspace.current()
    run = runs.find(workspace, parts[1])
    snapshots = Snapshots(workspace, run)
    available = snapshots.by_member()
    if not available:
        raise InputError(f"The run '{run.name}' has no saved policy.")
    who, when = parts[2] or ("best" if only_best else None), parts[3] or "last"
    notes = provenance.revisit(run.provenance)
    if run.outcome and (who == "best" or (who is None and run.job == "tune")):
        chosen_by_search = run.outcome["reported"]
        if who and run.job == "pbt":
            chosen_by_search = [run.outcome["winner"]]
        available = {index: available[index] for index in chosen_by_search}
    if who and who != "best":
        if int(who) not in available:
            members = ", ".join(map(str, available))
            raise InputError(f"The run '{run.name}' has no member {who}. It has {members}.")
        available = {int(who): available[int(who)]}
    elif when == "last":
        failed = {member.index for member in run.members if member.status == "failed"}
        if failed and available.keys() - failed:
            available = {index: own for index, own in available.items() if index not in failed}
            notes.append(f"Left out failed members: {', '.join(map(str, sorted(failed)))}.")
    chosen = [found for own in available.values() if (found := _at(own, when))]
    if not chosen:
        steps = sorted({snapshot.step for own in available.values() for snapshot in own})
        raise InputError(
            f"The run '{run.name}' has no such policy @{when}. It has steps "
            f"{', '.join(map(str, steps))}."
        )
    if who == "best":
        chosen = [_best_member(run, chosen, available)]
    rows = {member.index: member for member in run.members}
    return Policies(
        run.spec["agent"],
        take_again(run, plugins),
        [
            Member(
                s.member, rows[s.member].seed, rows[s.member].settings, "completed", steps=s.step
            )
            for s in chosen
        ],
        {snapshot.member: snapshots.read(snapshot) for snapshot in chosen},
        run,
        notes,
    )


def _at(snapshots: list[Snapshot], when: str) -> Snapshot | None:
    if when == "best":
        return best(snapshots)
    if when == "last":
        return snapshots[-1]
    step = int(when.replace("_", ""))
    return next((snapshot for snapshot in snapshots if snapshot.step == step), None)


def _best_member(run: Run, chosen: list[Snapshot], all_own: dict[int, list[Snapshot]]) -> Snapshot:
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


def _run_references() -> list[str]:
    from cavvy.results import runs as all_runs

    return [f"run:{run.name}" for run in all_runs() if run.job != "evaluate"]
