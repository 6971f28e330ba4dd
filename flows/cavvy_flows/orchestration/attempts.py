"""A stage as a Prefect task, which is tried again after an outage and after nothing else."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from prefect import Task, get_run_logger, task
from prefect.cache_policies import NO_CACHE

from cavvy import RunError
from cavvy.experiments.dispatch import Cluster, Submission
from cavvy.experiments.stage_processes import StageOutcome

RETRIES = 5
_PAUSES = (0, 0, 1, 4, 16, 64)
"""Polling intervals to wait after so many deaths. A server may take minutes to come back."""
_AS_OFTEN_AS_DEATHS_ALLOW = 10**6


class Lost(RunError):
    """The stage's process, worker or node died, or it lost a server."""


class Stopped(RunError):
    """The stage was told to stop, so its task must not show as completed."""


@dataclass
class Deaths:
    """How many attempts have died since the work last got further than ever before."""

    count: int = 0
    progress: int = 0

    def add(self, progress: int) -> None:
        """`progress` is as `Submission.progress` gives it now."""
        if progress > self.progress:
            self.count, self.progress = 0, progress
        self.count += 1

    @property
    def are_too_many(self) -> bool:
        return self.count > RETRIES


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
        ending = attempt(_PAUSES[deaths.count] * poll_seconds)
        if ending.status == "outage":
            deaths.add(Submission(experiment_id).progress(stage))
            if deaths.are_too_many:
                outcome = f"Gave up after {deaths.count} attempts with no progress between."
                raise RunError(f"{ending.message}\n{outcome}")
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
