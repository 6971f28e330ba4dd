"""Checks on a stage that uses what another stage makes, before that exists."""

from cavvy.contracts import Job
from cavvy.contracts.population import Member
from cavvy.errors import InputError
from cavvy.experiments.stage import Stage
from cavvy.jobs.training.inheritance import inheriting
from cavvy.jobs.training.job import TrainingJob
from cavvy.policies import playing
from cavvy.policies.policies import Policies
from cavvy.references.objects import strings_in
from cavvy.references.parsing import Reference, is_stage
from cavvy.registry.policy_settings import is_about_policies
from cavvy.runs.setup import Setup
from cavvy.specs.jobs import LearningSpec, PlayingSpec, Spec
from cavvy.store.models import Run

_NEEDS = {
    **dict.fromkeys(("policy", "start_from", "expert", "opponent"), "policy"),
    **dict.fromkeys(("data", "demos", "append"), "dataset"),
    "preset": "settings",
    "schedule": "schedule",
    "reward_from": "reward",
    "runs": "scores",
    "parent": "checkpoints",
}
"""What each option takes from a stage."""
_LACKS = {
    "policy": "trains no policy",
    "settings": "trains no policy",
    "dataset": "records no dataset",
    "schedule": "is no search by pbt. Only a pbt stage has a schedule",
    "reward": "learns no reward that can be reused",
    "scores": "has no members to compare",
    "checkpoints": "cannot be forked",
    "mixture": "makes no mixture",
}


def check_dependency(job: Job, spec: Spec, key: str, stage: Stage) -> None:
    """`key` is the option of `spec` that refers to `stage`."""
    if key == "datasets":
        return
    if key in ("policies", "settings"):
        _check_players(spec, key, stage)
        return
    if key not in _NEEDS:
        raise InputError(f"'{key}' cannot come from another stage.", key)
    source, source_spec, need = stage.kind.load(), stage.kind.parse(stage.spec), _NEEDS[key]
    reference = Reference.parse(f"stage:{stage.name}" if key == "runs" else getattr(spec, key))
    try:
        reference.require_policy()
    except InputError as error:
        raise InputError(str(error), key) from None
    if reference.selector and need not in ("policy", "reward", "checkpoints"):
        raise InputError(f"'{key}' takes a whole stage, as in stage:{stage.name}.", key)
    for product in ["mixture"] * (reference.when == "mixture") + [need]:
        if product not in source.makes(source_spec):
            raise InputError(f"The stage '{stage.name}' {_LACKS[product]}.", key)
    if key == "opponent":
        return
    if isinstance(source, TrainingJob) and need == "policy":
        _check_policy(job, spec, key, source.set_up(source_spec), reference)
    elif not isinstance(job, TrainingJob):
        return
    elif isinstance(source_spec, PlayingSpec) and (recorded := playing.check(source_spec)):
        if reason := recorded.plan.spaces.mismatch(job.set_up(spec).plan.spaces):
            raise InputError(f"The episodes of '{stage.name}' will not fit: {reason}.", key)
    elif isinstance(source_spec, LearningSpec) and need in ("settings", "schedule"):
        theirs, own = source_spec.agent, job.setup.spec.agent
        if theirs != own:
            raise InputError(f"The stage '{stage.name}' trains {theirs}, not {own}.", key)


def _check_players(spec: Spec, key: str, stage: Stage) -> None:
    """Those of a tournament, or the fixed ones among several policies."""
    given = getattr(spec, key)
    others = [v for k, v in given.items() if not is_about_policies(k)] if key == "settings" else []
    if any(map(is_stage, strings_in(others))):
        raise InputError("Of the settings, only a policy can come from another stage.", key)
    if "policy" not in stage.kind.load().makes(stage.kind.parse(stage.spec)):
        raise InputError(f"The stage '{stage.name}' {_LACKS['policy']}.", key)


def _check_policy(job: Job, spec: Spec, key: str, setup: Setup, reference: Reference) -> None:
    source, name, member = setup.spec, reference.name, reference.member
    if isinstance(member, int) and member >= source.members and source.extended_by == "steps":
        message = f"The members of '{name}' are 0 to {source.members - 1}, not {member}."
        raise InputError(message, key)
    stored = source.model_dump(mode="json")
    run = Run(name=name, env=source.env, spec=stored, spaces=setup.plan.spaces.to_json())
    plugins = list(dict.fromkeys(source.plugins + spec.plugins))
    policies = Policies.of_run(run, plugins, [Member(0, 0, setup.choice.flat())])
    if isinstance(spec, PlayingSpec) and (spec.env or source.env):
        playing.prepare(spec.model_copy(update={"render": False}), policies)
    elif isinstance(job, TrainingJob) and isinstance(spec, LearningSpec):
        heir = spec
        if key == "start_from":
            frames = {"frame_stack": setup.choice.flat()["frame_stack"]}
            heir = inheriting(spec, stored).model_copy(update={"settings": frames | spec.settings})
        policies.require_fit(job.set_up(heir).plan.spaces, key)
