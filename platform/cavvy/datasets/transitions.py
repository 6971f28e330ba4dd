"""Rows of observations with their next ones, and which of them chain into whole episodes."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Leaves = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Transitions:
    seen: Leaves
    """With a row for each step."""
    final: Leaves
    """What followed each step in `stops`."""
    stops: NDArray[Any]
    """The steps that the next row does not go on from."""
    ends: NDArray[Any]
    """The last step of each episode, as the file marks them. All are among `stops`."""

    @classmethod
    def of(cls, seen: Leaves, following: Leaves | None, lengths: NDArray[Any]) -> Self:
        """`seen` may have each episode's final observation as one more row."""
        ends, steps = lengths.cumsum() - 1, int(lengths.sum())
        has_finals = len(next(iter(seen.values()))) > steps
        # Without a final observation, the last one stands in for it.
        last = ends + np.arange(1, len(ends) + 1) if has_finals else ends
        final = {key: own[last] for key, own in seen.items()}
        if has_finals:
            seen = {key: np.delete(own, last, axis=0) for key, own in seen.items()}
        if following is None:
            return cls(seen, final, ends, ends)
        if _shapes(following) != _shapes(seen):
            raise ValueError(
                f"'next_observations' has {_shapes(following)}, but 'observations' {_shapes(seen)}"
            )
        breaks = [_differing(following[key][:-1], own[1:]) for key, own in seen.items()]
        stops = np.unique(np.concatenate([ends, *breaks]))
        return cls(seen, {key: own[stops] for key, own in following.items()}, stops, ends)

    def observations(self, span: slice) -> Leaves:
        place = self.stops.searchsorted(span.stop - 1)
        return {
            key: np.concatenate([own[span], self.final[key][place : place + 1]])
            for key, own in self.seen.items()
        }

    def spans(self, marked: NDArray[Any], has_ended: bool) -> Iterator[tuple[slice, bool]]:
        """Each stretch of steps that chain, and whether it is only a piece of an episode.

        `marked` has the episodes that are known to be pieces. `has_ended` is about the last one.
        """
        is_piece = marked | self._broken(has_ended)
        bounds = itertools.pairwise([0, *(self.stops + 1).tolist()])
        for (start, stop), number in zip(bounds, self.ends.searchsorted(self.stops), strict=True):
            yield slice(start, stop), bool(is_piece[number])

    def _broken(self, has_ended: bool) -> NDArray[Any]:
        """For each episode. Where some are broken, one that chains may still lack its start."""
        broken, is_loose = np.zeros(len(self.ends), bool), ~np.isin(self.stops, self.ends)
        broken[self.ends.searchsorted(self.stops[is_loose])] = True
        if not broken.any():
            return broken
        if broken.mean() > 0.5:  # The rows are in no order, so the rest chain by chance.
            return np.ones_like(broken)
        is_loose[-1] = broken[-1] = broken[-1] or not has_ended
        loose_ends = {self._key(self.final, place) for place in np.flatnonzero(is_loose)}
        starts = [0, *self.ends[:-1] + 1]
        broken |= [self._key(self.seen, step) in loose_ends for step in starts]
        return broken

    def _key(self, leaves: Leaves, row: Any) -> bytes:
        return b"".join(
            leaves[key][row].astype(own.dtype).tobytes() for key, own in self.seen.items()
        )


def _shapes(leaves: Leaves) -> str:
    return ", ".join(f"'{key}' of shape {leaves[key].shape}" for key in sorted(leaves))


def _differing(ours: NDArray[Any], theirs: NDArray[Any]) -> NDArray[Any]:
    """The rows that differ by more than the rounding of one side to fewer digits."""
    if ours.dtype.kind == theirs.dtype.kind == "f":
        narrow = min(ours.dtype, theirs.dtype, key=lambda own: own.itemsize)
        ours, theirs = ours.astype(narrow, copy=False), theirs.astype(narrow, copy=False)
    return np.flatnonzero((ours != theirs).any(axis=tuple(range(1, ours.ndim))))
