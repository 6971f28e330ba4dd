"""Between a policy's types and a simulator's. Nothing is cast into another value."""

from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor

from cavvy.engine.envs.answers import CRITIC
from cavvy.engine.envs.vector.conventions import LEGAL, Columns
from cavvy.outages import Misfit
from cavvy.spaces import Spaces


class Observed:
    """Gives what an instance has seen the types in which it is stored."""

    def __init__(self, spaces: Spaces) -> None:
        self._leaves = {leaf.key: leaf for leaf in spaces.observations.leaves}
        for leaf in spaces.critic.leaves if spaces.critic else ():
            self._leaves[CRITIC + leaf.key] = leaf
        self._types = {key: _torch_type(leaf.dtype) for key, leaf in self._leaves.items()}
        self._masked, self._options = spaces.masked, sum(spaces.actions.choices)
        self._refuses_masks = not (spaces.masked or spaces.mask_leaves or spaces.ignores_masks)

    def __call__(self, seen: Columns) -> Columns:
        """Without a mask, every action is legal."""
        found = {key: self._cast(key, seen[key]) for key in self._leaves}
        if (mask := seen.get(LEGAL)) is not None and self._refuses_masks:
            raise ValueError("info has an action_mask here, so reset's info needs one too")
        if not self._masked:
            return found
        if mask is None:
            some = next(iter(found.values()))
            mask = some.new_ones(len(some), self._options, dtype=torch.bool)
        if mask.shape[1] != self._options:
            raise ValueError(f"the mask has {mask.shape[1]} entries, not {self._options}")
        return found | {LEGAL: mask}

    def _cast(self, key: str, tensor: Tensor) -> Tensor:
        if tensor.dtype is (dtype := self._types[key]):
            return tensor
        if tensor.is_cpu and not dtype.is_floating_point:
            try:
                self._leaves[key].exactly(tensor.numpy())
            except ValueError as error:
                raise Misfit(f"The environment's {error}.") from None
        return tensor.to(dtype)


class Acted:
    """As `Actions.to_env`, for tensors. A NaN stops its member, and must not stop the simulator."""

    def __init__(self, spaces: Spaces, device: torch.device) -> None:
        space: Any = spaces.actions.space
        self._shape, self._dtype = space.shape, _torch_type(space.dtype)
        self._actions, self._device = spaces.actions, device
        self._bounds = self._start = None
        if isinstance(space, Box):
            bounds = torch.tensor(np.array([space.low.ravel(), space.high.ravel()], np.float32))
            self._bounds = bounds.to(device).unbind()
        elif np.any(start := getattr(space, "start", 0)):
            self._start = torch.tensor(np.ravel(start), device=device)

    def __call__(self, action: Tensor) -> Tensor:
        """A new tensor, since a simulator may change what it is given."""
        if self._bounds is not None:
            action = action.nan_to_num(0, 0, 0).clamp_(*self._bounds)
            action = action if self._dtype.is_floating_point else action.round_()
        else:
            action = action.clone() if self._start is None else action + self._start
        return action.to(self._dtype).view(-1, *self._shape)

    def blank(self, count: int) -> Tensor:
        """For copies that nobody acts in."""
        shape = count, self._actions.size
        return self(torch.zeros(shape, dtype=self._actions.dtype, device=self._device))


def _torch_type(dtype: Any) -> torch.dtype:
    return torch.from_numpy(np.zeros(0, dtype)).dtype
