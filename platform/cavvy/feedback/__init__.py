"""Human feedback: answers and their store, what to ask next, and rewards learned from them.

`__all__` is public. The other names in `__init__.pyi` serve Cavvy's own command line and dashboard,
and may change. Each is imported when it is first used.
"""

import lazy_loader

__all__ = [
    "Feedback",
    "Moment",
    "RewardModel",
    "RewardSettings",
    "Session",
    "Target",
    "add_environment",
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
    "sample_queries",
    "undo",
]
__getattr__, _, _ = lazy_loader.attach_stub(__name__, __file__)
__dir__ = __all__.copy
