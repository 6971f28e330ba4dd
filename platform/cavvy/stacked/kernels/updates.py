"""The fused optimiser step and target update. Each returns False, untouched, if it cannot apply."""

from array import array
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.autograd.graph import increment_version

from cavvy.stacked.kernels.native import kernel
from cavvy.stacked.kernels.tensors import address, enabled

Rule = tuple[float | None, float, float]
"""The decay of the mean (Adam's; None for RMSprop), the decay of the square, and eps."""


def fused_step(
    rule: Rule,
    gradients: Sequence[Tensor],
    states: Sequence[Sequence[Tensor]],
    steps: Tensor,
    learning_rate: Tensor,
    max_grad_norm: Tensor | None,
    active: Tensor | None,
) -> bool:
    """Clip and step. Each of `states` is a parameter, its mean if it has one, and its square."""
    if not (enabled() and (steps_at := address(steps, torch.int64))):
        return False
    members = steps.numel()
    gradients = [gradient.contiguous() for gradient in gradients]
    table = array("q")
    for gradient, state in zip(gradients, states, strict=True):
        shape = gradient.shape
        places = [address(tensor) if tensor.shape == shape else 0 for tensor in (gradient, *state)]
        if not all(places) or shape[:1] != (members,):
            return False
        table.extend([gradient.numel() // members, *places[:3], places[-1]])

    rates = _for_each(members, learning_rate)
    limits = rates if max_grad_norm is None else _for_each(members, max_grad_norm)
    mask = None if active is None else _for_each(members, active, torch.bool)
    if rates is None or limits is None or (mask is None and active is not None):
        return False
    mean_decay, square_decay, eps = rule
    kernel("step")(
        table.buffer_info()[0],
        len(states),
        members,
        steps_at,
        rates.data_ptr(),
        0 if max_grad_norm is None else limits.data_ptr(),
        0 if mask is None else mask.data_ptr(),
        mean_decay is not None,
        mean_decay or 0.0,
        square_decay,
        eps,
    )
    # So that autograd still refuses a backward pass through weights that have since moved.
    increment_version([steps, *[tensor for state in states for tensor in state]])
    return True


def fused_blend(target: Tensor, source: Tensor, tau: Tensor) -> bool:
    """Move each member of `target` a fraction `tau` of the way to `source`."""
    if not (enabled() and target.shape == source.shape and address(target) and address(source)):
        return False
    members = target.shape[0]
    if (fractions := _for_each(members, tau)) is None:
        return False
    places = target.data_ptr(), source.data_ptr(), fractions.data_ptr()
    kernel("blend")(members, target.numel() // members, *places)
    increment_version(target)
    return True


def _for_each(members: int, values: Tensor, dtype: torch.dtype = torch.float32) -> Tensor | None:
    """`values` as a kernel can read them, if there is one for each member."""
    if not address(values, dtype):
        values = values.to(dtype).contiguous()
    return values if values.numel() == members and address(values, dtype) else None
