"""The contract of a sampler."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cavvy.contracts.records.targets import Target
from cavvy.contracts.sampler import Pool
from cavvy.feedback.asking import make_sampler
from cavvy.references.objects import name_object
from cavvy.registry.catalog import Catalog
from cavvy.testing.subject import ContractError

_QUERIES = 30


def check_sampler(sampler: Any, settings: Mapping[str, Any] | None = None) -> None:
    """Raise `ContractError` unless a sampler, given by name or class, keeps its contract."""

    def proposals(pool: Pool) -> list[list[Target]]:
        made = make_sampler(Catalog(), name_object(sampler), settings or {})
        proposed = made.propose(pool, np.random.default_rng(0))
        return [list(query) for query in itertools.islice(proposed, _QUERIES)]

    uses_pool = make_sampler(Catalog(), name_object(sampler), settings or {}).uses_pool
    for count, size, returns in itertools.product((12, 3, 0), (1, 2, 3), (None, _returns)):
        pool = Pool(tuple(Target("probe", number) for number in range(count)), size, returns)
        case = f"With {count} targets, {size} to a query and {'a' if returns else 'no'} model"
        queries = proposals(pool)
        if queries != proposals(pool):
            raise ContractError(f"{case}, one seed gave two orders. Draw only from `generator`.")
        if not all(isinstance(target, Target) for query in queries for target in query):
            raise ContractError(f"{case}, a query held something other than targets.")
        if not uses_pool:
            continue
        if count >= size and not queries:
            raise ContractError(f"{case}, it proposed nothing.")
        for query in queries:
            if not size == len(query) == len(set(query) & set(pool.targets)):
                shown = ", ".join(map(str, query))
                raise ContractError(f"{case}, [{shown}] is not {size} different ones of the pool.")


def _returns(targets: Sequence[Target]) -> NDArray[Any]:
    return np.asarray(np.sin(np.outer([1, 2, 3], [target.episode or 0 for target in targets])))
