"""What jobs share on the way from a spec to a population and a stored run."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from cavvy.contracts.population import Member, Score
from cavvy.engine.envs.config import EnvConfig
from cavvy.engine.envs.probe import probe
from cavvy.engine.envs.teams.roles import Casting
from cavvy.engine.plan import Plan
from cavvy.engine.processes.placement import Placement
from cavvy.errors import InputError, suggest
from cavvy.references.objects import display_name
from cavvy.registry.catalog import Catalog
from cavvy.registry.choices import Choice, fitting_agents
from cavvy.registry.policy_settings import FIXED
from cavvy.runs import provenance
from cavvy.spaces import Spaces
from cavvy.specs.jobs import LearningSpec, Spec
from cavvy.store.models import Run, RunMember

OF_THE_ENVIRONMENT = ("frame_stack", "frame_padding", "max_episode_steps", "isolate_envs")
"""The settings that shape the environment, and so are the same for all of a run's members."""


def env_config(
    reference: str, arguments: dict[str, Any], wrappers: Any, choice: Choice
) -> EnvConfig:
    settings: Any = choice.settings
    return EnvConfig(
        reference,
        arguments,
        wrappers,
        settings.frame_stack,
        settings.max_episode_steps,
        frame_padding=settings.frame_padding,
        castings=castings(choice),
    )


def castings(choice: Choice) -> list[Casting] | tuple[()]:
    """What each of several policies asks of the environment."""
    names = choice.flat()["policies"] if choice.policies else {}
    return [
        Casting(
            name,
            [pattern for pattern in names if names[pattern] == name],
            own.flat()["frame_stack"],
            own.flat()["frame_padding"],
            name in choice.learners(),
            given.get(FIXED, {}).get("among"),
        )
        for name, (given, own) in choice.policies.items()
    ] or ()


def require_one_policy(choice: Choice, what: str, key: str = "settings.policies") -> None:
    if choice.policies:
        raise InputError(f"{what} needs one policy for all agents, and this has several.", key)


def probed(env: EnvConfig, plugins: Sequence[str], choice: Choice) -> tuple[EnvConfig, Spaces]:
    settings: Any = choice.settings
    env, spaces = probe(env, plugins, settings.isolate_envs)
    return env, choice.own_spaces(spaces)


def under(prefix: str, settings: dict[str, Any]) -> dict[str, Any]:
    """The settings of one part, without their prefix."""
    return {k.removeprefix(prefix): value for k, value in settings.items() if k.startswith(prefix)}


def require_fit(catalog: Catalog, choice: Choice, spaces: Spaces, env: str) -> None:
    if reason := choice.refusal(spaces):
        fitting = ", ".join(name for name in fitting_agents(catalog, spaces) if name != choice.name)
        where = display_name(env) or "the data"
        message = f"{reason}, so it does not fit {where}. Agents that do: {fitting}."
        raise InputError(message, "agent")
    each = [(choice.of_policy(name), role.spaces) for name, role in spaces.roles.items()]
    for own, seen in each or [(choice, spaces)]:
        keys = [leaf.key for leaf in seen.observations.leaves if leaf.is_measurement]
        for key in own.flat()["norm_obs_keys"] or ():
            if key not in keys:
                message = f"The observation has no part '{key}' to standardise.{suggest(key, keys)}"
                raise InputError(message, "settings.norm_obs_keys")


def require_one_copy(plan: Plan, spec: LearningSpec, choice: Choice) -> None:
    """Where only one can exist in a process, or on the machine."""
    n_envs = choice.flat()["n_envs"]
    vectors = {own.traits.vector for own in (plan.env, plan.eval_env)}
    if vectors == {"each process"} and plan.env != plan.eval_env:
        raise InputError(
            f"A process can have only one {display_name(spec.env)}, so it cannot evaluate in "
            "another while it trains. Give those options to cavvy evaluate afterwards.",
            "eval_env",
        )
    if not plan.is_unique or spec.members == n_envs == 1:
        return
    if not plan.has_one_copy:
        if Placement.choose(spec.members, spec.workers, spec.device).workers > 1:
            message = f"Only one {display_name(spec.env)} can be open on this machine."
            raise InputError(f"{message} Give --workers 1.", "workers")
        return
    flags = [spec.one_member] * (spec.members > 1) + ["--set n_envs=1"] * (n_envs > 1)
    advice = f"Give {' '.join(map(str, flags))}." if all(flags) else "Train or tune one member."
    raise InputError(
        f"Only one {display_name(spec.env)} can be open on this machine, and this run needs "
        f"{spec.members * n_envs} at once. {advice}",
        "seeds" if spec.members > 1 else "settings.n_envs",
    )


def sharing_notes(plan: Plan, members: int) -> list[str]:
    if not plan.has_one_instance:
        return []
    name = display_name(plan.env.reference)
    shared = (
        " The members of a cohort share it and its random generator, so each one's result depends "
        "on who trains beside it."
    )
    return [
        f"A process can have only one {name}, so each evaluation ends the training episodes that "
        f"are under way.{shared * (members > 1)}"
    ]


def new_run(
    job: str,
    spec: Spec,
    plan: Plan,
    catalog: Catalog,
    members: Sequence[Member],
    layout: dict[str, Any],
) -> Run:
    found = {"environment": asdict(plan.env.traits)}
    if plan.eval_env.traits is not plan.env.traits:
        found["evaluation_environment"] = asdict(plan.eval_env.traits)
    loaded = [spec.model_dump(), plan.names(), layout]
    loaded.append({"env": [plan.env.reference, plan.eval_env.reference], "plugins": plan.plugins})
    return Run(
        name=spec.name,
        job=job,
        status="running",
        agent=display_name(plan.agent),
        env=display_name(plan.env.reference),
        spec=spec.model_dump(mode="json"),
        spaces=plan.spaces.to_json(),
        layout=layout,
        provenance=provenance.record(catalog, loaded) | found,
        members=[RunMember(**asdict(member)) for member in members],
    )


def stored_score(score: Score) -> dict[str, Any]:
    left_out = [
        "notes",
        "margins",
        *(key for key in ("agent_returns", "lost") if not getattr(score, key)),
    ]
    return {key: value for key, value in asdict(score).items() if key not in left_out}
