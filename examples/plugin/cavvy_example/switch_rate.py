"""A measure of how jittery a policy is."""

from cavvy.contracts import MetricProcessor


class SwitchRate(MetricProcessor):
    """The share of steps whose action differs from the one before."""

    def measure(self, episode):
        if len(episode) < 2:
            return None
        actions = episode.actions.reshape(len(episode), -1)
        return (actions[1:] != actions[:-1]).any(axis=1).mean()
