"""Bounds for a Box of actions that an agent keeps wherever it plays, as when data gave them."""

import copy
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from pydantic import field_validator

from cavvy import InputError
from cavvy.contracts import Settings, structural
from cavvy.spaces import Actions, Spaces

Bound = float | tuple[float, ...]


class ActionBoundsSettings(Settings):
    action_bounds: tuple[Bound, Bound] | None = structural(
        None,
        "The lowest and highest action, as in [-2,2] or [[0,-1],[1,1]], in place of the "
        "environment's. If data names no environment, they are those of its actions.",
    )

    @field_validator("action_bounds")
    @classmethod
    def _check_order(cls, bounds: Any) -> Any:
        if bounds and len({*map(np.size, bounds)} - {1}) > 1:
            raise ValueError("should have as many numbers in its lowest action as in its highest")
        if bounds and np.any(np.greater(*bounds)):
            raise ValueError("should be the lowest action and then the highest")
        return bounds


def with_action_bounds(settings: ActionBoundsSettings, spaces: Spaces) -> Spaces:
    """For `Agent.own_spaces`."""
    space = spaces.actions.space
    if settings.action_bounds is None:
        return spaces
    if not isinstance(space, Box) or {*map(np.size, settings.action_bounds)} - {1, space.low.size}:
        raise InputError(f"action_bounds does not fit {space}.", "settings.action_bounds")
    low, high = (np.resize(own, space.shape).astype(space.dtype) for own in settings.action_bounds)
    own = copy.copy(spaces)
    own.actions, own.lacks_bounds = Actions(Box(low, high, dtype=low.dtype.type)), True
    return own
