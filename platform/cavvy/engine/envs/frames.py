"""Stacks of an environment's latest observations."""

import copy
from typing import Any

import gymnasium
import numpy as np
from gymnasium import Space, spaces
from gymnasium.vector.utils import batch_space, concatenate

from cavvy.contracts import NEW_LIFE
from cavvy.contracts.agent import Padding
from cavvy.errors import InputError
from cavvy.spaces import Observations


class PaddedStack(gymnasium.wrappers.FrameStackObservation[Any, Any]):
    """A stack that begins each episode, and each new life, with one frame behind fixed ones."""

    def __init__(self, env: gymnasium.Env[Any, Any], count: int, padding: Padding) -> None:
        super().__init__(env, count, padding_type="zero")
        self.padding_value = blank_frame(env.observation_space, padding)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        stack, reward, terminated, truncated, info = super().step(action)
        if NEW_LIFE in info:
            self.obs_queue.extend(
                [self.padding_value] * (self.stack_size - 1) + [self.obs_queue[-1]]
            )
            out: Any = self.stacked_obs
            stack = copy.deepcopy(concatenate(self.env.observation_space, self.obs_queue, out))
        return stack, reward, terminated, truncated, info


def stack_frames(
    env: gymnasium.Env[Any, Any], count: int, padding: Padding | None = None
) -> gymnasium.Env[Any, Any]:
    """Gymnasium's stack neither copies a frame, nor keeps MultiDiscrete from becoming a Box."""
    copying: Any = gymnasium.wrappers.TransformObservation(env, copy.deepcopy, None)
    stack: gymnasium.Env[Any, Any] = (
        gymnasium.wrappers.FrameStackObservation(copying, count)
        if padding is None
        else PaddedStack(copying, count, padding)
    )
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


def blank_frame(space: Space[Any], padding: Padding) -> Any:
    """An observation made of the padding. A leaf that it leaves out is 0."""
    observations = Observations(space)
    blank = observations.allocate(1)
    given = padding if isinstance(padding, dict) else dict.fromkeys(blank, (padding,))
    for key, numbers in given.items():
        if key not in blank or len(numbers) not in (1, blank[key].size):
            sizes = ", ".join(f"{own.size} for '{name}'" for name, own in blank.items())
            message = f"frame_padding should have one number, or one for each entry: {sizes}."
            raise InputError(message, "settings.frame_padding")
        blank[key].flat[:] = np.array(numbers)
    return observations.unpack(blank, 0)
