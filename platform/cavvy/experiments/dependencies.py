"""Checks on a stage that uses what another stage produces, made before that exists."""

import re

from cavvy.contracts import ImitationMethod
from cavvy.contracts.population import Member
from cavvy.errors import InputError
from cavvy.jobs import evaluation
from cavvy.jobs.imitation import imitate
from cavvy.jobs.training import learning
from cavvy.jobs.training.inheritance import inheriting
from cavvy.policies.finding import Policies
from cavvy.references.stored import RUN_REFERENCE
from cavvy.registry.catalog import Catalog
from cavvy.runs.kinds import JOBS
from cavvy.specs.feedback import FitSpec, LoopSpec
from cavvy.specs.jobs import (
    CollectSpec,
    ImitateSpec,
    ImportSpec,
    LearningSpec,
    PBTSpec,
    PlayingSpec,
    Spec,
    TuneSpec,
)
from cavvy.store.models import Run

_POLICIES = ("policy", "start_from", "expert")
_DATASETS = ("demos", "append")


def check_dependency(spec: Spec, key: str, source: Spec) -> None:
    """`key` is the field of `spec` that refers to the stage whose spec is `source`."""
    if key in ("runs", "datasets"):
        return
    if key == "reward_from":
        if not isinstance(source, FitSpec | LoopSpec) and not _method_has(
            source, "reusable_reward"
        ):
            raise InputError(f"{getattr(spec, key)} learns no reward that can be reused.", key)
        return
    if key not in (*_POLICIES, *_DATASETS, "preset", "schedule"):
        raise InputError(f"'{key}' cannot come from another stage.", key)
    reference = getattr(spec, key)
    parts = re.fullmatch(RUN_REFERENCE, reference.removeprefix("stage:"))
    if parts is None:
        message = f"'{reference}' should look like stage:NAME[/MEMBER|/best][@STEP|@best]."
        raise InputError(message, key)
    name = parts[1]
    if key not in _POLICIES and reference != f"stage:{name}":
        raise InputError(f"'{key}' takes a whole stage, as in stage:{name}.", key)
    if parts[3] == "mixture" and not _method_has(source, "review"):
        raise InputError(f"The stage '{name}' makes no mixture.", key)
    if key in _DATASETS:
        if not isinstance(source, CollectSpec):
            raise InputError(f"The stage '{name}' records no dataset.", key)
        if isinstance(spec, LearningSpec) and (recorded := evaluation.check(source)):
            reason = recorded.plan.spaces.mismatch(_set_up(spec).plan.spaces)
            if reason:
                raise InputError(f"The episodes of '{name}' will not fit: {reason}.", key)
    elif not isinstance(source, LearningSpec):
        is_own = any(type(source) is job.spec for job in JOBS.values())
        if key not in _POLICIES or (is_own and not isinstance(source, ImportSpec)):
            raise InputError(f"The stage '{name}' trains no policy.", key)
    elif key in _POLICIES:
        _check_policy(spec, key, source, name, parts[2] or "best")
    elif isinstance(spec, LearningSpec):
        if key == "schedule" and not isinstance(source, PBTSpec):
            raise InputError(f"Only a pbt stage has a schedule, and '{name}' is none.", key)
        if source.agent != spec.agent:
            raise InputError(f"The stage '{name}' trains {source.agent}, not {spec.agent}.", key)


def _check_policy(spec: Spec, key: str, source: LearningSpec, name: str, member: str) -> None:
    if member != "best" and int(member) >= source.members and not isinstance(source, TuneSpec):
        message = f"The members of '{name}' are 0 to {source.members - 1}, not {member}."
        raise InputError(message, key)
    setup = _set_up(source)
    stored = setup.spec.model_dump(mode="json")
    run = Run(name=name, env=source.env, spec=stored, spaces=setup.plan.spaces.to_json())
    plugins = list(dict.fromkeys(source.plugins + spec.plugins))
    policies = Policies.of_run(run, plugins, [Member(0, 0, setup.choice.flat())])
    if isinstance(spec, PlayingSpec):
        evaluation.prepare(spec.model_copy(update={"render": False}), policies)
    elif isinstance(spec, LearningSpec):
        heir = inheriting(spec, stored) if key == "start_from" else spec
        policies.require_fit(_set_up(heir).plan.spaces, key)


def _method_has(source: Spec, name: str) -> bool:
    """Whether the stage's imitation method implements an optional part of its contract."""
    if not isinstance(source, ImitateSpec):
        return False
    kind = Catalog(source.plugins).load("method", source.method)
    return getattr(kind, name) is not getattr(ImitationMethod, name)


def _set_up(spec: LearningSpec) -> learning.Setup:
    if isinstance(spec, ImitateSpec):
        return imitate.Course(spec).setup
    return learning.set_up(spec, learns_reward=isinstance(spec, LoopSpec))
