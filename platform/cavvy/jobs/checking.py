"""Trying an environment out before spending hours on it."""

import contextlib
import time
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from cavvy.contracts import Decision, Situation
from cavvy.engine.environments import open_environments
from cavvy.engine.episodes import Episodes
from cavvy.engine.evaluator import Evaluator, Match
from cavvy.engine.plan import Plan
from cavvy.engine.recipe import TRAINING, episode_seed, time_limit
from cavvy.engine.team_collector import make_collector
from cavvy.jobs import evaluation
from cavvy.jobs.specs import EvaluateSpec
from cavvy.registry.choices import fitting_agents
from cavvy.registry.objects import display_name
from cavvy.stacked import Members

_COPIES, _STEPS, _EPISODES = 4, 100, 10


@dataclass(frozen=True)
class EnvReport:
    env: str
    observation_space: str
    action_space: str
    masked: bool
    """Whether it names its legal actions."""
    seeded: bool
    """Whether one seed always gives one first observation."""
    replayable: bool
    """Whether a seed and actions repeat an episode, which exact resume needs."""
    time_limit: int | None
    steps_per_second: float
    random_return: float | None
    random_length: float | None
    agents: list[str]
    """The agents that fit it with their default settings."""
    problems: list[str]
    team: list[str]
    """In a multi-agent environment, the names of its agents."""
    critic_space: str | None
    """What a centralised critic sees there."""


def check(spec: EvaluateSpec) -> EnvReport:
    checked = evaluation.prepare(spec)
    plan, catalog = checked.plan, checked.catalog
    with contextlib.closing(plan.env.make(catalog)) as env:
        limit = time_limit(env)
    with contextlib.ExitStack() as stack:
        first, second = (_start(plan, stack) for _ in range(2))
        seeded = _equal(first.observation, second.observation)
        members, actions = Members([spec.seed]), plan.spaces.actions

        def act(situation: Situation) -> Decision:
            batch = situation.first.shape[1:]
            return Decision(actions.random(members, "check", *batch, mask=situation.mask))

        def as_rows(field: torch.Tensor) -> Any:
            """`[env * agent, ...]` as the episodes hold it."""
            array, team = field.numpy(), len(plan.spaces.agents)
            return array.reshape(_COPIES, team, *array.shape[1:]) if team else array

        steps = make_collector(first, torch.device("cpu"), 0).collect(act, _STEPS).steps
        replayable, seconds = seeded, 1e-9
        for time_index in range(steps.action.shape[1]):
            started = time.perf_counter()
            outcome = second.step(as_rows(steps.action[0, time_index]))
            seconds += time.perf_counter() - started
            seen = {
                key: as_rows(leaf[0, time_index]) for key, leaf in steps.next_observation.items()
            }
            replayable &= _equal(seen, outcome.observation)
            second.begin_next((outcome.terminated | outcome.truncated).nonzero()[0].tolist())
    evaluator = Evaluator(plan, catalog, torch.device("cpu"))
    [score] = evaluator.evaluate(Match(_EPISODES, held_out=True), checked.policies.members, [{}])

    problems = list(score.notes)
    if not seeded:
        problems.append(
            "One seed gives different first observations. Call super().reset(seed=seed), and draw "
            "from self.np_random."
        )
    elif not replayable:
        problems.append("The same seed and actions give another episode, so resume is not exact.")
    if score.capped:
        problems.append("Some random episodes never ended. Consider setting max_episode_steps.")
    return EnvReport(
        env=display_name(plan.env.reference),
        observation_space=str(plan.spaces.observations.space),
        action_space=str(actions.space),
        masked=plan.spaces.masked,
        seeded=seeded,
        replayable=replayable,
        time_limit=limit,
        steps_per_second=steps.action.shape[1] * _COPIES / seconds,
        random_return=score.mean,
        random_length=float(np.mean(score.lengths)) if score.lengths else None,
        agents=fitting_agents(catalog, plan.spaces),
        problems=problems,
        team=list(plan.spaces.agents),
        critic_space=None if plan.spaces.critic is None else str(plan.spaces.critic.space),
    )


def _start(plan: Plan, stack: contextlib.ExitStack) -> Episodes:
    def seed_of(slot: int, number: int) -> int:
        return episode_seed(TRAINING, plan.seed, slot, number)

    seeds = [seed_of(slot, 0) for slot in range(_COPIES)]
    environments = open_environments(plan.env, plan.plugins, plan.spaces, seeds)
    stack.callback(environments.close)
    return Episodes(environments, plan.spaces, (1, _COPIES), seed_of)


def _equal(first: dict[str, Any], second: dict[str, Any]) -> bool:
    return all(np.array_equal(first[key], second[key]) for key in first)
