"""Population-based bandits (Parker-Holder et al., 2020), on scikit-learn's Gaussian process."""

import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, Matern, WhiteKernel

from cavvy.contracts import Move, Range, Settings, Standing, Strategy, structural
from cavvy_plugins.evolution.truncation import pairs

_IGNORED = 1e6  # A kernel with this length scale takes no notice of a column.


class PB2Settings(Settings):
    fraction: float = structural(0.25, "The share that is replaced, and copied from.", gt=0, le=0.5)
    exploration: float = structural(
        1.0, "A factor on the bonus for settings whose effect is uncertain.", ge=0
    )
    candidates: int = structural(1000, "Random settings to choose each member's from.", ge=1)
    history: int = structural(
        200, "How many of the latest results to fit. A member has one a generation.", ge=2
    )


class PB2(Strategy):
    """The worst members copy one of the best, with settings that a Gaussian process chooses.

    It predicts what a member gains in a generation from the generation's number, the score that
    the member starts it with, and its settings.
    """

    Settings = PB2Settings
    settings: PB2Settings

    def evolve(
        self, ranking: Sequence[Standing], generator: Generator, memory: dict[str, Any]
    ) -> list[Move]:
        results, now = self._record(ranking, memory), memory["generation"]
        replaced = list(pairs(ranking, self.settings.fraction, generator))
        # A failed member that no move replaces becomes a copy of the best.
        going_on = {own.member: own if own.score > -math.inf else ranking[0] for own in ranking}
        for loser, _ in replaced:
            del going_on[loser.member]
        starts = {member: own.score for member, own in going_on.items()}
        pending = [[now, own.score, *self._encode(own.values)] for own in going_on.values()]
        model = GainModel(results) if len(results) > 1 else None
        moves = []
        for loser, donor in replaced:
            candidates = [
                {key: own.sample(generator) for key, own in self.ranges.items()}
                for _ in range(self.settings.candidates if model else 1)
            ]
            rows = [[now, donor.score, *self._encode(own)] for own in candidates]
            best = model.choose(rows, pending, self.settings.exploration) if model else 0
            moves.append(Move(loser.member, donor.member, candidates[best]))
            pending.append(rows[best])
            starts[loser.member] = donor.score
        memory["starts"] = {str(member): score for member, score in starts.items()}
        return moves

    def _record(self, ranking: Sequence[Standing], memory: dict[str, Any]) -> list[list[float]]:
        """Rows of generation, first score, settings and gain. Failing is the worst gain so far."""
        generation, starts = memory.get("generation", 0), memory.get("starts", {})
        results: list[list[float]] = memory.get("results", [])
        for own in ranking:  # The failed come last.
            if (start := starts.get(str(own.member))) is not None:
                gain = own.score - start
                if not math.isfinite(gain):
                    gain = min((row[-1] for row in results), default=0.0)
                results.append([generation, start, *self._encode(own.values), gain])
        memory |= {"generation": generation + 1, "results": results[-self.settings.history :]}
        return results[-self.settings.history :]

    def _encode(self, values: Mapping[str, Any]) -> list[float]:
        return [number for key, own in self.ranges.items() for number in _unit(own, values[key])]


class GainModel:
    """A Gaussian process whose kernel forgets: what was seen earlier counts for less."""

    def __init__(self, results: Sequence[Sequence[float]]) -> None:
        table = np.array(results)
        inputs, gains = table[:, :-1], table[:, -1]
        self._shift, self._scale = np.zeros(inputs.shape[1]), np.ones(inputs.shape[1])
        self._shift[1], self._scale[1] = inputs[:, 1].min(), np.ptp(inputs[:, 1]) or 1.0
        self._seen = self._scaled(inputs)
        self._process = GaussianProcessRegressor(_kernel(inputs.shape[1] - 1))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            self._process.fit(self._seen, (gains - gains.mean()) / (gains.std() or 1.0))

    def choose(self, candidates: Any, pending: Any, exploration: float) -> int:
        """The candidate with the highest upper confidence bound.

        What is `pending` is about to be tried, so it counts as known, and members spread out.
        """
        rows, kernel = self._scaled(candidates), self._process.kernel_
        tried = np.concatenate([self._seen, self._scaled(pending)])
        doubt = GaussianProcessRegressor(kernel.k1, alpha=kernel.k2.noise_level, optimizer=None)
        _, deviation = doubt.fit(tried, np.zeros(len(tried))).predict(rows, return_std=True)
        beta = 0.2 + max(0.0, math.log(0.4 * len(self._seen)))
        return int(np.argmax(self._process.predict(rows) + exploration * beta**0.5 * deviation))

    def _scaled(self, rows: Any) -> NDArray[Any]:
        return np.asarray((np.array(rows) - self._shift) / self._scale)


def _kernel(columns: int) -> Any:
    """Exponential decay over the first column, times a smooth kernel over the others, and noise."""
    ignored = (_IGNORED, _IGNORED)
    forgetting = Matern([10.0, *[_IGNORED] * columns], [(1, 1e3), *[ignored] * columns], nu=0.5)
    smooth = RBF([_IGNORED, *[0.5] * columns], [ignored, *[(0.1, 10)] * columns])
    return ConstantKernel(1.0, (0.1, 10)) * forgetting * smooth + WhiteKernel(0.3, (1e-3, 1))


def _unit(own: Range, value: Any) -> list[float]:
    """A value's place in its range, from 0 to 1. Choices have no order, so each gets a column."""
    if own.choices:
        return [float(value == choice) for choice in own.choices]
    low, high = own.position(own.low), own.position(own.high)
    return [(own.position(value) - low) / (high - low)]
