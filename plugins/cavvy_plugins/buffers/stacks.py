"""Stacks of frames, `[member, slot, frame, ...]`, of which a ring keeps only each oldest frame.

A step's other frames are the oldest ones of the steps after it. Where those run out, at an
episode's end or at the ring's newest row, a whole stack is kept that has the rest.
"""

import torch
from torch import Tensor

from cavvy.contracts import Context
from cavvy_plugins.buffers.sights import LEAF, gather, spread

_SMALLEST_FRAME = 256  # Below this many bytes, putting a stack together costs more than it saves.


def stacked_columns(context: Context) -> set[str]:
    """The columns of a sight that should be worth keeping so."""
    leaves = context.spaces.observations.allocate(1)
    large = (key for key in context.stacks if leaves[key][0, 0].nbytes >= _SMALLEST_FRAME)
    return {LEAF + key for key in large}


def slides(before: Tensor, after: Tensor) -> bool:
    """Whether each step dropped the oldest frame and kept the others."""
    return torch.equal(before[:, :, 1:], after[:, :, :-1])


def rest_of(stacks: Tensor, places: Tensor, first: Tensor) -> Tensor:
    """The whole stacks at `places`, with their frames moved on so as to begin at `first`."""
    depth = stacks.shape[2]
    frames = (torch.arange(depth, device=first.device) - first).clamp_(min=0)
    return gather(stacks.flatten(1, 2), frames.add_(places, alpha=depth))


def from_frame(first: Tensor, later: Tensor, earlier: Tensor) -> Tensor:
    """Stacks with the frames of `earlier` before `first`, and from there those of `later`."""
    is_later = torch.arange(later.shape[first.dim() - 1], device=first.device) >= first
    return later.where(spread(is_later, later), earlier)
