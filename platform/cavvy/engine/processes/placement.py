"""Where cohorts run: how many workers, with how many threads, on which devices."""

import itertools
import os
import re
from dataclasses import dataclass
from pathlib import Path

from cavvy.engine.processes import actors
from cavvy.engine.processes.workers import ALLOWANCE, Host, Worker, cores
from cavvy.errors import InputError

_PRELOAD = "cavvy.engine.learners.cohort"
_MOST_THREADS = 4  # Past this, the small products of most agents only get slower.


@dataclass(frozen=True)
class Placement:
    """`workers` cohorts on `devices`, each in a process. One worker means this process.

    A stage that is given fewer cores than were planned has the same cohorts in fewer processes.
    """

    workers: int
    devices: tuple[str, ...] = ("cpu",)

    @classmethod
    def choose(cls, members: int, workers: int | None, device: str) -> "Placement":
        """By default, a worker for each core or for each GPU."""
        devices, allowance, ray = _devices(device), ALLOWANCE.get(), _ray()
        if workers is None and devices != ("cpu",):
            workers = len(devices)
        elif workers is None and allowance:
            workers = allowance.planned
        elif workers is None and ray and members > 1:
            workers = sum(own for own, _ in actors.nodes(ray))
        return cls(min(workers or cores(), members), devices)

    @property
    def processes(self) -> int:
        allowance = ALLOWANCE.get()
        room = allowance.cores // self.threads if allowance else self.workers
        return min(self.workers, max(room, len(self.devices)))

    @property
    def spare_cores(self) -> int:
        return self.threads if self._cluster else max(1, cores() // self.processes)

    @property
    def threads(self) -> int:
        """A cohort's threads."""
        if allowance := ALLOWANCE.get():
            return min(max(1, allowance.planned // self.workers), allowance.threads)
        return 1 if self._cluster else min(max(1, cores() // self.workers), most_threads())

    def start(self) -> list[Host]:
        """Start the workers. They import torch while the caller does."""
        if ray := self._cluster:
            on_gpu = self.devices != ("cpu",)
            return actors.start(ray, _PRELOAD, self.processes, self.threads, on_gpu)
        if self.processes == 1:
            return [Host()]
        return [Worker(_PRELOAD, self.threads) for _ in range(self.processes)]

    def set_apart(self, hosts: list[Host]) -> None:
        """Replace the processes that may have opened an environment which each can open once."""
        for number, host in enumerate(hosts):
            if type(host) is Host or (isinstance(host, Worker) and host.is_used):
                host.close()
                hosts[number] = Worker(_PRELOAD, self.threads)

    @property
    def _cluster(self) -> str | None:
        return _ray() if self.workers > 1 or self.devices != ("cpu",) else None


def most_threads() -> int:
    """A user's `OMP_NUM_THREADS` sets it."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return (limit.isdigit() and int(limit)) or _MOST_THREADS


def gpu_numbers(device: str) -> list[int]:
    """The GPUs that a `device` option names."""
    if not re.fullmatch(r"auto|cpu|cuda(:\d+(,\d+)*)?", device):
        message = f"'device' should be auto, cpu, cuda, cuda:N or cuda:N,N,..., not '{device}'."
        raise InputError(message, "device")
    return [] if device == "cpu" else [int(number) for number in re.findall(r"\d+", device)] or [0]


def visible_gpus() -> tuple[str, ...]:
    """This machine's GPUs, as `CUDA_VISIBLE_DEVICES` would name them."""
    given = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = map(str, range(gpu_count())) if given is None else given.replace(" ", "").split(",")
    return tuple(itertools.takewhile(lambda name: name and not name.startswith("-"), names))


def _ray() -> str | None:
    allowance = ALLOWANCE.get()
    return allowance.ray if allowance else os.environ.get("CAVVY_RAY_ADDRESS") or None


def _devices(device: str) -> tuple[str, ...]:
    numbers, allowance = gpu_numbers(device), ALLOWANCE.get()
    if numbers and allowance:  # A stage sees only the devices that are its own.
        numbers = list(range(allowance.gpus))
    if numbers and (ray := _ray()):  # And so does an actor.
        has_none = device == "auto" and not any(gpus for _, gpus in actors.nodes(ray))
        return ("cpu",) if has_none else ("cuda:0",) * len(numbers)
    count = gpu_count() if numbers else 0
    if not numbers or (device == "auto" and not count):
        return ("cpu",)
    if max(numbers) >= count:
        found = f"only {count}" if count else "no"
        raise InputError(f"Cannot use {device}: torch finds {found} CUDA devices.", "device")
    return tuple(f"cuda:{number}" for number in numbers)


def gpu_count() -> int:
    # Without a driver the answer is known before torch is imported, so workers can start sooner.
    if not any(Path(file).exists() for file in ("/dev/nvidiactl", "/dev/dxg", "/dev/kfd")):
        return 0
    import torch

    return torch.cuda.device_count()
