"""Metric processors turn episodes into one number."""

from typing import ClassVar

from cavvy.contracts.records.episode import Episode
from cavvy.spaces import Spaces


class MetricProcessor:
    """A metric is the mean of `measure` over a member's episodes, and then over members."""

    needs_observations: ClassVar[bool] = False
    per_step: ClassVar[bool] = False
    """Whether `measure` is a mean over steps, so that an episode counts as much as it is long."""
    default: ClassVar[float | None] = None
    """What an episode without a value counts as, if any other episode has one."""

    spaces: Spaces
    """Set before the first episode."""

    def measure(self, episode: Episode) -> float | None:
        """The episode's value, or None if it cannot supply one."""
        raise NotImplementedError
