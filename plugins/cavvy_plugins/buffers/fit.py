"""Refuse a replay buffer that its device has no room for."""

import torch

from cavvy import InputError
from cavvy.contracts import memory_limit


def require_fit(steps: int, step_bytes: int, copies: int, device: torch.device) -> None:
    needed, limit = copies * steps * step_bytes, _memory_of(device)
    if limit is not None and needed > limit:
        raise InputError(
            f"A replay buffer of {steps:,} steps of {step_bytes:,} bytes needs "
            f"{needed / 1e9:,.1f} GB in {copies} copies, but {device} has "
            f"{limit / 1e9:,.1f} GB. Lower buffer_size, or train fewer members.",
            "settings.buffer_size",
        )


def _memory_of(device: torch.device) -> int | None:
    """How many bytes the device has, within a container's limit, where that can be found."""
    if device.type == "cuda":
        return int(torch.cuda.get_device_properties(device).total_memory)
    return 2 * memory_limit() if device.type == "cpu" else None  # One file may take half of it.
