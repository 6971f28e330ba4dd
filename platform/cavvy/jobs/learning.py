"""What `train`, `pbt` and `tune` share: checking a spec, starting a run, and taking one up."""

import contextlib
import copy
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from cavvy.contracts import Preset
from cavvy.contracts.population import Member
from cavvy.engine.placement import Placement
from cavvy.engine.plan import Plan
from cavvy.engine.population import Population
from cavvy.errors import InputError, RunError
from cavvy.jobs import planning, presets, provenance
from cavvy.jobs.driver import Driver
from cavvy.jobs.inheritance import shaped_like, starting_policies
from cavvy.jobs.reporter import Reporter
from cavvy.jobs.rewards import find_reward
from cavvy.jobs.session import Session, add_trackers
from cavvy.jobs.specs import LearningSpec
from cavvy.registry.catalog import Catalog
from cavvy.registry.choices import Choice, resolve
from cavvy.registry.objects import display_name
from cavvy.results import Result
from cavvy.spaces import Spaces
from cavvy.stacked import State
from cavvy.store.artifacts import Artifact
from cavvy.store.checkpoints import Checkpoint, Checkpoints
from cavvy.store.runs import RunWriter
from cavvy.store.snapshots import Snapshots
from cavvy.store.workspace import Workspace

MakeDriver = Callable[[Any, Population, Session, dict[str, Any]], Driver]
_CHANGEABLE = {"steps", "trials", "timeout", "workers", "device", "env"}


@dataclass(frozen=True)
class Setup:
    """A spec that has passed the common checks, with what they found out."""

    spec: LearningSpec
    plan: Plan
    catalog: Catalog
    choice: Choice
    notes: Sequence[str] = ()
    preset_steps: int | None = None

    def populate(
        self,
        members: Sequence[Member],
        cohorts: Sequence[Sequence[int]],
        workers: planning.Workers,
        threads: int | None = None,
        checkpoint: Checkpoint | None = None,
    ) -> Population:
        placement, hosts = workers
        threads = threads or placement.threads
        plan = replace(self.plan, threads=threads, spare_cores=placement.spare_cores)
        weights = None if checkpoint else self.starting_weights(members)
        try:
            made = Population(plan, members, cohorts, hosts, placement.devices, checkpoint, weights)
            if self.spec.reward_from and not checkpoint:
                rewards = find_reward(self.spec.reward_from).weights
                for member, own in zip(made.running, itertools.cycle(rewards)):
                    made.set_reward(member.index, own)
        except RunError as error:
            raise InputError(f"Could not start: {error}") from error
        return made

    @contextlib.contextmanager
    def new_run(
        self, job: str, members: Sequence[Member], layout: dict[str, Any], reporter: Reporter
    ) -> Iterator[Session]:
        for problem in self.catalog.problems:
            reporter.warn(problem)
        for note in self.notes:
            reporter.say(note)
        layout = layout | {"settings": self.choice.flat()}
        run = planning.new_run(job, self.spec, self.plan, self.catalog, members, layout)
        kind = display_name(getattr(self.spec, "method", job))
        stem = f"{run.agent}-{run.env}" if job == "train" else f"{kind}-{run.agent}-{run.env}"
        with RunWriter.create(Workspace.current(), run, stem) as writer:
            provenance.keep_files(run.provenance, writer.folder)
            yield Session(writer, self.catalog, reporter, self.choice.flat())

    def require_same_spaces(self, writer: RunWriter) -> None:
        if reason := Spaces.from_json(writer.run.spaces).mismatch(self.plan.spaces):
            raise InputError(f"The run does not fit this environment: {reason}.", "env")

    def starting_weights(self, members: Sequence[Member]) -> dict[int, State] | None:
        """The weights of `start_from`, dealt round if it has fewer members."""
        if self.spec.start_from is None:
            return None
        policies = starting_policies(self.spec)
        policies.require_fit(self.plan.spaces, "start_from")
        indices = [member.index for member in members]
        return dict(zip(indices, itertools.cycle(policies.weights.values())))


def set_up(
    spec: LearningSpec,
    below: dict[str, Any] | None = None,
    learns_reward: bool = False,
    **options: Any,
) -> Setup:
    """Check a spec. Its settings go on top of `below` or its preset, and `options` in the plan."""
    catalog = Catalog(spec.plugins)
    preset = Preset({})
    if spec.preset and below:
        raise InputError("A schedule brings its own settings, so it takes no preset.", "preset")
    if spec.preset and not spec.preset.startswith("stage:"):
        preset = presets.find_preset(spec, catalog)
        spec, below = presets.on_top_of(preset, spec), dict(preset.settings)
    choice = resolve(catalog, spec.agent, below or spec.agent_settings)
    if below:
        choice = choice.changed(catalog, spec.agent_settings)
    # A stored run has every setting written out, and can go on without the runs it began from.
    is_new, reward = not choice.flat().keys() <= spec.settings.keys(), None
    if is_new and spec.start_from and not spec.start_from.startswith("stage:"):
        choice = shaped_like(choice, spec, catalog)
    if is_new and spec.reward_from and not spec.reward_from.startswith("stage:"):
        reward = find_reward(spec.reward_from)
        choice = choice.changed(catalog, reward.settings)
    source = choice.parts.get("reward")
    if source and source.plugin.needs_weights and not (spec.reward_from or learns_reward):
        message = f"The reward '{source.name}' is learned by a run. Name that with reward_from."
        raise InputError(message, "settings.reward")
    env = eval_env = planning.recipe(spec.env, spec.env_args, spec.wrappers, choice)
    spaces = env.probe(catalog)
    planning.require_fit(catalog, choice, spaces, spec.env)
    if spec.eval_env or spec.eval_wrappers is not None:
        wrappers = spec.wrappers if spec.eval_wrappers is None else spec.eval_wrappers
        eval_env = replace(env, reference=spec.eval_env or spec.env, wrappers=wrappers)
        try:
            other = eval_env.probe(catalog)
            spaces.masked |= other.masked
            if reason := spaces.mismatch(other):
                raise InputError(f"The policy would not fit the evaluation environment: {reason}.")
        except InputError as error:
            raise InputError(str(error), "eval_env") from error
    if reward and (reason := reward.spaces.mismatch(spaces)):
        raise InputError(f"The reward of '{reward.name}' does not fit: {reason}.", "reward_from")
    Placement.choose(1, spec.workers, spec.device)
    add_trackers(catalog, spec.track)
    plan = Plan(
        agent=spec.agent,
        env=env.portable(),
        eval_env=eval_env.portable(),
        spaces=spaces,
        plugins=spec.plugins,
        seed=spec.seed,
        steps=spec.budget,
        log_info=spec.log_info,
        env_workers=spec.env_workers,
        **options,
    )
    settled = spec.model_copy(update={"steps": spec.budget})
    return Setup(settled, plan, catalog, choice, preset.notes, preset.steps)


def rewind(
    writer: RunWriter, population: Population, checkpoint: Checkpoint | None, reporter: Reporter
) -> None:
    """Bring the stored run back to where a restored population stands."""
    if count := population.not_replayed():
        reporter.warn(
            f"{count} environments did not repeat their episodes from the same seed and actions. "
            "They start new ones, so this resume is not exact."
        )
    blank = {"score": None, "weights_sha256": None}
    writer.write(
        [vars(member) | blank for member in population.members],
        seconds=checkpoint.seconds if checkpoint else 0.0,
    )
    steps = {member.index: member.steps if checkpoint else -1 for member in population.members}
    writer.drop_metrics_after(steps)
    Snapshots(writer.workspace, writer.run).drop_after(steps)


def begin(
    job: str,
    driver: MakeDriver,
    setup: Setup,
    population: Population,
    state: dict[str, Any],
    reporter: Reporter,
    kept: Callable[[Artifact], dict[str, Any]] | None = None,
) -> Result:
    """Store a new run of one population, and drive it.

    `kept` writes files into the run's folder, and returns what its layout should say of them.
    """
    layout: dict[str, Any] = {"cohorts": population.cohorts, "threads": population.plan.threads}
    layout["start"] = copy.deepcopy(
        {"members": [asdict(m) for m in population.members], "job": state}
    )
    with setup.new_run(job, population.members, layout, reporter) as session:
        if kept:
            session.writer.write(layout=session.writer.run.layout | kept(session.writer.folder))
        return session.run(lambda: driver(setup.spec, population, session, state).run())


def take_up(
    driver: MakeDriver,
    setup: Setup,
    writer: RunWriter,
    start: planning.StartWorkers,
    reporter: Reporter,
) -> Result:
    """Restore the population of a stored run, and drive it on."""
    layout = writer.run.layout
    setup.require_same_spaces(writer)
    checkpoint = Checkpoints(writer).latest(reporter.warn)
    saved = vars(checkpoint) if checkpoint else layout["start"]
    members = [Member(**own) for own in saved["members"]]
    if setup.spec.steps != writer.run.spec["steps"]:
        _announce_extension(setup, writer.run.name, members, reporter)
    workers = start(len(layout["cohorts"]))
    population = setup.populate(members, layout["cohorts"], workers, layout["threads"], checkpoint)
    rewind(writer, population, checkpoint, reporter)
    steps = max(member.steps for member in members)
    session = reopen(setup, writer, reporter, steps)
    reporter.say(f"Resuming '{writer.run.name}' from step {steps:,}.")
    state = copy.deepcopy(saved["job"])
    return session.run(lambda: driver(setup.spec, population, session, state).run())


def reopen(setup: Setup, writer: RunWriter, reporter: Reporter, steps: int = 0) -> Session:
    """Mark a stored run as running, with the parts of its spec that a resume may change."""
    setup.require_same_spaces(writer)
    changed = setup.spec.model_dump(mode="json", include=_CHANGEABLE)
    writer.write(spec=writer.run.spec | changed, status="running", error=None, outcome={})
    return Session(writer, setup.catalog, reporter, setup.choice.flat(), steps)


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
