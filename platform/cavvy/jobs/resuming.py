"""Continuing a stored run from its last sound checkpoint."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

from cavvy.contracts.population import Member
from cavvy.engine.placement import Placement
from cavvy.engine.population import Population
from cavvy.engine.workers import Host
from cavvy.errors import InputError
from cavvy.jobs import provenance, training
from cavvy.jobs.driver import Driver
from cavvy.jobs.policies import take_again
from cavvy.jobs.reporter import Reporter
from cavvy.jobs.specs import Spec, TrainSpec
from cavvy.registry.choices import resolve
from cavvy.registry.objects import LIVE
from cavvy.results import Result, show
from cavvy.spaces import Spaces
from cavvy.store.checkpoints import Checkpoints
from cavvy.store.models import Run
from cavvy.store.runs import RunWriter
from cavvy.store.snapshots import Snapshots
from cavvy.store.workspace import Workspace

Workers = Callable[[int, int | None, str], AbstractContextManager[tuple[Placement, list[Host]]]]


def run(
    name: str,
    changes: dict[str, Any],
    plugins: Sequence[Any],
    workers: Workers,
    reporter: Reporter,
) -> Result:
    with RunWriter.reopen(Workspace.current(), name) as writer:
        stored = writer.run
        if stored.job != "train" and "steps" in changes:
            raise InputError(f"'{stored.name}' is a run of {stored.job}, so it has no steps.")
        same_budget = changes.get("steps", stored.spec.get("steps")) == stored.spec.get("steps")
        if stored.status == "completed" and same_budget:
            reporter.say(f"'{stored.name}' is already complete.")
            return show(stored.id)
        for note in provenance.revisit(stored.provenance):
            reporter.warn(note)
        spec = _changed_spec(stored, changes, plugins)
        cohorts = stored.layout["cohorts"]
        with workers(len(cohorts), spec.workers, spec.device) as (placement, hosts):
            checked = training.check(spec)
            if reason := Spaces.from_json(stored.spaces).mismatch(checked.plan.spaces):
                raise InputError(f"The run does not fit this environment: {reason}.", "env")
            plan = replace(
                checked.plan, threads=stored.layout["threads"], spare_cores=placement.spare_cores
            )
            checkpoint = Checkpoints(writer.folder).latest(reporter.warn)
            members = (
                [Member(**own) for own in checkpoint.members] if checkpoint else checked.members
            )
            if not same_budget:
                _announce_extension(stored, spec, members, checked, reporter)
            weights = None if checkpoint else training.starting_weights(spec, plan)
            population = Population(
                plan, members, cohorts, hosts, placement.devices, checkpoint, weights
            )
            if count := population.not_replayed():
                reporter.warn(
                    f"{count} environments did not repeat their episodes from the same seed and "
                    "actions. They start new ones, so this resume is not exact."
                )
            writer.write(
                [vars(member) | {"score": None, "weights_sha256": None} for member in members],
                spec=spec.model_dump(mode="json"),
                status="running",
                error=None,
                seconds=checkpoint.seconds if checkpoint else 0.0,
            )
            steps = {member.index: member.steps if checkpoint else -1 for member in members}
            writer.drop_metrics_after(steps)
            Snapshots(writer.workspace, stored).drop_after(steps)
            reporter.say(f"Resuming '{stored.name}' from step {max(0, *steps.values()):,}.")
            return Driver(spec, population, writer, checked.lifecycle, reporter).run()


def _changed_spec(stored: Run, changes: dict[str, Any], plugins: Sequence[Any]) -> TrainSpec:
    """The run's spec with the user's changes. Resolved settings keep today's defaults out of it."""
    kept = stored.spec | {"settings": stored.members[0].settings}
    spec = TrainSpec.parse(kept | changes)
    given = Spec.parse({"plugins": plugins}).plugins
    if "env" in changes and spec.env.startswith(LIVE):
        given.append(spec.env)
    take_again(stored, given)
    reached = max(member.steps for member in stored.members)
    if "steps" in changes and spec.steps != stored.spec["steps"] and (spec.steps or 0) <= reached:
        raise InputError(
            f"'steps' is the new total, so it must be above the {reached:,} already taken.", "steps"
        )
    return spec


def _announce_extension(
    stored: Run,
    spec: TrainSpec,
    members: list[Member],
    checked: training.Checked,
    reporter: Reporter,
) -> None:
    stopped = [member for member in members if member.status != "running"]
    if len(stopped) == len(members):
        raise InputError(
            f"Every member of '{stored.name}' has stopped (member {stopped[0].index} "
            f"{stopped[0].reason}). Train a new run with start_from run:{stored.name}."
        )
    if stopped:
        reporter.warn(f"Stopped members stay stopped: {', '.join(str(m.index) for m in stopped)}.")
    if scheduled := resolve(checked.catalog, spec.agent, spec.settings).needs_steps():
        fraction = max(member.steps for member in members) / (spec.steps or 1)
        reporter.warn(
            f"Schedules now span {spec.steps:,} steps, so they go on from {fraction:.0%} of the "
            f"way, even if they were spent: {', '.join(scheduled)}."
        )
