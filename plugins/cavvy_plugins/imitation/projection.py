"""The geometry of Abbeel and Ng's projection method, on feature expectations alone."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float64]


@dataclass
class Projection:
    """A point in the hull of the policies found, kept as their convex shares."""

    expert: Vector
    found: list[Vector]
    """Each policy's feature expectations. The first is the random policy's."""
    shares: list[float]

    @property
    def weights(self) -> Vector:
        """The reward weights: the expert's expectations minus the projection."""
        return np.asarray(self.expert - np.array(self.shares) @ np.array(self.found))

    @property
    def margin(self) -> float:
        return float(np.linalg.norm(self.weights))

    def distances(self) -> Vector:
        """How far each policy is from the expert."""
        return np.asarray(np.linalg.norm(np.array(self.found) - self.expert, axis=1))

    def add(self, expectations: Vector) -> bool:
        """Move to the point nearest the expert on the way to a new policy, and no further.

        Returns False if the policy lies on the projection, so that there is no way to move along.
        """
        weights = self.weights
        way = expectations - (self.expert - weights)
        is_new = bool(np.linalg.norm(way) > 1e-9 * max(1.0, float(np.linalg.norm(self.expert))))
        share = float(np.clip(way @ weights / (way @ way), 0, 1)) if is_new else 0.0
        self.found.append(expectations)
        self.shares = [*(own * (1 - share) for own in self.shares), share]
        return is_new
