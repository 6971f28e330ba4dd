"""Files in the artifact store. Each is written whole or not at all."""

import errno
import functools
import hashlib
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import fsspec

from cavvy.errors import CavvyError, InputError, RunError, damaged
from cavvy.files import write_whole
from cavvy.outages import Outage, disk_full, read_only

if TYPE_CHECKING:
    from cavvy.stacked import State


@dataclass(frozen=True, repr=False)
class Artifact:
    """A path below the artifact folder, which may be any fsspec URL."""

    root: str
    path: str = ""

    def __truediv__(self, name: str) -> "Artifact":
        return Artifact(self.root, f"{self.path}/{name}")

    def __repr__(self) -> str:
        return re.sub(r"(://[^:/]*):.*@", r"\1@", self.root) + self.path

    @property
    def is_local(self) -> bool:
        return "://" not in self.root or self.root.startswith("file://")

    def require_reachable(self) -> None:
        """Find out about a wrong address, keys or rights before there is anything to lose."""
        if self.is_local:
            require_writable(Path(self.root.removeprefix("file://")))
        else:
            _require_reachable(self)

    def write(self, data: bytes) -> str:
        """Replace the file, and return its SHA-256."""
        with explained(Artifact(self.root)), self._located() as (system, path):
            if "s3" not in system.protocol:
                system.makedirs(path.rpartition("/")[0], exist_ok=True)
            if self.is_local:
                write_whole(Path(path), data)
            else:
                system.pipe_file(path, data)  # Object stores publish an upload once it is whole.
        return hashlib.sha256(data).hexdigest()

    def read(self) -> bytes:
        with self._located() as (system, path):
            return bytes(system.cat_file(path))

    def read_checked(self, digest: str, kind: str) -> bytes:
        """The file, if it still has this SHA-256."""
        with suppress(FileNotFoundError):
            if hashlib.sha256(data := self.read()).hexdigest() == digest:
                return data
        raise damaged(kind, self)

    def digest(self) -> str | None:
        """The file's SHA-256, or None if it is missing."""
        try:
            return hashlib.sha256(self.read()).hexdigest()
        except FileNotFoundError:
            return None

    def write_tensors(self, state: "State", manifest: str | None = None) -> str:
        import safetensors.torch
        import torch

        dense = {
            key: value.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
            for key, value in state.items()
        }
        return self.write(safetensors.torch.save(dense, {"cavvy": manifest} if manifest else None))

    def read_tensors(self) -> "State":
        import safetensors.torch

        return safetensors.torch.load(self.read())

    def names(self) -> list[str]:
        """What this folder holds."""
        return list(self._entries())

    def files(self) -> Iterator["Artifact"]:
        """Every file below this folder."""
        for name, is_folder in self._entries().items():
            yield from (self / name).files() if is_folder else [self / name]

    def remove(self) -> None:
        """Delete the file, or the folder with all that it holds."""
        # Not `rm`, which would read brackets and stars in the workspace's path as a pattern.
        with explained(self), self._located() as (system, path), suppress(FileNotFoundError):
            if not system.isdir(path):
                system.rm_file(path)
                return
            for name in self.names():
                (self / name).remove()
            if "s3" not in system.protocol:  # There, a folder is only part of its files' names.
                system.rmdir(path)

    def _entries(self) -> dict[str, bool]:
        with self._located() as (system, path), suppress(FileNotFoundError):
            listed = {own["name"].rstrip("/"): own["type"] for own in system.ls(path, detail=True)}
            listed.pop(path, None)
            return {name.rpartition("/")[2]: kind == "directory" for name, kind in listed.items()}
        return {}

    @contextmanager
    def _located(self) -> Iterator[tuple[Any, str]]:
        if "://" not in self.root:
            yield fsspec.filesystem("file"), self.root + self.path
            return
        if os.environ.get("AWS_ENDPOINT_URL"):  # Or missing keys would be sought in Amazon's cloud.
            os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
        try:
            # Other machines write here too, so no listing may be remembered.
            system, root = fsspec.core.url_to_fs(self.root, use_listings_cache=False)
        except (ImportError, ValueError) as error:
            is_s3 = self.root.startswith("s3")
            cause = "It needs an extra: pip install 'cavvy[s3]'" if is_s3 else error
            raise InputError(f"Cannot keep artifacts in {Artifact(self.root)}. {cause}") from None
        try:
            yield system, root.rstrip("/") + self.path
        except (FileNotFoundError, CavvyError):
            raise
        except Exception as error:  # Each store's client has errors of its own.
            if self.is_local:
                raise
            kind = RunError if isinstance(error, PermissionError) else Outage
            raise kind(f"Could not reach {self}: {type(error).__name__}: {error}") from None


@contextmanager
def explained(place: object) -> Iterator[None]:
    """Turn the system's refusal to write at a place into a message."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise disk_full(place) from error
        if error.errno in (errno.EROFS, errno.EACCES, errno.EPERM):
            raise read_only(place) from error
        raise


def require_writable(path: Path) -> None:
    """Of a file or folder that may not exist yet. This makes nothing."""
    nearest = next(own for own in (path, *path.parents) if os.path.exists(own))  # noqa: PTH110
    if not os.access(nearest, os.W_OK):
        raise read_only(nearest)


@functools.cache
def _require_reachable(root: Artifact) -> None:
    probe = root / f"probe-{secrets.token_hex(8)}"
    try:
        probe.write(b"")
        probe.remove()
    except (RunError, FileNotFoundError) as error:
        cause = str(error).removeprefix(f"Could not reach {probe}: ")
        raise InputError(f"Cannot keep artifacts in {root}. {cause}") from error
