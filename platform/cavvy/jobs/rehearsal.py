"""Checks on a stage that uses another stage's policy, made before that policy exists."""

import re

from cavvy.errors import InputError
from cavvy.jobs import evaluation, training
from cavvy.jobs.policies import RUN_REFERENCE, Policies
from cavvy.jobs.specs import EvaluateSpec, Spec, TrainSpec
from cavvy.store.models import Run


def rehearse(spec: Spec, key: str, source: Spec) -> None:
    """`key` is the field of `spec` that refers to the stage whose spec is `source`."""
    if key not in ("policy", "start_from"):
        raise InputError(f"'{key}' cannot come from another stage.", key)
    reference = getattr(spec, key)
    parts = re.fullmatch(RUN_REFERENCE, reference.removeprefix("stage:"))
    if parts is None:
        message = f"'{reference}' should look like stage:NAME[/MEMBER|/best][@STEP|@best]."
        raise InputError(message, key)
    name, member = parts[1], parts[2] or "best"
    if not isinstance(source, TrainSpec):
        raise InputError(f"The stage '{name}' trains no policy.", key)
    if member != "best" and int(member) >= source.seeds:
        raise InputError(f"The members of '{name}' are 0 to {source.seeds - 1}, not {member}.", key)

    checked = training.check(source)
    run = Run(name=name, spec=source.model_dump(mode="json"), spaces=checked.plan.spaces.to_json())
    plugins = list(dict.fromkeys(source.plugins + spec.plugins))
    policies = Policies(source.agent, plugins, checked.members[:1], run=run)
    if isinstance(spec, EvaluateSpec):
        evaluation.prepare(spec.model_copy(update={"render": False}), policies)
    elif isinstance(spec, TrainSpec):
        policies.require_fit(training.check(spec).plan.spaces, key)
