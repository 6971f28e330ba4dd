"""What a new run takes over from another: its starting weights, and the settings they need."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from cavvy.contracts import StartSource
from cavvy.engine.agents.players import SHARES
from cavvy.errors import InputError
from cavvy.jobs.training import conversion
from cavvy.policies.finding import find_policies
from cavvy.policies.policies import Policies, plain_origin
from cavvy.references.objects import display_name
from cavvy.references.parsing import Reference, is_stage
from cavvy.registry.catalog import Catalog
from cavvy.registry.choices import Choice, resolve
from cavvy.registry.policy_settings import is_about_policies
from cavvy.spaces import Spaces
from cavvy.specs.jobs import EngineSpec, LearningSpec
from cavvy.stacked import State
from cavvy.store import runs
from cavvy.store.workspace import Workspace

_INPUTS_AND_OUTPUTS = """normalize_observations norm_obs_keys clip_obs frame_stack frame_padding
    scale_actions action_bounds"""
_AROUND_NETWORKS = """share_trunk actor_head critic_head head_activation head_hidden n_critics
    duelling use_sde use_expln clip_mean normalize_values squash_output state_dependent_std
    n_quantiles top_quantiles_to_drop_per_net batch_norm batch_norm_eps"""
_OF_THE_SAME_ENVIRONMENT = ("max_episode_steps", "isolate_envs")


@dataclass(frozen=True)
class Inheritance:
    """A spec and its settings, completed from what it builds on."""

    spec: LearningSpec
    choice: Choice
    weights: Callable[[Spaces], list[State]] = lambda _: []
    """Those of `start_from`, for the run's spaces."""
    notes: Sequence[str] = ()


def own_choice(spec: LearningSpec, below: Mapping[str, Any] | None, catalog: Catalog) -> Choice:
    """The spec's settings, on top of those `below`."""
    choice = resolve(catalog, spec.agent, below or spec.agent_settings)
    return choice.changed(catalog, spec.agent_settings) if below else choice


def inherit(
    spec: LearningSpec,
    below: Mapping[str, Any] | None,
    catalog: Catalog,
    data: Spaces | None = None,
) -> Inheritance:
    """`below` are the settings of a preset or a schedule. `data` stands in for an environment."""
    if spec.start_from and not is_stage(spec.start_from):
        if source := conversion.find_start(spec, catalog):
            return _from_model(source, spec, below or {}, catalog, data)
        return _from_policies(spec, own_choice(spec, below, catalog), catalog)
    choice, earlier = own_choice(spec, below, catalog), _schedule(spec) or spec.preset or ""
    if Reference.parse(earlier).prefix == "run":
        spec = inheriting(spec, runs.find(Workspace.current(), earlier).spec)
    return Inheritance(spec, choice)


def inheriting(spec: LearningSpec, made: Mapping[str, Any]) -> LearningSpec:
    """With the arguments and wrappers of a run of the same environment.

    What the user has given stays: each argument, and the wrappers as a whole.
    """
    if display_name(made["env"] or "") != display_name(spec.env):
        return spec
    changes: dict[str, Any] = {"env_args": made["env_args"] | spec.env_args}
    changes["eval_env_args"] = made.get("eval_env_args", {}) | spec.eval_env_args
    if not spec.wrappers:
        changes["wrappers"] = made["wrappers"]
        if spec.eval_wrappers is None:
            changes["eval_wrappers"] = made.get("eval_wrappers")
    return spec.model_copy(update=changes)


def _from_policies(spec: LearningSpec, choice: Choice, catalog: Catalog) -> Inheritance:
    reference = spec.start_from or ""
    policies = find_policies(reference, spec, "start_from")
    if not policies.weights:
        raise InputError(f"'{reference}' has no weights to start from.", "start_from")
    if any(SHARES in own for own in policies.weights.values()):
        raise InputError("A mixture is several policies. Start from one of them.", "start_from")
    if policies.run:
        spec = inheriting(spec, policies.run.layout.get("policy") or policies.run.spec)
    elif policies.origin:
        spec = inheriting(spec, asdict(policies.origin))

    def weights(spaces: Spaces) -> list[State]:
        policies.require_fit(spaces, "start_from")
        return list(policies.weights.values())

    shaped = _shaped_like(policies, choice, spec, catalog)
    trained = _for_trained_start(shaped, spec, catalog)
    changed = conversion.changes(shaped, trained)
    notes = [f"The weights are trained already, so: {changed}."] if changed else []
    return Inheritance(spec, trained, weights, notes)


def _shaped_like(
    policies: Policies, choice: Choice, spec: LearningSpec, catalog: Catalog
) -> Choice:
    """With the inputs and networks that the starting weights were trained with.

    What the user has set stays. So does the network, unless theirs is this agent or a subclass.
    """
    source = resolve(Catalog(policies.plugins), policies.agent, policies.members[0].settings)
    if "buffer" not in source.parts and source.name in catalog.names("agent"):
        raise InputError(
            f"{spec.start_from} can be played but not trained. If it is a copy of another tool's "
            "model, start from the original. Otherwise clone it first: "
            f"cavvy imitate bc ENV --expert {spec.start_from}",
            "start_from",
        )
    if source.flat().get("action_bounds") and "action_bounds" not in choice.flat():
        raise InputError(
            f"{spec.start_from} has action_bounds of its own, which {display_name(spec.agent)} "
            f"cannot keep. Go on with {display_name(source.name)}.",
            "start_from",
        )
    theirs = set(_INPUTS_AND_OUTPUTS.split())
    if policies.agent == spec.agent or issubclass(source.plugin, choice.plugin):
        theirs |= {field for field, part in source.parts.items() if part.kind == "network"}
        theirs.update(_AROUND_NETWORKS.split())
    if policies.origin and display_name(policies.origin.env) == display_name(spec.env):
        theirs.update(_OF_THE_SAME_ENVIRONMENT)
    theirs.add("policies")
    theirs &= type(choice.settings).model_fields.keys()
    wanted = theirs - {key.partition(".")[0] for key in spec.agent_settings}
    taken: dict[str, Any] = {
        k: v for k, v in source.flat().items() if k.partition(".")[0] in wanted
    }
    if source.policies and "policies" not in wanted:  # The user's own go on top of theirs.
        taken |= {k: v for k, v in source.flat().items() if is_about_policies(k)}
        taken |= {k: v for k, v in spec.agent_settings.items() if is_about_policies(k)}
    return choice.changed(catalog, taken)


def _from_model(
    source: StartSource,
    spec: LearningSpec,
    below: Mapping[str, Any],
    catalog: Catalog,
    data: Spaces | None,
) -> Inheritance:
    """Settings rise from the model's, through a preset's and the weights' own, to the user's."""
    notes = list(source.notes)
    if source.origin and spec.env:
        made = asdict(plain_origin(source.origin))
        if source.eval_wrappers is not None:
            scoring = EngineSpec.parse({"wrappers": list(source.eval_wrappers)})
            made["eval_wrappers"] = scoring.wrappers
        if display_name(made["env"]) != display_name(spec.env):
            # Wrappers make the model's input in any environment, and arguments are for one.
            made |= {"env": spec.env, "env_args": {}}
        spec = inheriting(spec, made)
        if lost := [own["wrapper"] for own in made["wrappers"] if own not in spec.wrappers]:
            names = ", ".join(map(display_name, lost))
            notes.append(f"The wrappers that you gave replace the model's own: {names}.")
    start, usual = conversion.convert(source, spec, catalog, data), resolve(catalog, spec.agent, {})
    choice = conversion.with_source_settings(usual, source.defaults, spec, catalog)
    choice = choice.changed(catalog, below)
    choice = conversion.with_source_settings(choice, start.settings, spec, catalog)
    choice = _for_trained_start(choice.changed(catalog, spec.agent_settings), spec, catalog)
    conversion.require_agreement(choice, start, spec, catalog)
    changed = conversion.changes(usual, choice)
    notes += [*start.notes, f"Starting from {spec.start_from}{changed and ', with '}{changed}."]

    def weights(spaces: Spaces) -> list[State]:
        return [conversion.member_weights(start, choice, spaces, spec)]

    return Inheritance(spec, choice, weights, notes)


def _for_trained_start(choice: Choice, spec: LearningSpec, catalog: Catalog) -> Choice:
    """Without the exploration that only untrained weights need, unless the user asks for it."""
    if _schedule(spec):
        return choice
    changes = {
        own.key(prefix, field): value
        for prefix, own in choice.walk()
        for field, value in own.settings.for_trained_start().items()
    }
    return choice.changed(catalog, changes).changed(catalog, spec.agent_settings)


def _schedule(spec: LearningSpec) -> str | None:
    return getattr(spec, "schedule", None)
