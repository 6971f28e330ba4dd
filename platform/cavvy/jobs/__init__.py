"""Jobs: plain functions from a typed spec to a typed result. None needs a server.

Importing this package does not import torch. That happens when a job runs.
"""

import importlib
from typing import TYPE_CHECKING, Any

from cavvy.engine.workers import cores
from cavvy.jobs.api import (
    check_env,
    collect,
    evaluate,
    imitate,
    import_run,
    list_plugins,
    load,
    pbt,
    resume,
    train,
    tune,
)
from cavvy.jobs.demands import Demand, Grant, Machine
from cavvy.jobs.kinds import JOBS, Job, find_job, job_names
from cavvy.jobs.specs import EvaluateSpec, PBTSpec, Spec, TrainSpec, TuneSpec
from cavvy.jobs.stages import Experiment, Stage, plan_experiment

if TYPE_CHECKING:
    from cavvy.jobs.datasets import (
        dataset,
        delete_dataset,
        import_dataset,
        measure_dataset,
        merge_datasets,
    )
    from cavvy.jobs.dispatch import Cluster, Enlisted, Submission
    from cavvy.jobs.experiments import (
        load_experiment,
        run_stage,
        save_experiment,
        stage_results,
        workspace_folder,
    )
    from cavvy.jobs.exporting import export
    from cavvy.jobs.listing import find_pages
    from cavvy.jobs.stage_processes import Ending
    from cavvy.jobs.workspaces import copy_workspace

__all__ = [
    "JOBS",
    "Cluster",
    "Demand",
    "Ending",
    "Enlisted",
    "EvaluateSpec",
    "Experiment",
    "Grant",
    "Job",
    "Machine",
    "PBTSpec",
    "Spec",
    "Stage",
    "Submission",
    "TrainSpec",
    "TuneSpec",
    "check_env",
    "collect",
    "copy_workspace",
    "cores",
    "dataset",
    "delete_dataset",
    "evaluate",
    "export",
    "find_job",
    "find_pages",
    "imitate",
    "import_dataset",
    "import_run",
    "job_names",
    "list_plugins",
    "load",
    "load_experiment",
    "measure_dataset",
    "merge_datasets",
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

_ELSEWHERE = {
    "Cluster": "dispatch",
    "Enlisted": "dispatch",
    "Submission": "dispatch",
    "Ending": "stage_processes",
    "copy_workspace": "workspaces",
    "export": "exporting",
    "find_pages": "listing",
}


def __getattr__(name: str) -> Any:
    """These need the database or torch, which a job imports only after starting its workers."""
    if name not in __all__:
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    module = "datasets" if "dataset" in name else _ELSEWHERE.get(name, "experiments")
    return getattr(importlib.import_module(f"{__name__}.{module}"), name)
