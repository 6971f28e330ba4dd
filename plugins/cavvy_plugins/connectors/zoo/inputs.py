"""What `VecNormalize`, `VecFrameStack` and `VecTransposeImage` did to a model's input."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from torch import Tensor, nn

from cavvy.spaces import Spaces

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Layout:
    """How frames of `shape` become one of the model's inputs."""

    shape: Shape
    frames: int = 1
    axis: int = -1
    transposed: bool = False

    @property
    def stages(self) -> list[Shape]:
        """The shape of a frame, of the stack, and of the input."""
        stack = list(self.shape)
        if self.frames > 1:
            stack[self.axis] *= self.frames
        final = (stack[2], stack[0], stack[1]) if self.transposed else tuple(stack)
        return [self.shape, tuple(stack), final]

    @property
    def memory_size(self) -> int:
        return (self.frames - 1) * math.prod(self.shape)


class Input(nn.Module):
    """One leaf's way to the model. Earlier frames lie in memory, and are zero at first."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, layout: Layout, normalized: Shape | None, clip: float) -> None:
        super().__init__()
        self.layout, self.clip = layout, clip
        self.stage = None if normalized is None else layout.stages.index(normalized)
        if normalized is not None:
            self.register_buffer("mean", torch.zeros(normalized, dtype=torch.float64))
            self.register_buffer("deviation", torch.ones(normalized, dtype=torch.float64))

    def forward(self, raw: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """`[batch, *shape]` and `[batch, memory_size]` to the input and the next memory."""
        layout = self.layout
        seen = self._normalize(raw if self.stage is not None else raw.float(), 0)
        if layout.frames > 1:
            earlier = memory.reshape(-1, layout.frames - 1, *layout.shape)
            frames = torch.cat([earlier, seen.unsqueeze(1).float()], dim=1)
            seen = torch.cat(frames.unbind(1), dim=1 if layout.axis == 0 else -1)
            memory = frames[:, 1:].flatten(1)
        seen = self._normalize(seen, 1)
        return self._normalize(seen.permute(0, 3, 1, 2) if layout.transposed else seen, 2), memory

    def _normalize(self, values: Tensor, stage: int) -> Tensor:
        if stage != self.stage:
            return values
        return ((values.double() - self.mean) / self.deviation).clamp(-self.clip, self.clip).float()


def find_layouts(
    trained: Spaces, given: Spaces, stack: int | None, normalized: dict[str, Shape]
) -> dict[str, Layout] | None:
    """For each leaf, the way from what an environment gives to what the model was trained on."""
    ours, theirs = (
        {leaf.key: leaf.space for leaf in s.observations.leaves} for s in (trained, given)
    )
    nested = {isinstance(side.observations.space, spaces.Dict) for side in (trained, given)}
    if ours.keys() != theirs.keys() or len(nested) > 1:
        return None
    layouts = {}
    for key, wanted in ours.items():
        fitting = [
            layout
            for layout in _candidates(wanted, theirs[key], stack)
            if layout.stages[-1] == wanted.shape
            and (key not in normalized or normalized[key] in layout.stages)
        ]
        if not fitting:
            return None
        layouts[key] = fitting[0]
    return layouts


def misfit(
    trained: Spaces, given: Spaces, stack: int | None, normalized: dict[str, Shape]
) -> str | None:
    """Why a model cannot act in `given`, or None if it can."""
    if find_layouts(trained, given, stack, normalized) is None:
        frames = f" as a stack of {stack} frames" if stack and stack > 1 else ""
        return f"it observes {trained.observations.space}{frames}, not {given.observations.space}"
    return Spaces(given.observations.space, trained.actions.space).mismatch(given)


def likely_frame(wanted: Space[Any], frames: int) -> Space[Any]:
    """The space that an environment most likely had. Pictures nearly always end in channels."""
    if not isinstance(wanted, spaces.Box) or not wanted.shape:
        return wanted
    low, high = wanted.low, wanted.high
    if _is_picture(wanted) and np.argmin(wanted.shape) == 0:
        low, high = np.moveaxis(low, 0, -1), np.moveaxis(high, 0, -1)
    return spaces.Box(low[..., ::frames], high[..., ::frames], dtype=low.dtype.type)


def _candidates(wanted: Space[Any], given: Space[Any], stack: int | None) -> list[Layout]:
    """Stable-Baselines3's own choices come first."""
    shape = given.shape or ()
    if not isinstance(wanted, spaces.Box):
        sizes = [getattr(space, "nvec", getattr(space, "n", None)) for space in (wanted, given)]
        alike = type(wanted) is type(given) and np.array_equal(*map(np.ravel, sizes))  # type: ignore[arg-type]
        return [Layout(shape)] if alike and not np.any(getattr(given, "start", 0)) else []
    # Cavvy declares MiniGrid's cells as categories, but the model took them for pixels.
    if not isinstance(given, spaces.Box) and len(shape) != 3:
        return []
    frames = stack or max(1, math.prod(wanted.shape) // max(1, math.prod(shape)))
    if frames > 1 and (not shape or not (stack or _is_stack(wanted, given, frames))):
        return []
    axes = (0, -1) if _is_picture(wanted) and np.argmin(shape or [0]) == 0 else (-1, 0)
    found = []
    for axis in axes:
        stacked = Layout(shape, frames, axis).stages[1]
        usual = _is_picture(wanted) and len(shape) == 3 and bool(np.argmin(stacked))
        turns = (usual, not usual) if len(shape) == 3 else (False,)
        found += [Layout(shape, frames, axis, transposed) for transposed in turns]
    return found


def _is_stack(wanted: spaces.Box, given: Any, frames: int) -> bool:
    """Where no file says so, only pictures or repeated bounds show that frames were stacked."""
    if len(wanted.shape) == 3:
        return True
    repeated = np.repeat(given.high, frames, axis=-1)
    return bool(np.isfinite(repeated).any()) and np.array_equal(repeated, wanted.high)


def _is_picture(space: Any) -> bool:
    return len(space.shape) == 3 and space.dtype == np.uint8
