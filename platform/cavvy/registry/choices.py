"""From an agent's name and flat, dotted settings to checked settings for it and for its parts."""

import itertools
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field as field_of, replace
from typing import Any

from pydantic import ValidationError

from cavvy.contracts.agent import AgentSettings
from cavvy.contracts.buffer import RolloutBuffer
from cavvy.contracts.settings import Added, Part, PerMember, Settings
from cavvy.errors import InputError, suggest
from cavvy.inputs import spelled, with_keys_spelled
from cavvy.references.objects import display_name, name_object
from cavvy.registry import policy_settings
from cavvy.registry.catalog import Catalog
from cavvy.registry.policy_settings import FIXED, IN_COMMON, RANDOM
from cavvy.registry.validation import as_meant, explain
from cavvy.spaces import Spaces


@dataclass(frozen=True)
class Choice:
    """A plugin with its settings, and the parts that those name."""

    kind: str
    name: str
    plugin: Any
    settings: Settings
    parts: dict[str, "Choice"]
    unprefixed: frozenset[str] = frozenset()
    """The fields that go without a prefix. A name that the owner has too stays the owner's."""
    policies: dict[str, tuple[dict[str, Any], "Choice"]] = field_of(default_factory=dict)
    """If there are several: the settings that were given for each, and what it is with them."""

    def of_policy(self, name: str) -> "Choice":
        """An agent that names no policies, such as `random`, plays them all."""
        return self.policies[name][1] if self.policies else self

    def learners(self) -> dict[str, "Choice"]:
        """The policies that learn. The only one has no name."""
        each = self.policies.items()
        return {name: own for name, (given, own) in each if _learns(name, given)} or {"": self}

    def walk(self, prefix: str = "") -> Iterator[tuple[str, "Choice"]]:
        """This choice and all below it, each with the prefix of its keys."""
        yield prefix, self
        for field, choice in self.parts.items():
            yield from choice.walk(f"{prefix}{field}.")

    def key(self, prefix: str, field: str) -> str:
        """A field as users write it."""
        return field if field in self.unprefixed else prefix + field

    def flat(self, prefix: str = "") -> dict[str, Any]:
        """Every setting as plain data, in the form that `resolve` reads."""
        flat = {}
        parts = marked(type(self.settings), Part)
        for field, value in self.settings.model_dump(mode="json").items():
            choice = self.parts.get(field)
            if choice and self.parts.get(parts[field].like or "") == choice:
                continue  # Left out, a twin goes on following the part that it is like.
            flat[self.key(prefix, field)] = value
            if choice:
                flat |= choice.flat(f"{prefix}{field}.")
        for name, (given, _) in self.policies.items():
            flat |= {f"policies.{name}.{key}": value for key, value in given.items()}
        return flat

    def changed(self, catalog: Catalog, settings: Mapping[str, Any]) -> "Choice":
        """This agent with other settings on top. A part that is swapped takes its own along."""
        kept, given = self.flat(), dict(settings)
        for field, part in self.parts.items():
            if isinstance(given.get(field), Mapping):
                nested = _nested(given.pop(field), f"settings.{field}")
                given = {
                    field if k == "name" else f"{field}.{k}": v for k, v in nested.items()
                } | given
            chosen = _spelled(catalog, part.kind, given.get(field, part.name))
            gone = {name for name in part.unprefixed if f"{field}.{name}" in given}
            if chosen != part.name:
                gone |= part.flat(f"{field}.").keys()
                if isinstance(chosen, str) and chosen != "none":
                    successor = catalog.load(part.kind, name_object(chosen), f"settings.{field}")
                    gone -= settings_model(successor).unprefixed
            kept = {key: value for key, value in kept.items() if key not in gone}
        return resolve(catalog, self.name, kept | given)

    def structure(self) -> dict[str, str]:
        """What the members of one cohort must agree on."""
        free = {
            choice.key(prefix, field)
            for prefix, choice in self.walk()
            for field in marked(type(choice.settings), PerMember)
            if isinstance(getattr(choice.settings, field), int | float)
        }
        for name, (_, own) in self.policies.items():
            free |= {f"policies.{name}.{key}" for key, text in own.structure().items() if not text}
        return {key: "" if key in free else json.dumps(v) for key, v in self.flat().items()}

    def require_same_structure(self, other: "Choice", at: str | None = None) -> None:
        ours, theirs = self.structure(), other.structure()
        for key in [*theirs, *ours]:
            if ours.get(key) != theirs.get(key):
                raise InputError(
                    f"'{key}' is structural: it shapes the computation that members share, so it "
                    "cannot change during a run. 'tune' can search it.",
                    at or f"settings.{key}",
                )

    def needs_steps(self) -> list[str]:
        each = [pair for own in self.learners().values() for pair in own.walk()]
        return [own.key(prefix, f) for prefix, own in each for f in own.settings.needs_steps()]

    def own_spaces(self, spaces: Spaces) -> Spaces:
        """An environment's spaces as this agent takes them."""
        convert = getattr(self.plugin, "own_spaces", None)
        return convert(self.settings, spaces) if convert and not spaces.roles else spaces

    def refusal(self, spaces: Spaces) -> str | None:
        """Why this, or one of its parts, cannot work in `spaces`."""
        for name, role in spaces.roles.items():
            own = self.of_policy(name)
            if reason := own.refusal(own.own_spaces(role.spaces)):
                return f"For the policy '{name}', {reason}"
        for _, choice in () if spaces.roles else self.walk():
            refuses = getattr(choice.plugin, "refuses", None)
            if reason := refuses and refuses(choice.settings, spaces):
                return f"{display_name(choice.name)} {reason.rstrip('.')}"
        return None


def marked(model: type[Settings], marker: type) -> dict[str, Any]:
    """The fields of a settings model that carry a marker, with the marker."""
    return {
        name: item
        for name, field in model.model_fields.items()
        for item in field.metadata
        if isinstance(item, marker)
    }


def settings_model(plugin: Any) -> type[Settings]:
    model = getattr(plugin, "Settings", Settings)
    return model if isinstance(model, type) and issubclass(model, Settings) else Settings


def is_written_out(settings: Mapping[str, Any]) -> bool:
    """Whether these are a stored run's settings, and not just those that a user chose."""
    return AgentSettings.model_fields.keys() - marked(AgentSettings, Added).keys() <= set(settings)


def resolve(catalog: Catalog, agent: str, settings: Mapping[str, Any]) -> Choice:
    """Check an agent's settings. An error's key is `agent` or `settings.KEY`."""
    given = dict(settings)
    if is_written_out(given):
        added = marked(settings_model(catalog.load("agent", agent)), Added)
        given = {name: own.before for name, own in added.items()} | given
    names, each = policy_settings.take_policies(given)
    choice = _resolve(catalog, "agent", agent, given, "")
    buffer = choice.parts.get("buffer")
    is_on_policy = buffer and issubclass(buffer.plugin, RolloutBuffer)
    is_on_policy = is_on_policy and not getattr(choice.plugin, "explores_in_rollouts", False)
    if "explorer" in choice.parts and is_on_policy:
        raise _no_explorer(agent)
    if not names:
        return choice
    if not any(_learns(name, own) for name, own in each.items()):
        message = (
            "Every policy is fixed, so none would learn. cavvy tournament plays such policies."
        )
        raise InputError(message, "settings.policies")
    return replace(
        choice,
        settings=choice.settings.model_copy(update={"policies": names}),
        policies={name: (own, _policy(catalog, choice, name, own)) for name, own in each.items()},
    )


def _learns(name: str, given: Mapping[str, Any]) -> bool:
    """Or, in a tournament, is scored as a learner would be."""
    fixed = given.get(FIXED, {})
    return not _is_fixed(name, given) or (isinstance(fixed, Mapping) and bool(fixed.get("scored")))


def _is_fixed(name: str, given: Mapping[str, Any]) -> bool:
    return FIXED in given or policy_settings.is_reference(name)


def _policy(catalog: Catalog, run: Choice, name: str, given: Mapping[str, Any]) -> Choice:
    """The run's settings with a policy's own on top, unless it has another agent.

    A reference plays at random until it has been looked up, and `fixed` says what it is.
    """
    common, own = {key: getattr(run.settings, key) for key in IN_COMMON}, dict(given)
    try:
        if _is_fixed(name, own):
            fixed = own.get(FIXED, {"agent": RANDOM, "settings": {}})
            if not (isinstance(fixed, Mapping) and {"agent", "settings"} <= fixed.keys()):
                raise InputError("To fix it, give its agents a policy such as random or run:NAME.")
            return resolve(catalog, fixed["agent"], fixed["settings"] | common)
        agent = _spelled(catalog, "agent", str(own.pop("agent", run.name)))
        return (
            run.changed(catalog, own)
            if agent == run.name
            else resolve(catalog, agent, common | own)
        )
    except InputError as error:
        key = (error.key or "").removeprefix("settings.")
        raise InputError(
            f"The policy '{name}': {error}", f"settings.policies.{name}.{key}"
        ) from None


def resolve_each(catalog: Catalog, agent: str, each: Sequence[Mapping[str, Any]]) -> list[Choice]:
    """For members. Neighbours with the same settings, such as seeds, share the work."""
    groups = [list(alike) for _, alike in itertools.groupby(each, key=repr)]
    return [own for alike in groups for own in [resolve(catalog, agent, alike[0])] * len(alike)]


def resolve_part(catalog: Catalog, kind: str, name: str, settings: Mapping[str, Any]) -> Choice:
    """Check a plugin that stands beside the agent, whose settings users write as `KIND.KEY`."""
    catalog.load(kind, name)
    return _resolve(catalog, kind, name, dict(settings), f"{kind}.")


def fitting_agents(catalog: Catalog, spaces: Spaces) -> list[str]:
    """The agents that work in `spaces` with their default settings."""
    fitting = []
    for name in catalog.names("agent"):
        try:
            if resolve(catalog, name, {}).refusal(spaces) is None:
                fitting.append(name)
        except InputError:
            continue
    return fitting


def _resolve(
    catalog: Catalog,
    kind: str,
    name: str,
    given: dict[str, Any],
    prefix: str,
    unprefixed: frozenset[str] = frozenset(),
) -> Choice:
    plugin = catalog.load(kind, name, f"settings.{prefix[:-1]}" if prefix else None)
    model = settings_model(plugin)
    parts: dict[str, Choice] = {}
    for field, part in marked(model, Part).items():
        if choice := _resolve_part(catalog, field, part, model, given, parts, prefix):
            parts[field] = choice
    try:
        settings = model.model_validate(as_meant(model, given))
    except ValidationError as error:
        problem = error.errors()[0]
        field = str(problem["loc"][0]) if problem["loc"] else ""
        key = field if field in unprefixed else prefix + field
        if problem["type"] != "extra_forbidden":
            message = f"{display_name(name)}: {explain(problem, key)}"
        elif field.partition(".")[0] == "explorer" and "explorer" not in model.model_fields:
            raise _no_explorer(name) from None
        else:
            known = [prefix + known for known in model.model_fields]
            known += [k for f, choice in parts.items() for k in choice.flat(f"{prefix}{f}.")]
            message = f"{display_name(name)} has no setting '{key}'.{suggest(key, known)}"
        raise InputError(message, f"settings.{key}".rstrip(".")) from None
    return Choice(kind, name, plugin, settings, parts, unprefixed)


def _resolve_part(
    catalog: Catalog,
    field: str,
    part: Part,
    owner: type[Settings],
    given: dict[str, Any],
    earlier: dict[str, Choice],
    prefix: str,
) -> Choice | None:
    """Take the part's keys out of `given`, and leave its name there."""
    key = f"settings.{prefix}{field}"
    default, defaults = owner.model_fields[field].default, dict(part.settings)
    if twin := earlier.get(part.like or ""):
        default, defaults = twin.name, twin.flat()
    chosen = given.get(field, default)
    own: dict[str, Any] = {}
    if isinstance(chosen, Mapping):
        own = _nested(chosen, key)
        chosen = own.pop("name", default)
    chosen = _spelled(catalog, part.kind, chosen)
    if chosen is None and twin:
        chosen = default
    for dotted in [name for name in given if name.startswith(f"{field}.")]:
        own[dotted.removeprefix(f"{field}.")] = given.pop(dotted)
    if chosen is None or chosen == "none":
        if own:
            names = suggest("", catalog.names(part.kind))
            raise InputError(f"'{field}.{next(iter(own))}' needs '{field}' to be set.{names}", key)
        given[field] = None
        return None
    if not (isinstance(chosen, str) or callable(chosen)):
        raise InputError(f"'{field}' should name a {part.kind}, not be {chosen!r}.", key)
    name = given[field] = name_object(chosen)
    plugin = catalog.load(part.kind, name, key)
    if part.needs and not issubclass(plugin, part.needs):
        raise InputError(
            f"'{display_name(name)}' cannot be this agent's {field}, which must be a "
            f"{part.needs.__name__}, such as '{default}'.",
            key,
        )
    unprefixed = settings_model(plugin).unprefixed.difference(owner.model_fields)
    own |= {k: given.pop(k) for k in unprefixed if k in given}
    usual = {k: v for k, v in part.for_any.items() if k in settings_model(plugin).model_fields}
    own = usual | (defaults if name == default else {}) | own
    return _resolve(catalog, part.kind, name, own, f"{prefix}{field}.", unprefixed)


def _nested(settings: Mapping[str, Any], key: str) -> dict[str, Any]:
    """A part's settings that were written as a mapping, and not with dotted keys."""
    try:
        return with_keys_spelled(settings)
    except InputError as error:
        raise InputError(str(error), f"{key}.{error.key}") from None


def _spelled(catalog: Catalog, kind: str, name: Any) -> Any:
    return spelled(name, [*catalog.names(kind), "none"]) if isinstance(name, str) else name


def _no_explorer(agent: str) -> InputError:
    return InputError(
        f"{display_name(agent)} learns only from actions that its own policy chose, so it takes no "
        "explorer. Use an agent with a replay buffer.",
        "settings.explorer",
    )
