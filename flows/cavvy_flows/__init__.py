"""Experiment files, Prefect flows and the command line.

`__init__.pyi` lists the public names. Prefect is imported only when one of them needs it.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
