"""Plain averages over episodes."""

from cavvy.contracts import Episode, MetricProcessor


class AverageReward(MetricProcessor):
    """The mean episode return."""

    def measure(self, episode: Episode) -> float:
        return float(episode.rewards.sum())


class AverageLength(MetricProcessor):
    """The mean episode length."""

    def measure(self, episode: Episode) -> float:
        return len(episode)
