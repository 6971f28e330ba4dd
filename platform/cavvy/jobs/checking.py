"""Trying an environment out before spending hours on it."""

import contextlib
import statistics
from dataclasses import dataclass, replace
from typing import Any

import torch

from cavvy.engine.envs.batches import Spares
from cavvy.engine.evaluator import EvalConfig, Evaluator
from cavvy.policies import playing
from cavvy.references.objects import display_name
from cavvy.registry.choices import fitting_agents
from cavvy.specs.jobs import EvaluateSpec
from cavvy.specs.spelling import respelled

_EPISODES = 10


@dataclass(frozen=True)
class EnvReport:
    env: str
    observation_space: str
    action_space: str
    masked: bool
    """Whether it names its legal actions."""
    seeded: bool
    """Whether one seed gives two new copies the same first observation."""
    replayable: bool
    """Whether a resume can bring an episode back exactly."""
    copies: str
    """How many can be open at once: `many`, `one per process` or `one per machine`."""
    carries_state: bool
    """Whether an episode depends on those before it, so that evaluation plays them in order."""
    carried: list[str]
    """The attributes that outlast a reset."""
    running_statistics: list[str]
    """The wrappers whose statistics are saved with a policy."""
    global_generators: list[str]
    """Those of `random`, `np.random` and `torch` that it draws from."""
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
    """What a critic sees, if that is not the observation."""
    vector: str | None
    """If it is a vector environment, who gets an instance: `each member`, `cohort` or `process`."""


def check_env(env: Any, **options: Any) -> EnvReport:
    """It takes `env_args`, `wrappers`, `settings`, `plugins` and `seed`."""
    spec = respelled(EvaluateSpec.parse({"policy": "random", "env": env, **options}))
    checked = playing.prepare(spec)
    plan, catalog, traits = checked.plan, checked.catalog, checked.plan.env.traits
    if plan.has_one_instance:  # The probe has opened it in this process.
        plan = replace(plan, eval_env=plan.eval_env.singly())
    with contextlib.closing(Spares()) as spares:
        evaluator = Evaluator(plan, catalog, torch.device("cpu"), spares)
        eval_config = EvalConfig(_EPISODES, held_out=True)
        [score] = evaluator.evaluate(eval_config, checked.policies.members, [{}])

    problems = list(score.notes)
    if not traits.seeded:
        problems.append(
            "One seed gives different first observations. Call super().reset(seed=seed), and draw "
            "from self.np_random."
        )
    elif not traits.repeatable:
        problems.append("The same seed and actions give another episode, so resume is not exact.")
    if traits.vector and not traits.saves_episodes:
        problems.append("Its episodes cannot be saved, so a resume starts new ones.")
    elif traits.unsaved:
        problems.append(
            f"A resume cannot restore {', '.join(traits.unsaved)}. Give the environment "
            "state_dict() and load_state_dict(state)."
        )
    if score.capped:
        problems.append("Some random episodes never ended. Consider setting max_episode_steps.")
    return EnvReport(
        env=display_name(plan.env.reference),
        observation_space=str(plan.spaces.observations.space),
        action_space=str(plan.spaces.actions.space),
        masked=plan.spaces.masked,
        seeded=traits.seeded,
        replayable=traits.saves_episodes
        if traits.vector
        else traits.repeatable and not traits.unsaved,
        copies=traits.copies,
        carries_state=traits.carries_state,
        carried=[path for path in traits.carried if path not in traits.statistics],
        running_statistics=list(dict.fromkeys(p.partition(".")[0] for p in traits.statistics)),
        global_generators=traits.generators,
        time_limit=traits.time_limit,
        steps_per_second=1 / max(traits.step_seconds, 1e-9),
        random_return=score.mean,
        random_length=statistics.fmean(score.lengths) if score.lengths else None,
        agents=fitting_agents(catalog, plan.spaces),
        problems=problems,
        team=list(plan.spaces.seats),
        critic_space=None if plan.spaces.critic is None else str(plan.spaces.critic.space),
        vector=traits.vector,
    )
