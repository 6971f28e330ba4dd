"""What a new run takes over from another: its starting weights, and the settings they need."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from cavvy.engine.learners.players import SHARES
from cavvy.errors import InputError
from cavvy.policies.finding import find_policies
from cavvy.policies.policies import Policies
from cavvy.references.objects import display_name
from cavvy.references.parsing import Reference, is_stage
from cavvy.registry.catalog import Catalog
from cavvy.registry.choices import Choice, resolve
from cavvy.specs.jobs import LearningSpec
from cavvy.store import runs
from cavvy.store.workspace import Workspace

_INPUTS = ("normalize_observations", "frame_stack", "scale_actions")
_OF_THE_SAME_ENVIRONMENT = ("max_episode_steps", "isolate_envs")


def starting_policies(spec: LearningSpec) -> Policies:
    reference = spec.start_from or ""
    policies = find_policies(reference, spec, "start_from")
    if not policies.weights:
        raise InputError(f"'{reference}' has no weights to start from.", "start_from")
    if any(SHARES in own for own in policies.weights.values()):
        raise InputError("A mixture is several policies. Start from one of them.", "start_from")
    return policies


def with_inherited_environment(spec: LearningSpec) -> LearningSpec:
    """With the arguments and wrappers of a run of the same environment that it builds on."""
    made: dict[str, Any] | None = None
    if spec.start_from and not is_stage(spec.start_from):
        policies = starting_policies(spec)
        if policies.run:
            made = policies.run.layout.get("policy") or policies.run.spec
        elif policies.origin:
            made = asdict(policies.origin)
    elif (
        Reference.parse(source := getattr(spec, "schedule", None) or spec.preset or "").prefix
        == "run"
    ):
        made = runs.find(Workspace.current(), source).spec
    return inheriting(spec, made) if made else spec


def inheriting(spec: LearningSpec, made: Mapping[str, Any]) -> LearningSpec:
    """What the user has given stays: each argument, and the wrappers as a whole."""
    if display_name(made["env"] or "") != display_name(spec.env):
        return spec
    changes: dict[str, Any] = {"env_args": made["env_args"] | spec.env_args}
    if not spec.wrappers:
        changes["wrappers"] = made["wrappers"]
        if spec.eval_wrappers is None:
            changes["eval_wrappers"] = made.get("eval_wrappers")
    return spec.model_copy(update=changes)


def shaped_like(choice: Choice, spec: LearningSpec, catalog: Catalog) -> Choice:
    """With the inputs and networks that the starting weights were trained with.

    What the user has set stays. So does a network of another kind of agent.
    """
    policies = starting_policies(spec)
    source = resolve(Catalog(policies.plugins), policies.agent, policies.members[0].settings)
    if "buffer" not in source.parts and source.name in catalog.names("agent"):
        raise InputError(
            f"{spec.start_from} can be played but not trained. To go on from it, clone it first: "
            f"cavvy imitate bc ENV --expert {spec.start_from}",
            "start_from",
        )
    networks = {field for field, part in source.parts.items() if part.kind == "network"}
    theirs = {*_INPUTS, *(networks if policies.agent == spec.agent else ())}
    if policies.origin and display_name(policies.origin.env) == display_name(spec.env):
        theirs.update(_OF_THE_SAME_ENVIRONMENT)
    theirs &= type(choice.settings).model_fields.keys()
    wanted = theirs - {key.partition(".")[0] for key in spec.agent_settings}
    taken: dict[str, Any] = {
        k: v for k, v in source.flat().items() if k.partition(".")[0] in wanted
    }
    return choice.changed(catalog, taken)
