"""Refuse a replay buffer that its device has no room for."""

import os
from pathlib import Path

import torch

from cavvy import InputError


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
    if device.type != "cpu" or not hasattr(os, "sysconf"):
        return None
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        path = Path("/sys/fs/cgroup", name)
        if os.access(path, os.R_OK) and (text := path.read_text().strip()).isdigit():
            limits.append(int(text))
    return min(limits)
