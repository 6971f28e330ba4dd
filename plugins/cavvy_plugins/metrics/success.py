"""How often the environment says that its task was done."""

from cavvy.contracts import Episode, MetricProcessor


class SuccessRate(MetricProcessor):
    """The share of episodes whose last `info` has a true `is_success` or `success`."""

    def measure(self, episode: Episode) -> float | None:
        for key in ("is_success", "success"):
            if key in episode.final_info:
                return float(bool(episode.final_info[key]))
            # Some environments set the key only while it is true.
            if any(key in info for info in episode.infos):
                return 0.0
        return None
