"""Plain averages over episodes and steps."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cavvy.contracts import Episode, MetricProcessor


def _mean(values: NDArray[Any] | None) -> float | None:
    return None if values is None else float(values.mean(dtype=np.float64))


class AverageReward(MetricProcessor):
    """The mean episode return."""

    def measure(self, episode: Episode) -> float | None:
        return episode.total_reward


class AverageLength(MetricProcessor):
    """The mean episode length."""

    def measure(self, episode: Episode) -> float:
        return len(episode)


class AverageEntropy(MetricProcessor):
    """The policy's mean entropy, in nats."""

    per_step = True

    def measure(self, episode: Episode) -> float | None:
        return _mean(episode.entropies)


class AverageValue(MetricProcessor):
    """The critic's mean value."""

    per_step = True

    def measure(self, episode: Episode) -> float | None:
        return _mean(episode.values)


class AverageActionProbability(MetricProcessor):
    """The mean probability of the likeliest action, where actions are discrete."""

    per_step = True

    def measure(self, episode: Episode) -> float | None:
        if episode.probabilities is None:
            return None
        starts = np.cumsum((0, *self.spaces.actions.choices[:-1]))
        return _mean(np.maximum.reduceat(episode.probabilities, starts, axis=1).prod(axis=1))


class RewardFrequency(MetricProcessor):
    """The share of steps with a reward other than zero."""

    per_step = True

    def measure(self, episode: Episode) -> float | None:
        return None if episode.rewards is None else _mean(episode.rewards != 0)
