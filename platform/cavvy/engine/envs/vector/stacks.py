"""The setting `frame_stack`, for a batch of tensors."""

from typing import Any

import torch
from gymnasium import Space

from cavvy.contracts.agent import Padding
from cavvy.engine.envs.frames import blank_frame
from cavvy.engine.envs.vector.conventions import Columns
from cavvy.spaces import Observations


class Stacks:
    """Stacks the leaves of a frame's `space`. A mask and what the critic sees stay as they are."""

    def __init__(
        self, space: Space[Any], frames: int, padding: Padding | None, device: torch.device
    ) -> None:
        leaves = Observations(space).leaves if frames > 1 else []
        self.keys, self._frames = [leaf.key for leaf in leaves], frames
        self._blank: Columns = {}
        if leaves and padding is not None:
            blank = blank_frame(space, padding)
            self._blank = {own.key: torch.tensor(own.read(blank), device=device) for own in leaves}

    def begun(self, new: Columns) -> Columns:
        stacks = {}
        for key in self.keys:
            earlier = self._blank.get(key, new[key]).to(new[key].dtype).expand_as(new[key])
            stacks[key] = torch.stack([earlier] * (self._frames - 1) + [new[key]], dim=1)
        return new | stacks

    def continued(self, before: Columns, new: Columns) -> Columns:
        return new | {
            key: torch.cat([before[key][:, 1:], new[key].unsqueeze(1)], dim=1)
            for key in self.keys
            if key in new
        }
