"""Where cohorts run: how many workers, with how many threads, on which devices."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from cavvy.engine.workers import Host, Worker, cores
from cavvy.errors import InputError

_MOST_THREADS = 4  # Past this, the small products of most agents only get slower.


@dataclass(frozen=True)
class Placement:
    """`workers` processes on `devices`. One worker means this process."""

    workers: int
    devices: tuple[str, ...] = ("cpu",)

    @classmethod
    def choose(cls, members: int, workers: int | None, device: str) -> "Placement":
        """By default, a worker for each core or for each GPU."""
        devices = _devices(device)
        default = cores() if devices == ("cpu",) else len(devices)
        return cls(min(workers or default, members), devices)

    @property
    def spare_cores(self) -> int:
        return max(1, cores() // self.workers)

    @property
    def threads(self) -> int:
        """A cohort's threads. A user's `OMP_NUM_THREADS` can lower them."""
        limit = os.environ.get("OMP_NUM_THREADS", "")
        return min(self.spare_cores, (limit.isdigit() and int(limit)) or _MOST_THREADS)

    def start(self) -> list[Host]:
        """Start the workers. They import torch while the caller does."""
        if self.workers == 1:
            return [Host()]
        return [Worker("cavvy.engine.cohort", self.threads) for _ in range(self.workers)]


def _devices(device: str) -> tuple[str, ...]:
    if not re.fullmatch(r"auto|cpu|cuda(:\d+(,\d+)*)?", device):
        message = f"'device' should be auto, cpu, cuda, cuda:N or cuda:N,N,..., not '{device}'."
        raise InputError(message, "device")
    count = 0 if device == "cpu" else _gpu_count()
    if device == "cpu" or (device == "auto" and not count):
        return ("cpu",)
    numbers = [int(number) for number in re.findall(r"\d+", device)] or [0]
    if max(numbers) >= count:
        found = f"only {count}" if count else "no"
        raise InputError(f"Cannot use {device}: torch finds {found} CUDA devices.", "device")
    return tuple(f"cuda:{number}" for number in numbers)


def _gpu_count() -> int:
    # Without a driver the answer is known before torch is imported, so workers can start sooner.
    if not any(Path(file).exists() for file in ("/dev/nvidiactl", "/dev/dxg", "/dev/kfd")):
        return 0
    import torch

    return torch.cuda.device_count()
