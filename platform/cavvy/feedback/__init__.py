"""Human feedback: answers and their store, what to ask next, and rewards learned from them.

Importing this package imports neither the database nor torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

from cavvy.feedback.targets import Query, Target
from cavvy.feedback.translators import KINDS, Feedback

if TYPE_CHECKING:
    from cavvy.feedback.api import fit, loop
    from cavvy.feedback.asking import open_queries, sample_queries, waiting_loops
    from cavvy.feedback.exchange import export_records, import_records
    from cavvy.feedback.ledger import give, records, undo
    from cavvy.feedback.model import RewardModel, RewardSettings

__all__ = [
    "KINDS",
    "Feedback",
    "Query",
    "RewardModel",
    "RewardSettings",
    "Target",
    "export_records",
    "fit",
    "give",
    "import_records",
    "loop",
    "open_queries",
    "records",
    "sample_queries",
    "undo",
    "waiting_loops",
]

_MODULES = {
    "api": ("fit", "loop"),
    "exchange": ("export_records", "import_records"),
    "model": ("RewardModel", "RewardSettings"),
    "asking": ("open_queries", "sample_queries", "waiting_loops"),
    "ledger": ("give", "records", "undo"),
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
