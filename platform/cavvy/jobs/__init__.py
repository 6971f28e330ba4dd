"""Jobs: plain functions from a typed spec to a typed result. None needs a server.

Importing this package does not import torch. That happens when a job runs.
"""

import importlib
from typing import TYPE_CHECKING, Any

from cavvy.jobs.api import (
    JOBS,
    Job,
    check_env,
    evaluate,
    list_plugins,
    load,
    pbt,
    resume,
    train,
    tune,
)
from cavvy.jobs.specs import EvaluateSpec, PBTSpec, Spec, TrainSpec, TuneSpec
from cavvy.jobs.stages import Experiment, Stage, plan_experiment

if TYPE_CHECKING:
    from cavvy.jobs.experiments import (
        load_experiment,
        run_stage,
        save_experiment,
        stage_results,
        workspace_folder,
    )

__all__ = [
    "JOBS",
    "EvaluateSpec",
    "Experiment",
    "Job",
    "PBTSpec",
    "Spec",
    "Stage",
    "TrainSpec",
    "TuneSpec",
    "check_env",
    "evaluate",
    "list_plugins",
    "load",
    "load_experiment",
    "pbt",
    "plan_experiment",
    "resume",
    "run_stage",
    "save_experiment",
    "stage_results",
    "train",
    "tune",
    "workspace_folder",
]


def __getattr__(name: str) -> Any:
    """Saved experiments need the database, which a job imports only after starting its workers."""
    if name not in __all__:
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    return getattr(importlib.import_module(f"{__name__}.experiments"), name)
