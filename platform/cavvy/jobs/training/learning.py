"""What every job that trains does first: checking its spec, and building a population from it."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from cavvy.contracts import Preset
from cavvy.contracts.population import Member
from cavvy.engine.learners.population import Population, deal
from cavvy.engine.plan import Plan
from cavvy.engine.processes.placement import Placement
from cavvy.errors import InputError, RunError
from cavvy.jobs.training import presets
from cavvy.jobs.training.inheritance import (
    shaped_like,
    starting_policies,
    with_inherited_environment,
)
from cavvy.outages import Hung, Outage
from cavvy.registry.catalog import Catalog
from cavvy.registry.choices import Choice, is_written_out, resolve
from cavvy.runs import planning
from cavvy.runs.context import add_trackers
from cavvy.runs.rewards import find_reward
from cavvy.specs.jobs import LearningSpec
from cavvy.stacked import State
from cavvy.store.files.checkpoints import Checkpoint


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
        except (Outage, Hung):
            raise
        except RunError as error:
            raise InputError(f"Could not start: {error}") from error
        return made

    def populate_seeds(self, start: planning.StartWorkers) -> Population:
        """A member for each seed, all with the same settings."""
        indices, workers = range(self.spec.seeds), start(self.spec.seeds)
        members = [Member(index, self.spec.seed + index, self.choice.flat()) for index in indices]
        return self.populate(members, deal(indices, workers[0].workers), workers)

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
    is_new, reward = not is_written_out(spec.settings), None
    if is_new:
        spec = with_inherited_environment(spec)
    if is_new and spec.start_from and not spec.start_from.startswith("stage:"):
        choice = shaped_like(choice, spec, catalog)
    if is_new and spec.reward_from and not spec.reward_from.startswith("stage:"):
        reward = find_reward(spec.reward_from)
        choice = choice.changed(catalog, reward.settings)
    source = choice.parts.get("reward")
    if source and source.plugin.needs_weights and not (spec.reward_from or learns_reward):
        message = f"The reward '{source.name}' is learned by a run. Name that with reward_from."
        raise InputError(message, "settings.reward")
    env = planning.env_config(spec.env, spec.env_args, spec.wrappers, choice)
    env, spaces = planning.probed(env, spec.plugins, choice)
    eval_env = env
    planning.require_fit(catalog, choice, spaces, spec.env)
    if spec.eval_env or spec.eval_wrappers is not None:
        wrappers = spec.wrappers if spec.eval_wrappers is None else spec.eval_wrappers
        eval_env = planning.env_config(spec.eval_env or spec.env, spec.env_args, wrappers, choice)
        try:
            eval_env, other = planning.probed(eval_env, spec.plugins, choice)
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
        env=env,
        eval_env=eval_env,
        spaces=spaces,
        plugins=spec.plugins,
        seed=spec.seed,
        steps=spec.budget,
        log_info=spec.log_info,
        env_workers=spec.env_workers,
        **options,
    )
    planning.require_one_copy(plan, spec, choice)
    settled = spec.model_copy(update={"steps": spec.budget})
    return Setup(settled, plan, catalog, choice, preset.notes, preset.steps)
