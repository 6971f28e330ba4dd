"""Finished policies that take seats in a game: opponents, and the fixed ones among several."""

import re
from dataclasses import replace
from typing import Any, NamedTuple

from cavvy.engine.agents.lineup import prefix_of
from cavvy.engine.agents.players import SHARES
from cavvy.engine.envs.config import EnvConfig
from cavvy.engine.envs.statistics import statistics_in
from cavvy.engine.envs.teams.roles import matching
from cavvy.engine.plan import Opponent
from cavvy.errors import InputError
from cavvy.inputs import folded
from cavvy.policies.finding import find_policies
from cavvy.policies.policies import Policies
from cavvy.references.objects import display_name
from cavvy.references.parsing import is_stage
from cavvy.registry.catalog import Catalog
from cavvy.registry.choices import Choice, resolve
from cavvy.registry.policy_settings import FIXED, RANDOM, is_reference
from cavvy.spaces import Spaces
from cavvy.specs.base import SELF, Spec
from cavvy.stacked import State
from cavvy.stacked.rows import nest, section

_KEY = "settings.policies"


def opponent_named(given: str | None, env: EnvConfig, spaces: Spaces) -> str | None:
    """The reference of whom to score against. None stands for the policy itself."""
    if given and len(spaces.seats) < 2:
        message = f"{display_name(env.reference) or 'The data'} has one agent, and so no opponent."
        raise InputError(message, "opponent")
    is_empty = env.traits.cancels and spaces.learning_seats == list(spaces.seats)
    return None if given == SELF else given or (RANDOM if is_empty else None)


def as_opponent(policies: Policies, env: EnvConfig, spaces: Spaces, key: str) -> Opponent:
    """Its first member, checked against an environment."""
    member, catalog = policies.members[0], Catalog(policies.plugins)
    choice, weights = resolve(catalog, policies.agent, member.settings), policies.weights
    if policies.agent == RANDOM and not choice.policies:
        return Opponent(RANDOM, choice.flat())
    require_no_statistics(env, weights.get(member.index), policies.name, key)
    own, frames = spaces, (choice.flat()["frame_stack"], choice.flat()["frame_padding"])
    if spaces.roles and not choice.policies and any(c.frame_stack > 1 for c in env.castings):
        raise InputError(f"'{policies.name}' takes single frames, and these are stacked.", key)
    if not spaces.roles and frames[0] < env.frame_stack:
        own = replace(env, frame_stack=frames[0]).spaces(catalog)
    if frames[0] > 1 and not spaces.roles and frames[1] != env.frame_padding:
        raise InputError(f"'{policies.name}' has another frame_padding than this policy.", key)
    policies.require_fit(own, key)
    if reason := choice.refusal(own):
        raise InputError(f"{reason}, so '{policies.name}' cannot play here.", key)
    found = policies.agent, choice.flat(), weights.get(member.index, {})
    return Opponent(*found, None if own is spaces else own)


def require_no_statistics(env: EnvConfig, weights: State | None, name: str, key: str) -> None:
    if env.traits.statistics or statistics_in(weights):
        raise InputError(
            f"A wrapper's running statistics belong to one policy, so '{name}' cannot share its "
            "environment with another. Use the setting normalize_observations in its place.",
            key,
        )


class WithFixed(NamedTuple):
    choice: Choice
    weights: State
    """Of the fixed policies, for each member to start with."""
    plugins: list[str]
    spaces: dict[str, Spaces]
    """What each was made for, where that is known."""

    def require_fit(self, spaces: Spaces, env: EnvConfig) -> None:
        for name, theirs in self.spaces.items():
            here = spaces.roles[name].spaces
            if not theirs.seats:
                here = Spaces(here.observations.space, here.actions.space)
            if reason := theirs.mismatch(here):
                raise InputError(f"The fixed policy '{name}' does not fit: {reason}.", _KEY)
            require_no_statistics(env, None, name, _KEY)


def with_fixed(choice: Choice, spec: Spec) -> WithFixed:
    """Look each reference among the policies up, and write what it is into the settings."""
    names: dict[str, str] = dict(choice.flat()["policies"] or {})
    changes: dict[str, Any] = {}
    found = WithFixed(choice, {}, list(spec.plugins), {})
    for pattern, reference in names.items():
        if not is_reference(reference) or reference == RANDOM or is_stage(reference):
            continue
        policies = find_policies(reference, spec, _KEY, only_best=True)
        own, weights, spaces, part = _fixed(policies, pattern)
        name = re.sub(r"\W+", "_", folded(f"{display_name(reference)} {part}")).strip("_")
        while name in choice.policies:
            name += "_"
        among = None if spaces is None else list(spaces.seats)
        about = {"agent": own.name, "settings": own.flat(), "among": among}
        names[pattern], changes[f"policies.{name}.{FIXED}"] = (
            name,
            about | {"trained": bool(weights)},
        )
        found.weights.update(nest(prefix_of(name), weights))
        found.plugins.extend(own for own in policies.plugins if own not in found.plugins)
        found.spaces.update({name: spaces} if spaces else {})
    if not changes:
        return found
    changed = choice.changed(Catalog(found.plugins), changes | {"policies": names})
    return found._replace(choice=changed)


def require_weights(choice: Choice, weights: State) -> None:
    """Settings from another run name its fixed policies, but do not bring them along."""
    for pattern, name in (choice.flat()["policies"] or {}).items():
        is_trained = choice.policies[name][0].get(FIXED, {}).get("trained")
        if is_trained and not section(prefix_of(name), weights):
            raise InputError(
                f"These settings have the fixed policy '{name}', but not its weights. Name it "
                f"again, as in policies.{pattern}=run:NAME.",
                _KEY,
            )


def _fixed(policies: Policies, pattern: str) -> tuple[Choice, State, Spaces | None, str]:
    """Of several policies, it is the one that played the agents that match."""
    member, spaces = policies.members[0], policies.spaces
    choice = resolve(Catalog(policies.plugins), policies.agent, member.settings)
    weights = policies.weights.get(member.index, {})
    if SHARES in weights:
        raise InputError("A mixture can be an opponent, but no fixed policy. Name one.", _KEY)
    require_no_statistics(EnvConfig(""), weights, policies.name, _KEY)
    if not (spaces and spaces.roles):
        return choice, weights, spaces, ""
    agents = set(matching(pattern, spaces.seats, _KEY))
    name, *others = [name for name, role in spaces.roles.items() if agents & {*role.agents}]
    if others:
        raise InputError(
            f"In '{policies.name}', the agents that match '{pattern}' had the policies '{name}' "
            f"and '{others[0]}'. Give a pattern for each.",
            _KEY,
        )
    return (
        choice.of_policy(name),
        section(prefix_of(name), weights),
        spaces.roles[name].spaces,
        name,
    )
