"""Starting the stored run of a population, and taking one up where a checkpoint left it."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

from cavvy.contracts.population import Member
from cavvy.engine.learners.population import Population
from cavvy.errors import InputError
from cavvy.results import Result
from cavvy.runs import planning, provenance
from cavvy.runs.context import RunContext
from cavvy.runs.driver import BEFORE_FAULT
from cavvy.runs.kept_data import keep_data
from cavvy.runs.launching import Launch
from cavvy.runs.reporter import Reporter
from cavvy.runs.scoring import chosen_by
from cavvy.runs.setup import Setup
from cavvy.spaces import Spaces
from cavvy.store.checkpoints import Checkpoint, Checkpoints
from cavvy.store.runs import RunWriter
from cavvy.store.snapshots import Snapshots
from cavvy.store.workspace import Workspace

_CHANGEABLE = {"steps", "trials", "timeout", "workers", "device", "env"}


def run_new(
    launch: Launch,
    stem: str,
    setup: Setup,
    members: Sequence[Member],
    layout: dict[str, Any],
    work: Callable[[RunContext], None],
) -> Result:
    """Store a new run, and do its work. Without a name, it gets `stem` and its agent and env."""
    reporter = launch.reporter
    for problem in setup.catalog.problems:
        reporter.warn(problem)
    for note in setup.notes:
        reporter.say(note)
    layout = layout | {"settings": setup.choice.flat(), "chosen_by": chosen_by(setup.spec)}
    layout |= setup.layout | ({"compiles": True} if setup.plan.compiles else {})
    run = planning.new_run(launch.job, setup.spec, setup.plan, setup.catalog, members, layout)
    stem = "-".join(filter(None, (stem, run.agent, run.env)))
    with RunWriter.create(Workspace.current(), run, stem) as writer:
        context = RunContext(writer, setup.catalog, reporter, setup.choice.flat())
        context.callbacks = setup.callbacks

        def keep_and_work() -> None:
            provenance.keep_files(run.provenance, writer.folder)
            for own in setup.kept:
                own.keep(writer)
            if setup.plan.data:
                keep_data(setup.plan.data, writer)
            work(context)

        return context.run(keep_and_work)


def restore(setup: Setup, writer: RunWriter, launch: Launch, drive: Callable[..., None]) -> Result:
    """Restore a stored run's population, and call `drive(population, context, state)`."""
    layout, is_extended = writer.run.layout, setup.spec.steps != writer.run.spec["steps"]
    reporter = launch.reporter
    _go_on_as_begun(setup, writer)
    latest = Checkpoints(writer).latest(reporter.warn)
    earlier = _before_fault(writer, latest, reporter) if latest and not is_extended else None
    checkpoint = earlier or latest
    saved = vars(checkpoint) if checkpoint else layout["start"]
    members = [Member(**own) for own in saved["members"]]
    if is_extended:
        _announce_extension(setup, writer.run.name, members, reporter)
    workers = launch.workers(len(layout["cohorts"]))
    population = setup.populate(members, layout["cohorts"], workers, layout["threads"], checkpoint)
    steps = max(member.steps for member in members)
    seconds = checkpoint.seconds if checkpoint else 0.0
    context = reopen(setup, writer, reporter, steps, seconds)
    reporter.say(f"Resuming '{writer.run.name}' from step {steps:,}.")

    def work() -> None:
        if earlier:
            retried = writer.run.layout | {"retried": earlier.number}
            writer.count_checkpoint(earlier.number, layout=retried)
        rewind(writer, population, checkpoint, reporter)
        drive(population, context, copy.deepcopy(saved["job"]))

    return context.run(work)


def reopen(
    setup: Setup,
    writer: RunWriter,
    reporter: Reporter,
    steps: int = 0,
    seconds: float | None = None,
) -> RunContext:
    """Mark a stored run as running, with the parts of its spec that a resume may change."""
    _go_on_as_begun(setup, writer)
    writer.go_on(
        spec=writer.run.spec | setup.spec.model_dump(mode="json", include=_CHANGEABLE),
        outcome={},
        seconds=writer.run.seconds if seconds is None else seconds,
    )
    context = RunContext(writer, setup.catalog, reporter, setup.choice.flat(), steps)
    context.callbacks = setup.callbacks
    return context


def rewind(
    writer: RunWriter, population: Population, checkpoint: Checkpoint | None, reporter: Reporter
) -> None:
    """Bring the stored run back to where a restored population stands."""
    count, names = population.losses()
    if names:
        reporter.warn(
            f"Could not restore this state of the environment: {', '.join(names)}. So this resume "
            "is not exact. With state_dict() and load_state_dict(state), it can save that itself."
        )
    if count and population.plan.env.traits.vector:
        reporter.warn(
            f"The vector environment's state cannot be saved, so {count} copies start new "
            "episodes, and this resume is not exact."
        )
    elif count:
        reporter.warn(
            f"{count} environments did not repeat their episodes from the same seed and actions. "
            "They start new ones, so this resume is not exact."
        )
    blank = {"score": None, "weights_sha256": None}
    writer.write([vars(member) | blank for member in population.members])
    steps = {member.index: member.steps if checkpoint else -1 for member in population.members}
    writer.drop_metrics_after(steps)
    Snapshots(writer.workspace, writer.run).drop_after(steps)


def _before_fault(writer: RunWriter, latest: Checkpoint, reporter: Reporter) -> Checkpoint | None:
    """Where to go back to for the members that an environment's fault stopped.

    An unfinished run goes back only once, or one that is often interrupted might never end.
    """
    run, number = writer.run, latest.job.get(BEFORE_FAULT)
    is_over = run.status == "completed" or all(own.status == "failed" for own in run.members)
    if number is None or (run.layout.get("retried") == number and not is_over):
        return None
    if earlier := Checkpoints(writer).read(number, reporter.warn):
        reporter.warn(
            f"A fault of the environment stopped members after step {earlier.steps:,}. The whole "
            "run goes back there, so that they can go on."
        )
    return earlier


def _go_on_as_begun(setup: Setup, writer: RunWriter) -> None:
    """Refuse other spaces. Keep what the run's buffers hold, and what a clock once decided."""
    plan, then = setup.plan, Spaces.from_json(writer.run.spaces)
    if plan.has_env and not writer.run.env:
        raise InputError("The run began with no environment, and goes on without one.", "env")
    if reason := then.mismatch(plan.spaces):
        raise InputError(f"The run does not fit this environment: {reason}.", "env")
    plan.spaces.masked &= then.masked
    for own in setup.kept:
        own.use_copy(writer)
    if plan.data:
        keep_data(plan.data, writer)
    found = writer.run.provenance
    if traits := found.get("evaluation_environment", found.get("environment")):
        plan.eval_env.traits.slow_to_build = traits["slow_to_build"]
        plan.eval_env.traits.episode_steps = traits["episode_steps"]


def _announce_extension(setup: Setup, name: str, members: list[Member], reporter: Reporter) -> None:
    stopped = [member for member in members if member.status != "running"]
    if len(stopped) == len(members):
        raise InputError(
            f"Every member of '{name}' has stopped (member {stopped[0].index} "
            f"{stopped[0].reason}). Train a new run with start_from run:{name}."
        )
    if stopped and not setup.plan.revivable:
        reporter.warn(f"Stopped members stay stopped: {', '.join(str(m.index) for m in stopped)}.")
    if scheduled := setup.choice.needs_steps():
        fraction = max(member.steps for member in members) / (setup.spec.steps or 1)
        reporter.warn(
            f"Schedules now span {setup.spec.steps:,} steps, so they go on from {fraction:.0%} of "
            f"the way, even if they were spent: {', '.join(scheduled)}."
        )
