"""How well a critic predicts what really followed."""

import numpy as np

from cavvy.contracts import Episode, MetricProcessor


class CriticError(MetricProcessor):
    """The mean absolute difference between the critic's value and the real discounted return.

    Where a time limit cut the episode, the last step's value stands in for all that follows.
    """

    per_step = True

    def measure(self, episode: Episode) -> float | None:
        rewards, values, gamma = episode.rewards, episode.values, episode.gamma
        if rewards is None or values is None or gamma is None:
            return None
        count = len(rewards) if episode.terminated else len(rewards) - 1
        following = 0.0 if episode.terminated else float(values[-1])
        returns = np.empty(count)
        for time in reversed(range(count)):
            following = returns[time] = rewards[time] + gamma * following
        return float(np.abs(values[:count] - returns).mean()) if count else None
