"""Starting from another tool's model, which its connector converts for the run's agent."""

from collections.abc import Mapping
from typing import Any

from cavvy.contracts import Progress, StartSource, StartWeights
from cavvy.engine.agents.learner import TRAINING, Learner
from cavvy.errors import InputError
from cavvy.references.objects import display_name
from cavvy.references.parsing import Reference
from cavvy.registry.catalog import Catalog
from cavvy.registry.choices import Choice, resolve
from cavvy.runs import planning
from cavvy.spaces import Spaces
from cavvy.specs.jobs import LearningSpec
from cavvy.stacked import Members, State
from cavvy.stacked.rows import nest


def find_start(spec: LearningSpec, catalog: Catalog) -> StartSource | None:
    """None unless `start_from` is a connector's, and that converts models."""
    reference = spec.start_from or ""
    if not Reference.parse(reference).path:
        return None
    if (found := catalog.connector(reference, spec.allow_import)) is None:
        return None
    refusals = []
    for agent in _lineage(catalog, spec.agent):
        try:
            source: StartSource | None = found[0].start(found[1], agent)
            return source
        except InputError as error:
            refusals.append(error)
    raise _refusal(spec, refusals[0])


def convert(
    source: StartSource, spec: LearningSpec, catalog: Catalog, data: Spaces | None
) -> StartWeights:
    isolation = {key: own for key, own in spec.agent_settings.items() if key == "isolate_envs"}
    plain = resolve(catalog, spec.agent, isolation | {"frame_stack": 1})
    env = planning.env_config(spec.env, spec.env_args, spec.wrappers, plain)
    spaces = data or planning.probed(env, spec.plugins, plain)[1]
    try:
        if spaces.agents:
            raise InputError("It is for a single agent, and this run has several.")
        return source.weights(spaces)
    except InputError as error:
        raise _refusal(spec, error) from error


def with_source_settings(
    choice: Choice, settings: Mapping[str, Any], spec: LearningSpec, catalog: Catalog
) -> Choice:
    """With some of the source's settings on top. A fault in them is not the user's."""
    try:
        return choice.changed(catalog, settings)
    except InputError as error:
        raise _refusal(spec, error) from error


def require_agreement(
    choice: Choice, start: StartWeights, spec: LearningSpec, catalog: Catalog
) -> None:
    """Refuse the user's settings where they contradict the weights."""
    given, needed = _spelt_out(choice), _spelt_out(choice.changed(catalog, start.settings))
    for key in start.settings:
        if given.get(key) != needed[key]:
            raise InputError(
                f"The weights of {spec.start_from} need {key}={_shown(needed[key])}, not "
                f"{_shown(given.get(key))}. Leave that setting out: it comes with the model.",
                f"settings.{key}",
            )


def member_weights(
    start: StartWeights, choice: Choice, spaces: Spaces, spec: LearningSpec
) -> State:
    """A whole snapshot of one member, with the state for training that came along."""
    learner = Learner([choice], Members([spec.seed]), spaces, Progress(), training=False)
    learner.view.take_moments(start.observations, start.returns)
    weights = learner.weights() | nest("agent.", start.weights)
    state = nest("view.", learner.view.state()) if start.returns else {}
    # Each member has its own discounted returns, one for each of its environments.
    state = {k: own for k, own in state.items() if k not in weights and not k.endswith(".returns")}
    weights |= nest(TRAINING, state | nest("agent.", start.state))
    try:
        learner.load_weights(weights)
    except InputError as error:
        raise _refusal(spec, error) from error
    return {key: own.detach() for key, own in weights.items()}


def changes(before: Choice, after: Choice) -> str:
    """The settings that differ, as a user would write them."""
    old, new = _spelt_out(before), after.flat()
    return ", ".join(f"{key}={_shown(own)}" for key, own in new.items() if old.get(key) != own)


def _lineage(catalog: Catalog, agent: str) -> list[str]:
    """The names of an agent and of the registered agents that it extends, nearest first."""
    names = {}
    for name in catalog.names("agent"):
        try:
            names[catalog.load("agent", name)] = name
        except InputError:
            continue
    bases = catalog.load("agent", agent).__mro__
    return [names[base] for base in bases if base in names] or [display_name(agent)]


def _spelt_out(choice: Choice) -> dict[str, Any]:
    """Every setting, even those of a part that is another's twin."""
    return {
        own.key(prefix, field): value
        for prefix, own in choice.walk()
        for field, value in own.settings.model_dump(mode="json").items()
    }


def _shown(value: Any) -> str:
    if isinstance(value, dict):
        return "{...}"
    text = str(value).replace(" ", "").replace("'", "")
    return {"None": "null", "True": "true", "False": "false"}.get(text, text)


def _refusal(spec: LearningSpec, cause: InputError) -> InputError:
    return InputError(f"Cannot start from {spec.start_from}. {cause}", "start_from")
