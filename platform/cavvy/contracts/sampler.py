"""Samplers choose what a rater is asked next."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from numpy.random import Generator
from numpy.typing import NDArray

from cavvy.contracts import settings as base
from cavvy.contracts.records.targets import Target


@dataclass(frozen=True)
class Pool:
    """What there is to ask about. It says nothing of the true reward."""

    targets: Sequence[Target]
    """Episodes or segments, in the order in which they were recorded."""
    size: int
    """How many targets a query shows: 1 for a rating, 2 for a comparison."""
    returns: Callable[[Sequence[Target]], NDArray[Any]] | None = None
    """If there is a reward model: what each of its networks predicts, `[network, target]`.
    The difference between two targets is the log-odds that the first is preferred."""


class Sampler:
    """Users reach its settings as `sampler.KEY`."""

    Settings: ClassVar[type[base.Settings]] = base.Settings
    uses_pool: ClassVar[bool] = True
    """If False it names targets of its own, so it cannot serve a loop, whose episodes are new."""

    def __init__(self, settings: Any) -> None:
        self.settings = settings

    def propose(self, pool: Pool, generator: Generator) -> Iterator[Sequence[Target]]:
        """Yield queries, each of `pool.size` different targets, the most wanted first.

        Draw only from `generator`. The caller passes over repeats and what has been answered, and
        stops when it has enough, so this may go on without end.
        """
        raise NotImplementedError
