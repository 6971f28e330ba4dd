"""Cohorts on other machines: a host that is a Ray actor."""

import contextlib
import importlib
import itertools
import logging
import os
import signal
import socket
import sys
import tempfile
import threading
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from cavvy.engine.processes.serving import answer_to
from cavvy.engine.processes.status import hang_seconds
from cavvy.engine.processes.workers import Call, Host, pack_message, unpack_message
from cavvy.errors import CavvyError, InputError
from cavvy.outages import Outage
from cavvy.references import copies
from cavvy.references.objects import ImportContext, search_in, searched_folders, strings_in
from cavvy.registry.local_files import local_files

_STORAGE_VARIABLES = ("AWS_", "FSSPEC_", "PG")
_SILENT_WAITS = 10


def storage_variables() -> dict[str, str]:
    """The keys to the stores. They travel in calls, since Ray shows a runtime environment."""
    return {k: value for k, value in os.environ.items() if k.startswith(_STORAGE_VARIABLES)}


def connect(address: str) -> Any:
    """Ray, joined to a cluster that is already running. This never starts one."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        import ray
    except ImportError:
        raise InputError("Ray needs an extra: pip install 'cavvy[ray]'") from None
    if ray.is_initialized():
        return ray
    handler = signal.getsignal(signal.SIGTERM)
    try:
        if address != "auto":  # Ray itself would try for many minutes.
            parts = urlsplit(address if "://" in address else f"//{address}")
            if not parts.hostname or not parts.port:
                raise ValueError("It should be HOST:PORT, ray://HOST:PORT or auto.")
            socket.create_connection((parts.hostname, parts.port), timeout=10).close()
        ray.init(address, logging_level=logging.ERROR, log_to_driver=True)
    except Exception as error:
        raise InputError(f"Could not join the Ray cluster at {address}. {error}") from None
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)  # Ray's own would exit without a checkpoint.
    return ray


def nodes(address: str) -> list[tuple[int, int]]:
    """The cores and GPUs of each living node."""
    living = [node["Resources"] for node in connect(address).nodes() if node["Alive"]]
    return [(int(own.get("CPU", 0)), int(own.get("GPU", 0))) for own in living]


def start(address: str, preload: str, count: int, threads: int, gpu: bool) -> list[Host]:
    """Up to `count` actors, as many as the cluster can hold, spread over its nodes.

    They are placed all at once, or two populations could each wait for the other's cores. Each
    starts to import `preload` at once.
    """
    ray = connect(address)

    def room() -> int:
        fitting = [(cores // threads, gpus) for cores, gpus in nodes(address)]
        return sum(min(own) if gpu else own[0] for own in fitting)

    waits = itertools.count(1)
    while True:
        if not any(gpus if gpu else cores for cores, gpus in nodes(address)):
            raise InputError(f"No node of the Ray cluster has a {'GPU' if gpu else 'CPU'}.")
        if not room():  # No node has that many cores, so the threads have to share.
            threads = 1
        size = max(1, min(count, room()))
        bundle = {"CPU": threads, "GPU": 1} if gpu else {"CPU": threads}
        group = ray.util.placement_group([bundle] * size, strategy="SPREAD")
        while size <= room():
            if group.wait(1):
                return [Actor(ray, group, number, bundle, preload) for number in range(size)]
            if next(waits) == _SILENT_WAITS:
                print("Waiting for other work to leave room in the Ray cluster.", file=sys.stderr)
        ray.util.remove_placement_group(group)  # A node has left meanwhile.


class Actor(Host):
    def __init__(
        self, ray: Any, group: Any, number: int, bundle: dict[str, int], preload: str
    ) -> None:
        from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

        self._ray, self._group, self._is_last = ray, group, number == group.bundle_count - 1
        node = ray.util.placement_group_table(group)["bundles_to_node_id"][number]
        self.machine = f"{node}/{number}" if "GPU" in bundle else node
        self._actor = (
            ray.remote(_Resident)
            .options(
                num_cpus=bundle["CPU"],
                num_gpus=bundle.get("GPU", 0),
                scheduling_strategy=PlacementGroupSchedulingStrategy(group, number),
            )
            .remote(preload, storage_variables() | {"CAVVY_HANG_SECONDS": str(hang_seconds())})
        )
        self._answers: list[Any] = []

    def prepare(self, data: Any, live: bytes | None = None) -> None:
        folders, import_context = [Path.cwd(), *searched_folders()], ImportContext.pack(data)
        import_context = replace(import_context, live=live or import_context.live)
        texts = [*strings_in(data), *map(str, import_context.files)]
        named = copies.copies() or {f for folder in folders for f in local_files(texts, folder)}
        files = {str(copies.original(file)): file.read_bytes() for file in named}
        self._actor.prepare.remote(files, list(map(copies.original, folders)), import_context)

    def send(self, key: int, action: str | Callable[..., Any], *args: Any) -> None:
        self._answers.append(self._actor.call.remote(pack_message(Call(key, action, args))))

    def receive(self) -> Any:
        try:
            answer = unpack_message(self._ray.get(self._answers.pop(0)))
        except self._ray.exceptions.RayError as error:
            raise Outage(f"A Ray actor or its node died ({type(error).__name__}).") from error
        if isinstance(answer, CavvyError):
            raise answer
        return answer

    def abandon(self) -> None:
        self._answers.clear()

    def close(self) -> None:
        with contextlib.suppress(self._ray.exceptions.RayError):
            self._ray.get(self._actor.close.remote(), timeout=5)
        self._ray.kill(self._actor)
        if self._is_last:
            self._ray.util.remove_placement_group(self._group)


class _Resident:
    """What lives in the actor's process."""

    def __init__(self, preload: str, variables: dict[str, str]) -> None:
        os.environ.update(variables)
        self._host, self._import_context = Host(), list[ImportContext]()
        self._folder = tempfile.TemporaryDirectory(prefix="cavvy-")
        importlib.import_module(preload)

    def prepare(
        self, files: dict[str, bytes], folders: list[Path], import_context: ImportContext
    ) -> None:
        copies.unpack(files, Path(self._folder.name))
        for folder in folders:
            search_in(folder)
        self._import_context.append(replace(import_context, path=list(sys.path)))

    def call(self, payload: bytes) -> bytes | None:
        return answer_to(payload, self._host, self._import_context)

    def close(self) -> None:
        self._host.close()
        self._folder.cleanup()
