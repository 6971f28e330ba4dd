"""The check of an imitation method."""

from collections.abc import Mapping
from typing import Any

from cavvy.engine.learners.assembly import choose
from cavvy.jobs.imitation.imitate import Imitate
from cavvy.specs.jobs import ImitateSpec
from cavvy.testing.subject import Subject
from cavvy.testing.training import CONTINUOUS, DISCRETE, STEPS, check_training

_SMALL = {"n_envs": 2, "n_steps": 7, "n_epochs": 2}


def check_method(
    method: Any, settings: Mapping[str, Any] | None = None, *, steps: int = STEPS
) -> None:
    """As `check_agent`, for the part that an imitation method puts in a small ppo.

    The expert acts at random. Choose `settings` with which the part learns within `steps`.
    """
    for env_config in (DISCRETE, CONTINUOUS):
        given = {"method": method, "env": env_config.reference, "env_args": env_config.arguments}
        given |= {"expert": "random", "steps": steps, "settings": _SMALL | dict(settings or {})}
        job = Imitate()
        job.check(ImitateSpec.parse(given))
        plan = job.setup.plan
        choice = choose(plan, job.setup.catalog, job.setup.choice.flat())
        check_training(Subject(choice, "method.", env_config, plan.spaces, plan.imitating), steps)
