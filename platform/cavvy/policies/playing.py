"""What the jobs that play a finished policy share: its environment, its plan and its run."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from cavvy.contracts import Origin
from cavvy.contracts.population import Score
from cavvy.engine.envs.config import EnvConfig
from cavvy.engine.evaluator import EvalConfig
from cavvy.engine.games.seating import sides_of
from cavvy.engine.learners.population import Population, deal
from cavvy.engine.meter import require_metric
from cavvy.engine.plan import Plan
from cavvy.engine.processes.placement import Placement
from cavvy.errors import InputError
from cavvy.policies import in_games
from cavvy.policies.finding import find_policies
from cavvy.policies.policies import Policies
from cavvy.references.objects import display_name
from cavvy.references.parsing import is_stage
from cavvy.registry.catalog import Catalog
from cavvy.registry.choices import Choice, resolve
from cavvy.registry.policy_settings import RANDOM, is_about_policies, is_reference
from cavvy.runs import planning
from cavvy.runs.launching import StartWorkers, Workers
from cavvy.runs.reporter import Reporter
from cavvy.runs.scoring import unmeasured
from cavvy.specs.jobs import EvaluateSpec, PlayingSpec
from cavvy.stacked.rows import digest
from cavvy.store.models import Run
from cavvy.video import require_video


@dataclass(frozen=True)
class Checked:
    """A spec that has passed every check, with what the checks found out."""

    spec: PlayingSpec
    plan: Plan
    catalog: Catalog
    policies: Policies
    origin: Origin
    eval_config: EvalConfig

    def workers(self, start: StartWorkers) -> Workers:
        """Members take turns in one process, if they share a window or the only environment."""
        take_turns = self.eval_config.one_at_a_time or self.plan.is_unique
        return start(1 if take_turns else len(self.policies.members))

    def populate(
        self, workers: Workers, cohorts: list[list[int]] | None, threads: int | None = None
    ) -> Population:
        (placement, hosts), members = workers, self.policies.members
        cohorts = cohorts or deal([member.index for member in members], placement.workers)
        plan = replace(
            self.plan,
            threads=threads or placement.threads,
            spare_cores=placement.spare_cores,
            env_workers=None,
        )
        if plan.has_one_instance:
            placement.set_apart(hosts)
        weights = self.policies.weights
        return Population(plan, members, cohorts, hosts, placement.devices, weights=weights)

    def new_run(self, job: str, population: Population) -> Run:
        layout = {"cohorts": population.cohorts, "threads": population.plan.threads}
        members, source = self.policies.members, self.policies.run
        new = planning.new_run(job, self.spec, self.plan, self.catalog, members, layout)
        new.agent = source.agent if source else new.agent
        new.provenance |= {"source_run": source.id if source else None}
        new.provenance["env_args"] = self.origin.env_args
        for row in new.members:
            weights = self.policies.weights.get(row.index)
            row.weights_sha256 = digest(weights) if weights else None
        return new

    def stem(self, job: str) -> str:
        source = self.policies.run
        return f"{job}-{source.name if source else display_name(self.plan.agent)}"

    def warn(self, reporter: Reporter) -> None:
        for note in self.catalog.problems + self.policies.notes:
            reporter.warn(note)


def check(spec: PlayingSpec) -> Checked | None:
    Placement.choose(1, spec.workers, spec.device)
    return None if is_stage(spec.policy) else prepare(spec)


def settle(spec: PlayingSpec, policies: Policies, catalog: Catalog) -> list[Choice]:
    """Each member's settings, with the spec's on top."""
    choices = [
        resolve(catalog, policies.agent, m.settings).changed(catalog, spec.settings)
        for m in policies.members
    ]
    for key in filter(is_about_policies, spec.settings):
        if policies.spaces or any(map(is_reference, choices[0].policies.keys() - {RANDOM})):
            message = "To play one policy against another, give 'opponent', or hold a tournament."
            raise InputError(message, f"settings.{key}")
    for member, choice in zip(policies.members, choices, strict=True):
        member.settings = choice.flat()
    return choices


def origin_of(spec: PlayingSpec, policies: Policies) -> Origin:
    """The policy's wrappers stay unless others are given. Its arguments stay with its own."""
    own = policies.origin
    reference = spec.env or (own and own.env)
    if not reference:
        raise InputError(f"'{spec.policy}' has no environment of its own. Name one.", "env")
    if own is None:
        return Origin(reference, spec.env_args, spec.wrappers)
    trained_in = policies.run.env if policies.run else None
    is_own = display_name(reference) in (display_name(own.env), trained_in)
    arguments = (own.env_args if is_own else {}) | spec.env_args
    return Origin(reference, arguments, spec.wrappers or own.wrappers)


def environment(spec: PlayingSpec, policies: Policies, choice: Choice) -> EnvConfig:
    origin = origin_of(spec, policies)
    wrappers = [*policies.instruments, *origin.wrappers]
    return planning.env_config(origin.env, origin.env_args, wrappers, choice)


def prepare(spec: PlayingSpec, policies: Policies | None = None) -> Checked:
    policies = policies or find_policies(spec.policy, spec, with_failed=True)
    catalog = Catalog(policies.plugins)
    choice = settle(spec, policies, catalog)[0]
    if not isinstance(spec, EvaluateSpec):
        planning.require_one_policy(choice, "Recording", "policy")
    env = environment(spec, policies, choice)
    shown = isinstance(spec, EvaluateSpec) and spec.render
    if getattr(spec, "video", False):
        require_video()
        env = replace(env, filmed=True)
    env, spaces = planning.probed(env, policies.plugins, choice)
    if shown:
        env = replace(env, arguments={"render_mode": "human"} | env.arguments)
    policies.require_fit(spaces, "env")
    planning.require_fit(catalog, choice, spaces, env.reference)
    metrics = chosen_metrics(catalog, spec.metrics, env.traits.info_keys)
    steps = policies.run.spec.get("steps") if policies.run else None
    plan = Plan(
        policies.agent, env, env, spaces, policies.plugins, spec.seed, steps, metrics=metrics
    )
    if isinstance(spec, EvaluateSpec):
        spec, plan = _with_opponent(spec, plan)
    eval_config = EvalConfig(
        spec.episodes, True, spec.stochastic, metrics, shown, critic=policies.critic
    )
    return Checked(spec, plan, catalog, policies, origin_of(spec, policies), eval_config)


def _with_opponent(spec: EvaluateSpec, plan: Plan) -> tuple[EvaluateSpec, Plan]:
    name = in_games.opponent_named(spec.opponent, plan.env, plan.spaces)
    if name is None or is_stage(name):
        return spec, plan
    sides = sides_of(plan.spaces.seats, spec.sides, plan.env.traits.absent)
    found = find_policies(name, spec, "opponent", only_best=True)
    opponent = in_games.as_opponent(found, plan.env, plan.spaces, "opponent")
    plugins = list(dict.fromkeys([*plan.plugins, *found.plugins]))
    plan = replace(plan, opponent=opponent, sides=sides, plugins=plugins)
    return spec.model_copy(update={"opponent": name}), plan


def play(checked: Checked, population: Population, reporter: Reporter) -> dict[int, Score]:
    scores = population.play(checked.eval_config)
    for note in dict.fromkeys(note for score in scores.values() for note in score.notes):
        reporter.warn(note)
    for note in unmeasured(checked.spec.metrics, scores.values()):
        reporter.warn(note)
    return scores


def chosen_metrics(catalog: Catalog, names: list[str], info_keys: Sequence[str]) -> list[str]:
    """The named metrics, checked, or else all processors that can be loaded."""
    usable = []
    for name in names or catalog.names("metric"):
        try:
            require_metric(catalog, name, info_keys, "metrics")
            usable.append(name)
        except InputError as error:
            if names:
                raise
            catalog.problems.append(f"Skipped the metric '{name}': {error}")
    return usable
