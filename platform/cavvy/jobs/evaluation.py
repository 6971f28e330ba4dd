"""The `evaluate` job."""

import time
from dataclasses import dataclass, replace

from cavvy.engine.evaluator import Match
from cavvy.engine.placement import Placement
from cavvy.engine.plan import Plan
from cavvy.engine.population import Population, deal
from cavvy.engine.recipe import Recipe
from cavvy.engine.states import digest
from cavvy.errors import InputError, RunError
from cavvy.jobs import planning
from cavvy.jobs.policies import Policies, find_policies
from cavvy.jobs.reporter import Reporter
from cavvy.jobs.specs import EvaluateSpec
from cavvy.registry.catalog import Catalog
from cavvy.registry.choices import Choice, resolve
from cavvy.registry.objects import display_name
from cavvy.results import Result, show
from cavvy.store import runs
from cavvy.store.workspace import Workspace


@dataclass(frozen=True)
class Checked:
    """A spec that has passed every check, with what the checks found out."""

    plan: Plan
    catalog: Catalog
    policies: Policies
    match: Match


def check(spec: EvaluateSpec) -> Checked | None:
    Placement.choose(1, spec.workers, spec.device)
    return None if spec.policy.startswith("stage:") else prepare(spec)


def settle(spec: EvaluateSpec, policies: Policies, catalog: Catalog) -> list[Choice]:
    """Each member's settings, with the spec's on top."""
    choices = [
        resolve(catalog, policies.agent, m.settings).changed(catalog, spec.settings)
        for m in policies.members
    ]
    for member, choice in zip(policies.members, choices, strict=True):
        member.settings = choice.flat()
    return choices


def environment(spec: EvaluateSpec, policies: Policies, choice: Choice) -> Recipe:
    """The run's wrappers stay unless others are given. Its arguments stay with its environment."""
    trained = policies.run.spec if policies.run else {}
    own = trained.get("eval_env") or trained.get("env")
    reference = spec.env or own
    if reference is None:
        raise InputError(f"'{spec.policy}' has no environment of its own. Name one.", "env")
    known = [display_name(name) for name in (own, trained.get("env")) if name]
    arguments = (trained["env_args"] if display_name(reference) in known else {}) | spec.env_args
    return planning.recipe(
        reference, arguments, spec.wrappers or trained.get("wrappers", []), choice
    )


def prepare(spec: EvaluateSpec, policies: Policies | None = None) -> Checked:
    policies = policies or find_policies(spec.policy, spec.plugins)
    catalog = Catalog(policies.plugins)
    choice = settle(spec, policies, catalog)[0]
    env = environment(spec, policies, choice)
    if spec.render:
        env = replace(env, arguments={"render_mode": "human"} | env.arguments)
    spaces = env.probe(catalog)
    policies.require_fit(spaces, "env")
    planning.require_fit(catalog, choice, spaces, env.reference)
    for name in spec.metrics:
        catalog.load("metric", name, "metrics")
    metrics = spec.metrics or _usable_metrics(catalog)
    env = env.portable()
    steps = policies.run.spec["steps"] if policies.run else None
    plan = Plan(
        policies.agent, env, env, spaces, policies.plugins, spec.seed, steps, metrics=metrics
    )
    match = Match(spec.episodes, True, spec.stochastic, metrics, one_at_a_time=spec.render)
    return Checked(plan, catalog, policies, match)


def run(spec: EvaluateSpec, start: planning.StartWorkers, reporter: Reporter) -> Result:
    workspace, started = Workspace.current(), time.monotonic()
    checked = prepare(spec)
    members, weights = checked.policies.members, checked.policies.weights
    for note in checked.catalog.problems + checked.policies.notes:
        reporter.warn(note)
    placement, hosts = start(1 if spec.render else len(members))
    plan = replace(checked.plan, threads=placement.threads)
    cohorts = deal([member.index for member in members], placement.workers)
    reporter.say(f"Evaluating {spec.policy}: {spec.episodes} episodes for each member.")
    population = Population(plan, members, cohorts, hosts, placement.devices, weights=weights)
    scores = population.play(checked.match)
    for note in dict.fromkeys(note for score in scores.values() for note in score.notes):
        reporter.warn(note)

    layout = {"cohorts": cohorts, "threads": plan.threads}
    new = planning.new_run("evaluate", spec, plan, checked.catalog, members, layout)
    source = checked.policies.run
    new.provenance |= {"source_run": source.id if source else None}
    new.status, new.seconds = "completed", time.monotonic() - started
    for row in new.members:
        row.score = planning.stored_score(scores[row.index])
        row.weights_sha256 = digest(weights[row.index]) if weights else None
        if not scores[row.index].returns:
            row.status, row.reason = "failed", scores[row.index].notes[-1]
    if all(row.status == "failed" for row in new.members):
        new.status, new.error = "failed", new.members[0].reason
    with runs.RunWriter.create(workspace, new, f"evaluate-{source.name if source else new.agent}"):
        if new.error:
            raise RunError(f"The run '{new.name}' failed. {new.error}", run=new.name)
        return show(new.id)


def _usable_metrics(catalog: Catalog) -> list[str]:
    usable = []
    for name in catalog.names("metric"):
        try:
            catalog.load("metric", name)
            usable.append(name)
        except InputError as error:
            catalog.problems.append(f"Skipped the metric '{name}': {error}")
    return usable
