"""What to ask next: in order, at random, from a list, or where the reward model is unsure."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.random import Generator

from cavvy import InputError
from cavvy.contracts import Pool, Sampler, Settings, structural
from cavvy.feedback import Target

_FEW = 20_000
"""Up to this many possible queries are shuffled. More are drawn one by one."""


class Sequential(Sampler):
    """Neighbours in the order of recording, each shown once, and then every other combination."""

    def propose(self, pool: Pool, generator: Generator) -> Iterator[Sequence[Target]]:
        targets, size = pool.targets, pool.size
        for first in range(0, len(targets) - size + 1, size):
            yield targets[first : first + size]
        yield from itertools.combinations(targets, size)


class Random(Sampler):
    """Every combination is as likely as any other, and so is each order on the screen."""

    def propose(self, pool: Pool, generator: Generator) -> Iterator[Sequence[Target]]:
        count, size = len(pool.targets), pool.size
        if size == 1 or math.comb(count, size) <= _FEW:
            every = np.array(list(itertools.combinations(range(count), size))).reshape(-1, size)
            drawn = iter(generator.permuted(generator.permutation(every), axis=1))
        else:
            drawn = (generator.choice(count, size, replace=False) for _ in itertools.count())
        for places in drawn:
            yield [pool.targets[place] for place in places]


class ManualSettings(Settings):
    queries: tuple[tuple[str, ...] | str, ...] = structural(
        (), "The targets of each query, as in [[demos/0, demos/1], [demos/0, demos/2]]."
    )


class Manual(Sampler):
    """The queries that you list, in your order."""

    Settings = ManualSettings
    settings: ManualSettings
    uses_pool = False

    def propose(self, pool: Pool, generator: Generator) -> Iterator[Sequence[Target]]:
        if not self.settings.queries:
            raise InputError("The sampler 'manual' needs its setting 'queries'.", "sampler")
        for query in self.settings.queries:
            yield [Target.parse(own) for own in ([query] if isinstance(query, str) else query)]


class DisagreementSettings(Settings):
    candidates: int = structural(1000, "How many random queries are ranked at a time.", ge=1)


class Disagreement(Random):
    """The queries on whose answer the reward model's networks differ most. Random without a model.

    A target that is already in a query waits until the others have had their turn, or one strange
    segment would be in them all.
    """

    Settings = DisagreementSettings
    settings: DisagreementSettings

    def propose(self, pool: Pool, generator: Generator) -> Iterator[Sequence[Target]]:
        drawn = super().propose(pool, generator)
        if pool.returns is None:
            yield from drawn
            return
        while queries := list(itertools.islice(drawn, self.settings.candidates)):
            returns = pool.returns([target for query in queries for target in query])
            doubt = _doubt(returns.reshape(len(returns), len(queries), pool.size))
            yield from _taking_turns([queries[n] for n in np.argsort(-doubt, kind="stable")])


def _doubt(returns: np.ndarray) -> np.ndarray:
    """The variance across networks of who wins, or of a lone return: `[network, query, target]`."""
    if returns.shape[-1] > 1:
        odds = np.exp(returns - returns.max(-1, keepdims=True))
        returns = odds / odds.sum(-1, keepdims=True)
    return np.asarray(returns.var(0).sum(-1))


def _taking_turns(queries: list[Sequence[Target]]) -> Iterator[Sequence[Target]]:
    while queries:
        shown: set[Target] = set()
        later = []
        for query in queries:
            if shown.isdisjoint(query):
                shown.update(query)
                yield query
            else:
                later.append(query)
        queries = later
