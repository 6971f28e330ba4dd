"""Checks on a stage that uses what another stage produces, made before that exists."""

import re

from cavvy.contracts.population import Member
from cavvy.errors import InputError
from cavvy.jobs import evaluation, learning
from cavvy.jobs.policies import RUN_REFERENCE, Policies
from cavvy.jobs.specs import EvaluateSpec, LearningSpec, PBTSpec, Spec, TuneSpec
from cavvy.store.models import Run


def rehearse(spec: Spec, key: str, source: Spec) -> None:
    """`key` is the field of `spec` that refers to the stage whose spec is `source`."""
    if key not in ("policy", "start_from", "preset", "schedule"):
        raise InputError(f"'{key}' cannot come from another stage.", key)
    reference = getattr(spec, key)
    parts = re.fullmatch(RUN_REFERENCE, reference.removeprefix("stage:"))
    if parts is None:
        message = f"'{reference}' should look like stage:NAME[/MEMBER|/best][@STEP|@best]."
        raise InputError(message, key)
    name, member = parts[1], parts[2] or "best"
    if not isinstance(source, LearningSpec):
        raise InputError(f"The stage '{name}' trains no policy.", key)
    if isinstance(spec, LearningSpec) and key != "start_from":
        _rehearse_settings(spec, key, source, name)
        return
    if member != "best" and int(member) >= source.members and not isinstance(source, TuneSpec):
        message = f"The members of '{name}' are 0 to {source.members - 1}, not {member}."
        raise InputError(message, key)

    setup = learning.set_up(source)
    run = Run(name=name, spec=source.model_dump(mode="json"), spaces=setup.plan.spaces.to_json())
    plugins = list(dict.fromkeys(source.plugins + spec.plugins))
    policies = Policies(source.agent, plugins, [Member(0, 0, setup.choice.flat())], run=run)
    if isinstance(spec, EvaluateSpec):
        evaluation.prepare(spec.model_copy(update={"render": False}), policies)
    elif isinstance(spec, LearningSpec):
        policies.require_fit(learning.set_up(spec).plan.spaces, key)


def _rehearse_settings(spec: LearningSpec, key: str, source: LearningSpec, name: str) -> None:
    if getattr(spec, key) != f"stage:{name}":
        raise InputError(f"'{key}' takes a whole stage, as in stage:{name}.", key)
    if key == "schedule" and not isinstance(source, PBTSpec):
        raise InputError(f"Only a pbt stage has a schedule, and '{name}' is none.", key)
    if source.agent != spec.agent:
        raise InputError(f"The stage '{name}' trains {source.agent}, not {spec.agent}.", key)
