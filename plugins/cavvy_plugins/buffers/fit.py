"""Refuse replay buffers that their device has no room for."""

import torch

from cavvy import InputError
from cavvy.inputs import memory_limit

_PROCESS_BYTES = 500 * 10**6  # Python, torch and a batch in flight.
_MARGIN = 1.05  # For page tables, priorities and what a checkpoint has in flight.


def require_fit(
    steps: int, step_bytes: int, members: int, cohorts: int, device: torch.device
) -> None:
    """Each cohort is a process with that many members. Where there are several, one drives them."""
    processes = cohorts + (cohorts > 1 and device.type == "cpu")
    buffers = _MARGIN * cohorts * members * steps * step_bytes
    needed, limit = buffers + processes * _PROCESS_BYTES, _memory_of(device)
    if limit is not None and needed > limit and buffers > limit / 20:
        raise InputError(
            f"A replay buffer of {steps:,} steps of {step_bytes:,} bytes needs "
            f"{buffers / 1e9:,.1f} GB in {cohorts * members} copies, and {needed / 1e9:,.1f} GB "
            f"with the run's processes, but {device} has {limit / 1e9:,.1f} GB. Lower "
            "buffer_size, or train fewer members.",
            "settings.buffer_size",
        )


def _memory_of(device: torch.device) -> int | None:
    """How many bytes the device has, within a container's limit, where that can be found."""
    if device.type == "cuda":
        return int(torch.cuda.get_device_properties(device).total_memory)
    return 2 * memory_limit() if device.type == "cpu" else None  # One file may take half of it.
