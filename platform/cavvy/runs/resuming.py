"""Continuing a stored run, or extending a finished one."""

from collections.abc import Sequence
from typing import Any

from cavvy.engine.collection import blames_environment
from cavvy.errors import InputError
from cavvy.experiments.stage import relocated
from cavvy.policies.finding import take_again
from cavvy.references.objects import LIVE
from cavvy.registry.user_code import forget_edited
from cavvy.runs import provenance
from cavvy.specs.jobs import BESIDE, LearningSpec, Spec
from cavvy.store.models import Run

_BUDGETS = dict.fromkeys(("train", "pbt", "imitate", "feedback_loop"), "steps") | {"tune": "trials"}
_RETRYING = ("train", "imitate", "feedback_loop")


def is_done(stored: Run, changes: dict[str, Any]) -> bool:
    """Whether the run is complete and not being extended. Refuses an extension that cannot be."""
    budget = _BUDGETS.get(stored.job)
    for key in changes.keys() & set(_BUDGETS.values()) - {budget}:
        advice = f" Extend it with '{budget}'." if budget else ""
        raise InputError(f"A run of {stored.job} cannot be given more {key}.{advice}", key)
    unchanged = budget not in changes or changes[budget] == stored.spec[budget]
    cut_short = budget == "trials" and stored.outcome.get("trials", 0) < changes.get("trials", 0)
    return stored.status == "completed" and unchanged and not cut_short and not retries(stored)


def retries(stored: Run) -> bool:
    """Whether a resume takes up members that a fault of the environment stopped."""
    return stored.job in _RETRYING and any(blames_environment(m.reason) for m in stored.members)


def changed_spec(
    model: type[Spec], stored: Run, changes: dict[str, Any], plugins: Sequence[Any]
) -> Spec:
    """The run's spec with the user's changes. Resolved settings keep today's defaults out of it."""
    forget_edited()
    provenance.revisit(stored.provenance)
    settled = {}
    if issubclass(model, LearningSpec):
        beside = {k: v for k, v in stored.spec["settings"].items() if k.startswith(BESIDE)}
        settled = {"settings": stored.layout["settings"] | beside, "preset": None}
    spec: Any = model.parse(relocated(stored.spec | settled) | changes)
    given = Spec.parse({"plugins": plugins}).plugins
    if "env" in changes and spec.env.startswith(LIVE):
        given.append(spec.env)
    take_again(stored, given)
    budget = _BUDGETS.get(stored.job)
    reached = stored.outcome.get("trials", 0)
    if budget == "steps":
        reached = max(member.steps for member in stored.members)
    if budget and stored.spec[budget] != getattr(spec, budget) <= reached:
        message = f"'{budget}' is the new total, so it must be above the {reached:,} already taken."
        raise InputError(message, budget)
    return spec  # type: ignore[no-any-return]
