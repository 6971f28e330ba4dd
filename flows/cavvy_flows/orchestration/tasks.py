"""Each job as a Prefect task, for flows of your own. They take what the Python functions take."""

import re
from pathlib import Path
from typing import Any

from prefect import Task, task
from prefect.cache_policies import NO_CACHE
from prefect.runtime import flow_run, task_run

from cavvy.experiments.planning import Experiment
from cavvy.experiments.saved import run_stage, save_experiment
from cavvy.experiments.stage import Stage
from cavvy.results import Result
from cavvy.runs.shielding import shielded
from cavvy.specs.catalog import find_job


def _learning_task(job: str) -> Task[..., Result]:
    def run(agent: Any, env: Any = "", *, quiet: bool = False, **options: Any) -> Result:
        return _run_once(job, {"agent": agent, "env": env, **options}, quiet)

    run.__name__ = run.__qualname__ = f"{job}_task"
    run.__doc__ = f"`cavvy.{job}`. A retry of the task or of its flow resumes the run."
    return task(name=job, cache_policy=NO_CACHE, persist_result=False)(run)


train_task, pbt_task, tune_task = map(_learning_task, ("train", "pbt", "tune"))
offline_task, league_task = map(_learning_task, ("offline", "league"))


def _playing_task(job: str) -> Task[..., Result]:
    def run(policy: Any, *, quiet: bool = False, **options: Any) -> Result:
        return _run_once(job, {"policy": policy, **options}, quiet)

    run.__name__ = run.__qualname__ = f"{job}_task"
    run.__doc__ = f"`cavvy.{job}`. A retry of the flow does not play the episodes again."
    return task(name=job, cache_policy=NO_CACHE, persist_result=False)(run)


evaluate_task, collect_task = map(_playing_task, ("evaluate", "collect"))


@task(name="imitate", cache_policy=NO_CACHE, persist_result=False)
def imitate_task(method: Any, env: Any, *, quiet: bool = False, **options: Any) -> Result:
    """`cavvy.imitate`. A retry of the task or of its flow resumes the run."""
    return _run_once("imitate", {"method": method, "env": env, **options}, quiet)


@shielded()
def _run_once(job: str, given: dict[str, Any], quiet: bool) -> Result:
    """An experiment of one stage, which shares its run with the same call in the same flow run."""
    spec = find_job(job).parse(given).model_dump(mode="json", exclude_unset=True)
    name = re.sub(r"[^\w.-]+", "-", flow_run.flow_name or "task")
    experiment = Experiment(name, Path.cwd(), (Stage(job, job, spec),))
    series = f"prefect:{flow_run.id or task_run.id}"
    return run_stage(save_experiment(experiment, series=series), job, quiet=quiet)
