"""From a policy reference to members with their weights."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from cavvy.contracts import Origin, PolicySource
from cavvy.contracts.population import Member
from cavvy.engine.players import mixture_of
from cavvy.engine.states import nest
from cavvy.errors import InputError, suggest
from cavvy.jobs import provenance
from cavvy.jobs.specs import EngineSpec, Spec
from cavvy.registry.catalog import Catalog
from cavvy.registry.objects import LIVE, Imports, load_object, rebind, strings_in
from cavvy.spaces import Spaces
from cavvy.stacked import State
from cavvy.store import runs
from cavvy.store.models import Run, Snapshot
from cavvy.store.snapshots import Snapshots, best
from cavvy.store.workspace import Workspace

RUN_REFERENCE = r"([^/@]+)(?:/(best|\d+))?(?:@(best|last|mixture|\d[\d_]*))?"
"""What follows `run:`: a name, a member, and a step."""


@dataclass
class Policies:
    """What a reference names. `run` is where it was trained, if that was here."""

    name: str
    agent: str
    plugins: list[str]
    members: list[Member]
    weights: dict[int, State] = field(default_factory=dict)
    spaces: Spaces | None = None
    """What it was made for, if it works in nothing else."""
    origin: Origin | None = None
    """Where it is scored, with its arguments and wrappers as a spec keeps them."""
    instruments: list[dict[str, Any]] = field(default_factory=list)
    run: Run | None = None
    notes: list[str] = field(default_factory=list)
    critic: str = "true"
    """As `Match.critic`."""

    @classmethod
    def of_run(cls, run: Run, plugins: list[str], members: list[Member]) -> "Policies":
        """Without weights. A run that another tool trained says in its layout how to play it."""
        made = (run.layout or {}).get("policy") or run.spec
        wrappers = made["wrappers"] if made.get("eval_wrappers") is None else made["eval_wrappers"]
        env = made.get("eval_env") or made["env"]
        origin = Origin(env, made["env_args"], wrappers) if env else None
        spaces = Spaces.from_json(run.spaces)
        critic = (run.layout or {}).get(
            "critic", "true" if wrappers == made["wrappers"] else "other"
        )
        return cls(
            run.name, made["agent"], plugins, members, {}, spaces, origin, run=run, critic=critic
        )

    @classmethod
    def of_source(cls, name: str, source: PolicySource, plugins: Sequence[str]) -> "Policies":
        return cls(
            name,
            source.agent,
            list(plugins),
            [Member(0, 0, dict(source.settings), "completed", steps=source.steps)],
            {0: nest("agent.", source.weights)} if source.weights else {},
            source.spaces,
            source.origin and plain_origin(source.origin),
            EngineSpec.parse({"wrappers": list(source.instruments)}).wrappers,
            notes=list(source.notes),
        )

    def require_fit(self, spaces: Spaces, key: str) -> None:
        if self.spaces and (reason := self.spaces.mismatch(spaces)):
            message = f"The policy of '{self.name}' does not fit the environment: {reason}."
            raise InputError(message, key)


def plain_origin(origin: Origin) -> Origin:
    """An origin with its arguments and wrappers as a spec keeps them."""
    spec = EngineSpec.parse({"env_args": origin.env_args, "wrappers": list(origin.wrappers)})
    return Origin(origin.env, spec.env_args, spec.wrappers)


def find_policies(
    reference: str, spec: Spec, key: str = "policy", only_best: bool = False
) -> Policies:
    """`spec` says which plugins to use. With `only_best`, a run stands for its best member."""
    prefix, colon, name = reference.partition(":")
    try:
        if prefix == "run":
            return _from_run(name, spec.plugins, only_best)
        if reference == "random":
            return Policies.of_source("random", PolicySource("random"), spec.plugins)
        if colon and (found := Catalog(spec.plugins).connector(reference, spec.allow_import)):
            return Policies.of_source(reference, found[0].policy(name), spec.plugins)
        if prefix == "cavvy" or reference.lower().endswith(".cavvy"):
            from cavvy.jobs.policy_files import read_policy_file

            path = name if prefix == "cavvy" else reference
            return read_policy_file(path, spec.plugins, Imports(spec.allow_import), only_best)
        hint = suggest(reference, ["random", *_run_references()])
        if Path(reference).suffix == ".zip" or os.path.isdir(reference):  # noqa: PTH112
            hint = f" Did you mean 'zoo:{reference}'?"
        raise InputError(
            f"'{reference}' is not a policy. Write run:NAME, random, FILE.cavvy, or a connector's "
            f"prefix and a name.{hint}"
        )
    except InputError as error:
        raise InputError(str(error), key) from error


def with_every_snapshot(policies: Policies) -> Policies:
    """A member for each saved policy of each member. Its `group` is the member that it was."""
    if policies.run is None:
        raise InputError(f"'{policies.name}' is no run, so it has no checkpoints.", "policy")
    snapshots = Snapshots(Workspace.current(), policies.run)
    saved = snapshots.by_member()
    pairs = [(member, snapshot) for member in policies.members for snapshot in saved[member.index]]
    return replace(
        policies,
        members=[
            replace(member, index=index, group=member.index, steps=snapshot.step)
            for index, (member, snapshot) in enumerate(pairs)
        ],
        weights={index: snapshots.read(snapshot) for index, (_, snapshot) in enumerate(pairs)},
    )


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
    if "reported" in run.outcome and (who == "best" or (who is None and run.job == "tune")):
        chosen_by_search = run.outcome["reported"]
        if who and run.job == "pbt":
            chosen_by_search = [run.outcome["winner"]]
        available = {index: available[index] for index in chosen_by_search}
    if who and who != "best":
        if int(who) not in available:
            known = ", ".join(map(str, available))
            raise InputError(f"The run '{run.name}' has no member {who}. It has {known}.")
        available = {int(who): available[int(who)]}
    elif when in ("last", "mixture"):
        failed = {member.index for member in run.members if member.status == "failed"}
        if failed and available.keys() - failed:
            available = {index: own for index, own in available.items() if index not in failed}
            notes.append(f"Left out failed members: {', '.join(map(str, sorted(failed)))}.")
    chosen = [found for own in available.values() if (found := _at(run, own, when))]
    if not chosen:
        steps = sorted({snapshot.step for own in available.values() for snapshot in own})
        raise InputError(
            f"The run '{run.name}' has no such policy @{when}. It has steps "
            f"{', '.join(map(str, steps))}."
        )
    if who == "best":
        chosen = [_best_member(run, chosen, available)]
    rows = {member.index: member for member in run.members}
    members = [
        Member(s.member, rows[s.member].seed, rows[s.member].settings, "completed", steps=s.step)
        for s in chosen
    ]
    policies = Policies.of_run(run, take_again(run, plugins), members)
    policies.weights = {snapshot.member: snapshots.read(snapshot) for snapshot in chosen}
    if when == "mixture":
        policies.weights = {i: _mixture(run, snapshots, available[i]) for i in policies.weights}
    policies.notes = notes
    return policies


def final(run: Run, snapshots: list[Snapshot]) -> Snapshot:
    """The policy that stands for a member: its last, unless an imitation method chose another."""
    step = _conclusion(run, snapshots[0].member).get("step")
    return next((snapshot for snapshot in snapshots if snapshot.step == step), snapshots[-1])


def _conclusion(run: Run, member: int) -> dict[str, Any]:
    return next((own for own in run.outcome.get("conclusions", ()) if own["member"] == member), {})


def _mixture(run: Run, snapshots: Snapshots, own: list[Snapshot]) -> State:
    shares = {part["step"]: part["share"] for part in _conclusion(run, own[0].member)["mixture"]}
    parts = [(shares[each.step], snapshots.read(each)) for each in own if shares.get(each.step)]
    return mixture_of(shares.get(None, 0.0), parts or [(0.0, snapshots.read(own[-1]))])


def _at(run: Run, snapshots: list[Snapshot], when: str) -> Snapshot | None:
    if when == "mixture" and not _conclusion(run, snapshots[0].member).get("mixture"):
        return None
    if when == "best":
        return best(snapshots)
    if when in ("last", "mixture"):
        return final(run, snapshots)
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

    return [f"run:{run.name}" for run in all_runs() if run.job not in ("evaluate", "collect")]
