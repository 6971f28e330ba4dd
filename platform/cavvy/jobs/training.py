"""The `train` job: check the spec, build the population, and only then make the run."""

import itertools
from dataclasses import dataclass, replace

from cavvy.contracts.population import Member
from cavvy.engine.placement import Placement
from cavvy.engine.plan import Plan
from cavvy.engine.population import Population, deal
from cavvy.errors import InputError, RunError
from cavvy.jobs import planning, provenance
from cavvy.jobs.driver import Driver
from cavvy.jobs.lifecycle import Lifecycle
from cavvy.jobs.policies import find_policies
from cavvy.jobs.reporter import Reporter
from cavvy.jobs.specs import TrainSpec
from cavvy.registry.catalog import Catalog
from cavvy.registry.choices import resolve
from cavvy.results import Result
from cavvy.stacked import State
from cavvy.store import runs
from cavvy.store.workspace import Workspace


@dataclass(frozen=True)
class Checked:
    """A spec that has passed every check, with what the checks found out."""

    plan: Plan
    catalog: Catalog
    members: list[Member]
    lifecycle: Lifecycle


def check(spec: TrainSpec) -> Checked:
    catalog = Catalog(spec.plugins)
    choice = resolve(catalog, spec.agent, spec.settings)
    if spec.budget is None and (scheduled := choice.needs_steps()):
        raise InputError(
            f"'{scheduled[0]}' follows the run's progress, so it needs a budget in steps. Give "
            "steps as well as episodes.",
            "episodes",
        )
    if spec.target_return is not None and spec.eval_every == 0:
        raise InputError("A target return needs evaluations, but eval_every is 0.", "target_return")
    env = eval_env = planning.recipe(spec.env, spec.env_args, spec.wrappers, choice)
    spaces = env.probe(catalog)
    planning.require_fit(catalog, choice, spaces, spec.env)
    if spec.eval_env:
        eval_env = replace(env, reference=spec.eval_env)
        try:
            if reason := spaces.mismatch(eval_env.probe(catalog)):
                raise InputError(f"The policy would not fit the evaluation environment: {reason}.")
        except InputError as error:
            raise InputError(str(error), "eval_env") from error
    Placement.choose(spec.seeds, spec.workers, spec.device)
    plan = Plan(
        agent=spec.agent,
        env=env.portable(),
        eval_env=eval_env.portable(),
        spaces=spaces,
        plugins=spec.plugins,
        seed=spec.seed,
        steps=spec.budget,
        episodes=spec.episodes,
        log_info=spec.log_info,
        env_workers=spec.env_workers,
    )
    members = [Member(index, spec.seed + index, choice.flat()) for index in range(spec.seeds)]
    return Checked(plan, catalog, members, Lifecycle(catalog, spec.track))


def starting_weights(spec: TrainSpec, plan: Plan) -> dict[int, State] | None:
    """The weights of `start_from`, dealt round if it has fewer members than this run."""
    if spec.start_from is None:
        return None
    policies = find_policies(spec.start_from, spec.plugins, "start_from")
    if not policies.weights:
        raise InputError(f"'{spec.start_from}' has no weights to start from.", "start_from")
    policies.require_fit(plan.spaces, "start_from")
    return dict(zip(range(spec.seeds), itertools.cycle(policies.weights.values())))


def run(spec: TrainSpec, start: planning.StartWorkers, reporter: Reporter) -> Result:
    workspace = Workspace.current()
    runs.require_free(workspace, spec.name)
    checked = check(spec)
    for problem in checked.catalog.problems:
        reporter.warn(problem)
    placement, hosts = start(spec.seeds)
    plan = replace(checked.plan, threads=placement.threads, spare_cores=placement.spare_cores)
    cohorts = deal(range(spec.seeds), placement.workers)
    weights = starting_weights(spec, plan)
    try:
        population = Population(
            plan, checked.members, cohorts, hosts, placement.devices, weights=weights
        )
    except RunError as error:
        raise InputError(f"Could not start: {error}") from error
    spec = spec.model_copy(update={"steps": spec.budget})
    new = planning.new_run("train", spec, plan, checked.catalog, checked.members, cohorts)
    with runs.RunWriter.create(workspace, new, f"{new.agent}-{new.env}") as writer:
        provenance.keep_files(new.provenance, writer.folder)
        return Driver(spec, population, writer, checked.lifecycle, reporter).run()
