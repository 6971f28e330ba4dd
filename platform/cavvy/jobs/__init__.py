"""The built-in jobs, and their Python functions. None needs a server.

Each name in `__init__.pyi` is imported when it is first used, so that a job can start its workers
before it imports torch and the database.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
