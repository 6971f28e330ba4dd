"""From a policy reference to members with their weights."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from cavvy.contracts import Origin, PolicySource
from cavvy.contracts.population import Member
from cavvy.engine.collection import NO_SCORE
from cavvy.engine.envs.traits import Traits
from cavvy.errors import InputError, suggest
from cavvy.references.objects import LIVE, Imports, load_object, rebind, strings_in
from cavvy.references.stored import PolicyReference
from cavvy.registry.catalog import Catalog
from cavvy.runs import provenance
from cavvy.runs.chosen_snapshots import choose
from cavvy.spaces import Spaces
from cavvy.specs.jobs import EngineSpec, Spec
from cavvy.stacked import State
from cavvy.stacked.rows import nest
from cavvy.store import runs
from cavvy.store.files.snapshots import Snapshots
from cavvy.store.models import Run
from cavvy.store.workspace import Workspace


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
    """As `EvalConfig.critic`."""
    failures: dict[int, str] = field(default_factory=dict)
    """Why each of the members that had failed did so."""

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

    @property
    def traits(self) -> Traits:
        """What the probe found when it was trained, if that is known."""
        return Traits(**((self.run and self.run.provenance.get("environment")) or {}))

    def require_fit(self, spaces: Spaces, key: str) -> None:
        if self.spaces and (reason := self.spaces.mismatch(spaces)):
            message = f"The policy of '{self.name}' does not fit the environment: {reason}."
            raise InputError(message, key)


def plain_origin(origin: Origin) -> Origin:
    """An origin with its arguments and wrappers as a spec keeps them."""
    spec = EngineSpec.parse({"env_args": origin.env_args, "wrappers": list(origin.wrappers)})
    return Origin(origin.env, spec.env_args, spec.wrappers)


def find_policies(
    reference: str,
    spec: Spec,
    key: str = "policy",
    only_best: bool = False,
    with_failed: bool = False,
) -> Policies:
    """`spec` says which plugins to use. With `only_best`, a run stands for its best member.

    A run's failed members are for scoring, not for use, so they come only `with_failed`.
    """
    prefix, colon, name = reference.partition(":")
    try:
        if prefix == "run":
            return _from_run(PolicyReference.parse(reference), spec.plugins, only_best, with_failed)
        if reference == "random":
            return Policies.of_source("random", PolicySource("random"), spec.plugins)
        if colon and (found := Catalog(spec.plugins).connector(reference, spec.allow_import)):
            return Policies.of_source(reference, found[0].policy(name), spec.plugins)
        if prefix == "cavvy" or reference.lower().endswith(".cavvy"):
            from cavvy.policies.files import read_policy_file

            path = name if prefix == "cavvy" else reference
            imports = Imports(spec.allow_import)
            return read_policy_file(path, spec.plugins, imports, only_best, with_failed)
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


def _from_run(
    wanted: PolicyReference, plugins: Sequence[str], only_best: bool, with_failed: bool
) -> Policies:
    workspace = Workspace.current()
    run = runs.find(workspace, wanted.run)
    if only_best and wanted.member is None:
        wanted = replace(wanted, member="best")
    provenance.revisit(run.provenance)
    notes = [
        f"{own} has changed since the run was made." for own in provenance.edited(run.provenance)
    ]
    chosen = choose(run, Snapshots(workspace, run), wanted, notes, with_failed)
    rows = {member.index: member for member in run.members}
    members = [
        Member(s.member, rows[s.member].seed, rows[s.member].settings, "completed", steps=s.step)
        for s, _ in chosen
    ]
    policies = Policies.of_run(run, take_again(run, plugins), members)
    policies.weights = {snapshot.member: weights for snapshot, weights in chosen}
    policies.notes = notes
    policies.failures = {
        index: (rows[index].reason or "it failed").removeprefix(NO_SCORE).rstrip(".")
        for index in policies.weights
        if rows[index].status == "failed"
    }
    return policies


def _run_references() -> list[str]:
    from cavvy.results import runs as all_runs

    return [f"run:{run.name}" for run in all_runs() if run.job not in ("evaluate", "collect")]
