"""Stacks of an environment's latest observations."""

import copy
from typing import Any

import gymnasium
from gymnasium import Space, spaces
from gymnasium.vector.utils import batch_space


def stack_frames(env: gymnasium.Env[Any, Any], count: int) -> gymnasium.Env[Any, Any]:
    """Gymnasium's stack neither copies a frame, nor keeps MultiDiscrete from becoming a Box."""
    copying: Any = gymnasium.wrappers.TransformObservation(env, copy.deepcopy, None)
    stack: gymnasium.Env[Any, Any] = gymnasium.wrappers.FrameStackObservation(copying, count)
    stack.observation_space = stacked_space(env.observation_space, count)
    return stack


def stacked_space(single: Any, count: int) -> Space[Any]:
    if isinstance(single, spaces.Dict):
        return spaces.Dict({key: stacked_space(own, count) for key, own in single.items()})
    if isinstance(single, spaces.Tuple):
        return spaces.Tuple([stacked_space(own, count) for own in single])
    if isinstance(single, spaces.MultiDiscrete):
        sizes, start = (array[None].repeat(count, axis=0) for array in (single.nvec, single.start))
        return spaces.MultiDiscrete(sizes, single.dtype, start=start)
    return batch_space(single, count)
