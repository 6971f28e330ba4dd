"""Jobs: plain functions from a typed spec to a typed result. None needs a server.

Importing this package does not import torch. That happens when a job runs.
"""

from cavvy.jobs.api import JOBS, Job, check_env, evaluate, list_plugins, load, resume, train
from cavvy.jobs.specs import EvaluateSpec, Spec, TrainSpec

__all__ = [
    "JOBS",
    "EvaluateSpec",
    "Job",
    "Spec",
    "TrainSpec",
    "check_env",
    "evaluate",
    "list_plugins",
    "load",
    "resume",
    "train",
]
