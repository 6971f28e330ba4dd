"""Copies to a GPU that do not wait for it."""

import torch
from torch import Tensor


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """A copy from ordinary memory would wait until the device had done all that it was given."""
    if tensor.is_cpu and device.type == "cpu":
        return tensor
    if tensor.is_cpu and device.type == "cuda":
        tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=device.type != "cpu")
