"""What jobs share on the way from a spec to a population and a stored run."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

from cavvy.contracts.population import Member, Score
from cavvy.engine.placement import Placement
from cavvy.engine.plan import Plan
from cavvy.engine.recipe import Recipe
from cavvy.engine.workers import Host
from cavvy.errors import InputError
from cavvy.jobs import provenance
from cavvy.jobs.specs import Spec
from cavvy.registry.catalog import Catalog
from cavvy.registry.choices import Choice, fitting_agents
from cavvy.registry.objects import display_name
from cavvy.spaces import Spaces
from cavvy.store.models import Run, RunMember

Workers = tuple[Placement, list[Host]]
StartWorkers = Callable[[int], Workers]
"""Gives the workers for a number of members. The caller of the job closes them."""


def recipe(reference: str, arguments: dict[str, Any], wrappers: Any, choice: Choice) -> Recipe:
    settings: Any = choice.settings
    return Recipe(reference, arguments, wrappers, settings.frame_stack, settings.max_episode_steps)


def under(prefix: str, settings: dict[str, Any]) -> dict[str, Any]:
    """The settings of one part, without their prefix."""
    return {k.removeprefix(prefix): value for k, value in settings.items() if k.startswith(prefix)}


def require_fit(catalog: Catalog, choice: Choice, spaces: Spaces, env: str) -> None:
    if reason := choice.refusal(spaces):
        fitting = ", ".join(name for name in fitting_agents(catalog, spaces) if name != choice.name)
        raise InputError(
            f"{reason}, so it does not fit {display_name(env)}. Agents that do: {fitting}.", "agent"
        )


def new_run(
    job: str,
    spec: Spec,
    plan: Plan,
    catalog: Catalog,
    members: Sequence[Member],
    layout: dict[str, Any],
) -> Run:
    return Run(
        name=spec.name,
        job=job,
        status="running",
        agent=display_name(plan.agent),
        env=display_name(plan.env.reference),
        spec=spec.model_dump(mode="json"),
        spaces=plan.spaces.to_json(),
        layout=layout,
        provenance=provenance.record(catalog, [spec.model_dump(), plan.names(), layout]),
        members=[RunMember(**asdict(member)) for member in members],
    )


def stored_score(score: Score) -> dict[str, Any]:
    left_out = ["notes"] if score.agent_returns else ["notes", "agent_returns"]
    return {key: value for key, value in asdict(score).items() if key not in left_out}
