"""Cavvy: reinforcement-learning experiments in which every run is a population."""

import importlib
from typing import TYPE_CHECKING, Any

from cavvy.errors import CavvyError, InputError, Interrupted, RunError

if TYPE_CHECKING:
    from cavvy import feedback, results
    from cavvy.jobs import (
        collect,
        dataset,
        evaluate,
        export,
        imitate,
        import_dataset,
        import_run,
        load,
        pbt,
        resume,
        train,
        tune,
    )
    from cavvy.registry.hooks import Plugin, Point, RunInfo, hookimpl

__all__ = [
    "CavvyError",
    "InputError",
    "Interrupted",
    "Plugin",
    "Point",
    "RunError",
    "RunInfo",
    "collect",
    "dataset",
    "evaluate",
    "export",
    "feedback",
    "hookimpl",
    "imitate",
    "import_dataset",
    "import_run",
    "load",
    "pbt",
    "results",
    "resume",
    "train",
    "tune",
]


def __getattr__(name: str) -> Any:
    if name in ("feedback", "results"):
        return importlib.import_module(f"cavvy.{name}")
    if name not in __all__:
        raise AttributeError(f"module 'cavvy' has no attribute '{name}'")
    is_hook = name in ("Plugin", "Point", "RunInfo", "hookimpl")
    return getattr(
        importlib.import_module("cavvy.registry.hooks" if is_hook else "cavvy.jobs"), name
    )
