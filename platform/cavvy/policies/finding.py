"""From a policy reference to members with their weights."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from cavvy import results
from cavvy.contracts import PolicySource
from cavvy.contracts.population import Member
from cavvy.engine.collection import NO_SCORE
from cavvy.errors import InputError, suggest
from cavvy.policies.files import read_policy_file
from cavvy.policies.policies import Policies
from cavvy.references.objects import Imports
from cavvy.references.parsing import Reference
from cavvy.registry.catalog import Catalog
from cavvy.runs import provenance
from cavvy.runs.chosen_snapshots import choose
from cavvy.specs.jobs import Spec
from cavvy.store import runs
from cavvy.store.snapshots import Snapshots
from cavvy.store.workspace import Workspace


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
    parsed = Reference.parse(reference)
    prefix, name = parsed.prefix, parsed.name
    try:
        if prefix == "run":
            return _from_run(parsed.require_policy(), spec.plugins, only_best, with_failed)
        if reference == "random":
            return Policies.of_source("random", PolicySource("random"), spec.plugins)
        if prefix and (found := Catalog(spec.plugins).connector(reference, spec.allow_import)):
            return Policies.of_source(reference, found[0].policy(name), spec.plugins)
        if prefix == "cavvy" or reference.lower().endswith(".cavvy"):
            path = name if prefix == "cavvy" else reference
            imports = Imports(spec.allow_import)
            return read_policy_file(path, spec.plugins, imports, only_best, with_failed)
        hint = suggest(reference, ["random", *_trained_runs()])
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


def _from_run(
    wanted: Reference, plugins: Sequence[str], only_best: bool, with_failed: bool
) -> Policies:
    workspace = Workspace.current()
    run = runs.find(workspace, wanted.name)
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
    policies = Policies.of_run(run, provenance.take_again(run, plugins), members)
    policies.weights = {snapshot.member: weights for snapshot, weights in chosen}
    policies.notes = notes
    policies.failures = {
        index: (rows[index].reason or "it failed").removeprefix(NO_SCORE).rstrip(".")
        for index in policies.weights
        if rows[index].status == "failed"
    }
    return policies


def _trained_runs() -> list[str]:
    return [f"run:{run.name}" for run in results.runs() if "policy" not in run.spec]
