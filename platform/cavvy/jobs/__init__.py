"""Jobs: plain functions from a typed spec to a typed result. None needs a server.

`__all__` is public. The other names in `__init__.pyi` serve Cavvy's own command line, flows and
dashboard, and may change. Each is imported when it is first used, so that a job can start its
workers before it imports torch and the database.
"""

import lazy_loader

__all__ = [
    "Spec",
    "collect",
    "cores",
    "dataset",
    "delete",
    "delete_dataset",
    "evaluate",
    "export",
    "imitate",
    "import_dataset",
    "import_run",
    "load",
    "measure_dataset",
    "merge_datasets",
    "pbt",
    "resume",
    "train",
    "tune",
]
__getattr__, _, _ = lazy_loader.attach_stub(__name__, __file__)
__dir__ = __all__.copy
