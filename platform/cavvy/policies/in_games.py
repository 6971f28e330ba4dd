"""Finished policies that take seats in a game: opponents, and the fixed ones among several."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from cavvy.engine.agents.lineup import prefix_of
from cavvy.engine.agents.players import SHARES
from cavvy.engine.envs.config import EnvConfig
from cavvy.engine.envs.statistics import KEY as STATISTICS, statistics_in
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
    if policies.spaces and (reason := policies.spaces.mismatch(own)):
        message = f"'{policies.name}' does not fit as an opponent: {reason}."
        raise InputError(f"{message} In cavvy tournament, each has its own view.", key)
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


class Part(NamedTuple):
    """A finished policy, or one of its several, for some agents."""

    name: str
    agents: Sequence[str]
    choice: Choice
    weights: State
    spaces: Spaces | None
    """What it was made for, where that is known."""

    @property
    def about(self) -> dict[str, Any]:
        """As the setting `policies.NAME.fixed` holds it."""
        among = None if self.spaces is None else list(self.spaces.seats)
        found = {"agent": self.choice.name, "settings": self.choice.flat(), "among": among}
        return found | {"trained": bool(self.weights)}

    def require_fit(self, name: str, here: Spaces, env: EnvConfig) -> None:
        if self.spaces is not None and not self.spaces.seats:
            here = Spaces(here.observations.space, here.actions.space)
        reason = self.spaces and self.spaces.mismatch(here)
        if reason := reason or self.choice.refusal(self.choice.own_spaces(here)):
            raise InputError(f"The policy '{name}' does not fit: {reason}.", _KEY)
        if self.choice.name != RANDOM:
            require_no_statistics(env, self.weights, name, _KEY)


def parts_of(policies: Policies, agents: Sequence[str]) -> list[Part]:
    """Of its first member: each policy that played some of these agents."""
    member, spaces = policies.members[0], policies.spaces
    choice = resolve(Catalog(policies.plugins), policies.agent, member.settings)
    weights = policies.weights.get(member.index, {})
    if not (spaces and spaces.roles):
        return [Part("", agents, choice, weights, spaces)]
    for agent in set(agents) - set(spaces.seats):
        raise InputError(f"'{policies.name}' has no policy for {agent}.", _KEY)
    return [
        Part(name, own, choice.of_policy(name), _weights_of(name, weights), role.spaces)
        for name, role in spaces.roles.items()
        if (own := [agent for agent in agents if agent in role.agents])
    ]


def _weights_of(name: str, weights: State) -> State:
    """One policy's. Of a mixture, it is the mixture of that policy's snapshots."""
    own = {k.replace(prefix_of(name), "", 1): v for k, v in weights.items() if prefix_of(name) in k}
    return own | {key: weights[key] for key in weights.keys() & {SHARES, STATISTICS}}


class WithFixed(NamedTuple):
    choice: Choice
    plugins: list[str]
    parts: dict[str, Part]

    @property
    def weights(self) -> State:
        """For each member to start with."""
        each = [nest(prefix_of(name), part.weights) for name, part in self.parts.items()]
        return {key: value for own in each for key, value in own.items()}

    def require_fit(self, spaces: Spaces, env: EnvConfig) -> None:
        for name, part in self.parts.items():
            part.require_fit(name, spaces.roles[name].spaces, env)


def with_fixed(choice: Choice, spec: Spec) -> WithFixed:
    """Look each reference among the policies up, and write what it is into the settings."""
    names: dict[str, str] = dict(choice.flat()["policies"] or {})
    plugins, parts = list(spec.plugins), dict[str, Part]()
    for pattern, reference in names.items():
        if not is_reference(reference) or reference == RANDOM or is_stage(reference):
            continue
        policies = find_policies(reference, spec, _KEY, only_best=True)
        part = _only_part(policies, pattern)
        name = re.sub(r"\W+", "_", folded(f"{display_name(reference)} {part.name}")).strip("_")
        while name in choice.policies:
            name += "_"
        names[pattern], parts[name] = name, part
        plugins += [own for own in policies.plugins if own not in plugins]
    if parts:
        changes = {f"policies.{name}.{FIXED}": part.about for name, part in parts.items()}
        choice = choice.changed(Catalog(plugins), changes | {"policies": names})
    return WithFixed(choice, plugins, parts)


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


def _only_part(policies: Policies, pattern: str) -> Part:
    """Of several policies, it is the one that played the agents that match."""
    spaces = policies.spaces
    agents = matching(pattern, spaces.seats, _KEY) if spaces and spaces.roles else []
    part, *others = parts_of(policies, agents)
    if SHARES in part.weights:
        raise InputError("A mixture can be an opponent, but no fixed policy. Name one.", _KEY)
    if others:
        raise InputError(
            f"In '{policies.name}', the agents that match '{pattern}' had the policies "
            f"'{part.name}' and '{others[0].name}'. Give a pattern for each.",
            _KEY,
        )
    return part
