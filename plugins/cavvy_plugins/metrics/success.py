"""How often the environment says that its task was done."""

from cavvy.contracts import Episode, MetricProcessor


class SuccessRate(MetricProcessor):
    """The share of episodes whose last `info` has a true `is_success` or `success`."""

    default = 0.0  # Some environments set the key only while it is true.

    def measure(self, episode: Episode) -> float | None:
        for key in ("is_success", "success"):
            if any(key in info for info in reversed(episode.infos)):
                return float(bool(episode.final_info.get(key)))
        return None
