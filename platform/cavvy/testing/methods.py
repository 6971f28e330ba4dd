"""The check of an imitation method."""

from collections.abc import Mapping
from typing import Any

from cavvy.engine.assembly import choose
from cavvy.jobs.examples import Examples
from cavvy.jobs.imitation import Course
from cavvy.jobs.specs import ImitateSpec
from cavvy.testing.subject import Subject
from cavvy.testing.training import CONTINUOUS, DISCRETE, STEPS, check_training

_SMALL = {"n_envs": 2, "n_steps": 7, "n_epochs": 2}


def check_method(
    method: Any, settings: Mapping[str, Any] | None = None, *, steps: int = STEPS
) -> None:
    """As `check_agent`, for the part that an imitation method puts in a small ppo.

    The expert acts at random. Choose `settings` with which the part learns within `steps`.
    """
    for recipe in (DISCRETE, CONTINUOUS):
        given = {"method": method, "env": recipe.reference, "env_args": recipe.arguments}
        given |= {"expert": "random", "steps": steps, "settings": _SMALL | dict(settings or {})}
        spec = ImitateSpec.parse(given)
        course = Course(spec)
        course.take(Examples.gather(spec, course.setup, course.kind))
        plan = course.setup.plan
        choice = choose(plan, course.setup.catalog, course.setup.choice.flat())
        check_training(Subject(choice, "method.", recipe, plan.spaces, plan.imitating), steps)
