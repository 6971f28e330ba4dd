"""The thread pools of BLAS and OpenMP."""

import functools
import sys
from contextlib import AbstractContextManager
from typing import Any

from threadpoolctl import ThreadpoolController


def limited_threads(count: int) -> AbstractContextManager[Any]:
    """A block in which no pool has more threads."""
    limit: AbstractContextManager[Any] = _pools(len(sys.modules)).limit(limits=count)
    return limit


@functools.lru_cache(1)
def _pools(modules: int) -> ThreadpoolController:
    """Finding them takes longer than building a small cohort, so it is redone after imports."""
    return ThreadpoolController()
