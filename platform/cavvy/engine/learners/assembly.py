"""From a plan and its members' settings to the learner that a cohort trains."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from cavvy.contracts import Progress
from cavvy.engine.agents.expert import Expert
from cavvy.engine.agents.learner import Learner
from cavvy.engine.agents.lineup import Lineup
from cavvy.engine.agents.players import make_player
from cavvy.engine.plan import Plan
from cavvy.registry.catalog import Catalog
from cavvy.registry.choices import Choice, resolve, resolve_part
from cavvy.stacked import Members


def choose(plan: Plan, catalog: Catalog, settings: dict[str, Any]) -> Choice:
    """The agent with its parts. An imitation method is one more, which no setting names."""
    choice = resolve(catalog, plan.agent, settings)
    if plan.imitating is None:
        return choice
    method = resolve_part(catalog, "method", plan.imitating.method, plan.imitating.settings)
    return replace(choice, parts=choice.parts | {"method": method})


def assemble(
    plan: Plan,
    catalog: Catalog,
    settings: Sequence[dict[str, Any]],
    members: Members,
    progress: Progress,
) -> Learner | Lineup:
    choices, imitating = [choose(plan, catalog, own) for own in settings], plan.imitating
    if plan.spaces.roles:
        shared: Any = {"neighbours": plan.neighbours, "traits": plan.env.traits}
        return Lineup(choices, members, plan.spaces, progress, **shared)
    expert = None
    if imitating and imitating.expert:
        player = make_player(
            [resolve(catalog, *imitating.expert)] * len(members),
            [imitating.expert_weights] * len(members),
            Members(members.seeds, members.device),
            plan.spaces,
            Progress(),
            choices[0].flat()["n_envs"],
        )
        expert = Expert(player)
    return Learner(
        choices,
        members,
        plan.spaces,
        progress,
        shared_buffer=plan.shared_buffer,
        neighbours=plan.neighbours,
        traits=plan.env.traits,
        demonstrations=imitating.demonstrations if imitating else None,
        expert=expert,
        data=plan.data,
    )
