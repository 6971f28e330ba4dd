"""Gymnasium spaces as tensors, and distributions over actions."""

from cavvy.spaces.actions import Actions
from cavvy.spaces.distributions import Categorical, Distribution, Gaussian, SquashedGaussian
from cavvy.spaces.observations import Leaf, Observation, Observations
from cavvy.spaces.pair import Role, Spaces

__all__ = [
    "Actions",
    "Categorical",
    "Distribution",
    "Gaussian",
    "Leaf",
    "Observation",
    "Observations",
    "Role",
    "Spaces",
    "SquashedGaussian",
]
