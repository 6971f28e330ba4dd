"""Experiment files, Prefect flows and the command line. Prefect is imported only when needed."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cavvy_flows.experiment_file import read_experiment
    from cavvy_flows.orchestration.experiments import run_experiment
    from cavvy_flows.orchestration.server import prefect_server
    from cavvy_flows.orchestration.tasks import (
        collect_task,
        evaluate_task,
        imitate_task,
        pbt_task,
        train_task,
        tune_task,
    )

__all__ = [
    "collect_task",
    "evaluate_task",
    "imitate_task",
    "pbt_task",
    "prefect_server",
    "read_experiment",
    "run_experiment",
    "train_task",
    "tune_task",
]

_MODULES = {
    "collect_task": "orchestration.tasks",
    "evaluate_task": "orchestration.tasks",
    "imitate_task": "orchestration.tasks",
    "pbt_task": "orchestration.tasks",
    "prefect_server": "orchestration.server",
    "read_experiment": "experiment_file",
    "run_experiment": "orchestration.experiments",
    "train_task": "orchestration.tasks",
    "tune_task": "orchestration.tasks",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
