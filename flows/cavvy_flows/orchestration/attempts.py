"""A stage as a Prefect task, which is tried again after an outage and after nothing else."""

import sys
from collections.abc import Callable
from typing import Any

from prefect import Task, get_run_logger, task
from prefect.cache_policies import NO_CACHE

from cavvy import RunError
from cavvy.experiments.deaths import Deaths
from cavvy.experiments.dispatch import Cluster, Submission
from cavvy.experiments.stage_processes import StageOutcome

_AS_OFTEN_AS_DEATHS_ALLOW = 10**6


class Lost(RunError):
    """The stage's process, worker or node died, or it lost a server."""


class Stopped(RunError):
    """The stage was told to stop, so its task must not show as completed."""


def stage_task(attempt: Callable[[float], StageOutcome]) -> Task[[str, str], StageOutcome]:
    """`attempt` is told how many seconds to wait first."""
    deaths, poll_seconds = Deaths(), Cluster().poll_seconds

    @task(
        name="stage",
        task_run_name="{stage}",
        retries=_AS_OFTEN_AS_DEATHS_ALLOW,
        retry_condition_fn=_was_lost,
        cache_policy=NO_CACHE,
        persist_result=False,
    )
    def run(experiment_id: str, stage: str) -> StageOutcome:
        ending = attempt(deaths.pause * poll_seconds)
        if ending.status == "outage":
            deaths.add(Submission(experiment_id).progress(stage))
            if deaths.are_too_many:
                raise RunError(f"{ending.message}\n{deaths.verdict}")
            cause = ending.message.partition("\n")[0]  # The rest says how to resume by hand.
            warn(f"Stage '{stage}' will be tried again from its checkpoint. {cause}")
            raise Lost(cause)
        if ending.status == "failed":
            raise RunError(ending.message)
        if ending.status == "interrupted":
            raise Stopped(ending.message)
        return ending

    return run


def warn(message: str) -> None:
    """On the terminal, and in the log of the flow run."""
    print(f"Warning: {message}", file=sys.stderr)
    get_run_logger().warning(message)


def _was_lost(task: Any, run: Any, state: Any) -> bool:
    return isinstance(state.data, Lost)
