"""Metric processors turn episodes into one number."""

from dataclasses import dataclass
from typing import Any, ClassVar

from numpy.typing import NDArray


@dataclass(frozen=True)
class Episode:
    """One whole episode. Arrays have a row for each step."""

    actions: NDArray[Any]
    """As the environment received them."""
    rewards: NDArray[Any]
    terminated: bool
    final_info: dict[str, Any]
    observations: dict[str, NDArray[Any]] | None
    """Raw leaves with the final observation as one more row, if a processor asked for them."""

    def __len__(self) -> int:
        return len(self.rewards)


class MetricProcessor:
    """A metric is the mean of `measure` over a member's episodes, and then over members."""

    needs_observations: ClassVar[bool] = False

    def measure(self, episode: Episode) -> float | None:
        """The episode's value, or None if it cannot supply one."""
        raise NotImplementedError
