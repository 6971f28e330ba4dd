"""Human feedback: answers and their store, what to ask next, and rewards learned from them.

Importing this package imports neither the database nor torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

from cavvy.feedback.targets import Query, Target
from cavvy.feedback.translators import KINDS, Feedback

if TYPE_CHECKING:
    from cavvy.feedback.api import fit, loop
    from cavvy.feedback.asking import (
        open_queries,
        reward_runs,
        sample_queries,
        sampler_names,
        waiting_loops,
    )
    from cavvy.feedback.clips import Clip, clip
    from cavvy.feedback.environments import (
        KnownEnvironment,
        add_environment,
        known_environments,
        remove_environment,
    )
    from cavvy.feedback.exchange import export_records, import_records, to_text
    from cavvy.feedback.ledger import give, records, undo
    from cavvy.feedback.model import RewardModel, RewardSettings
    from cavvy.feedback.session_process import Moment
    from cavvy.feedback.sessions import Session, open_session

__all__ = [
    "KINDS",
    "Clip",
    "Feedback",
    "KnownEnvironment",
    "Moment",
    "Query",
    "RewardModel",
    "RewardSettings",
    "Session",
    "Target",
    "add_environment",
    "clip",
    "export_records",
    "fit",
    "give",
    "import_records",
    "known_environments",
    "loop",
    "open_queries",
    "open_session",
    "records",
    "remove_environment",
    "reward_runs",
    "sample_queries",
    "sampler_names",
    "to_text",
    "undo",
    "waiting_loops",
]

_MODULES = {
    "api": ("fit", "loop"),
    "clips": ("Clip", "clip"),
    "environments": (
        "KnownEnvironment",
        "add_environment",
        "known_environments",
        "remove_environment",
    ),
    "exchange": ("export_records", "import_records", "to_text"),
    "model": ("RewardModel", "RewardSettings"),
    "session_process": ("Moment",),
    "sessions": ("Session", "open_session"),
    "asking": ("open_queries", "reward_runs", "sample_queries", "sampler_names", "waiting_loops"),
    "ledger": ("give", "records", "undo"),
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
