"""What a new run takes over from another: its starting weights, and the settings they need."""

from typing import Any

from cavvy.engine.players import SHARES
from cavvy.errors import InputError
from cavvy.jobs.policies import Policies, find_policies
from cavvy.jobs.specs import LearningSpec
from cavvy.registry.catalog import Catalog
from cavvy.registry.choices import Choice, resolve

_INPUTS = ("normalize_observations", "frame_stack")


def starting_policies(spec: LearningSpec) -> Policies:
    reference = spec.start_from or ""
    policies = find_policies(reference, spec, "start_from")
    if not policies.weights:
        raise InputError(f"'{reference}' has no weights to start from.", "start_from")
    if any(SHARES in own for own in policies.weights.values()):
        raise InputError("A mixture is several policies. Start from one of them.", "start_from")
    return policies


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
    wanted = theirs - {key.partition(".")[0] for key in spec.agent_settings}
    taken: dict[str, Any] = {
        k: v for k, v in source.flat().items() if k.partition(".")[0] in wanted
    }
    return choice.changed(catalog, taken)
