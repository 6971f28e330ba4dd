"""A stage as a Prefect task, which is tried again after an outage and after nothing else."""

import sys
import threading
from collections.abc import Callable
from typing import Any

from prefect import Task, get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.runtime import task_run

from cavvy import RunError
from cavvy.jobs import Cluster, Ending

RETRIES = 5
_PAUSES = (0, 0, 1, 4, 16, 64)
"""Polling intervals before each attempt. A server may take minutes to come back."""


class Lost(RunError):
    """The stage's process, worker or node died, or it lost a server."""


class Stopped(RunError):
    """The stage was told to stop, so its task must not show as completed."""


def stage_task(attempt: Callable[[], Ending]) -> Task[[str, str], Ending]:
    @task(
        name="stage",
        task_run_name="{stage}",
        retries=RETRIES,
        retry_condition_fn=_was_lost,
        cache_policy=NO_CACHE,
        persist_result=False,
    )
    def run(experiment_id: str, stage: str) -> Ending:
        ending = attempt()
        if ending.status == "outage":
            if task_run.run_count > RETRIES:
                raise RunError(f"{ending.message}\nGave up after {RETRIES + 1} attempts.")
            cause = ending.message.partition("\n")[0]  # The rest says how to resume by hand.
            warn(f"Stage '{stage}' will be tried again from its checkpoint. {cause}")
            raise Lost(cause)
        if ending.status == "failed":
            raise RunError(ending.message)
        if ending.status == "interrupted":
            raise Stopped(ending.message)
        return ending

    return run


def back_off(stopping: threading.Event) -> bool:
    """Wait before a retry, and say whether to go on."""
    pause = _PAUSES[min(max(task_run.run_count, 1), len(_PAUSES)) - 1]
    return not stopping.wait(pause * Cluster().poll_seconds)


def warn(message: str) -> None:
    """On the terminal, and in the log of the flow run."""
    print(f"Warning: {message}", file=sys.stderr)
    get_run_logger().warning(message)


def _was_lost(task: Any, run: Any, state: Any) -> bool:
    return isinstance(state.data, Lost)
