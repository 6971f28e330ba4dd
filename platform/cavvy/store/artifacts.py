"""Files in the artifact store. Each is written whole or not at all."""

import hashlib
import os
import secrets
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import fsspec

if TYPE_CHECKING:
    from cavvy.stacked import State


@dataclass(frozen=True)
class Artifact:
    """A path below the artifact folder, which may be any fsspec URL."""

    root: str
    path: str = ""

    def __truediv__(self, name: str) -> "Artifact":
        return Artifact(self.root, f"{self.path}/{name}")

    def __str__(self) -> str:
        return self.root + self.path

    def write(self, data: bytes) -> str:
        """Replace the file, and return its SHA-256."""
        system, path = self._locate()
        system.makedirs(path.rpartition("/")[0], exist_ok=True)
        if "file" not in system.protocol:
            system.pipe_file(path, data)  # Object stores publish an upload only once it is whole.
        else:
            partial = f"{path}.{secrets.token_hex(4)}.partial"
            with system.open(partial, "wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            os.replace(partial, path)  # noqa: PTH105
        return hashlib.sha256(data).hexdigest()

    def read(self) -> bytes:
        system, path = self._locate()
        return bytes(system.cat_file(path))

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
        system, path = self._locate()
        if not system.exists(path):
            return []
        return [entry.rpartition("/")[2] for entry in system.ls(path, detail=False)]

    def remove(self) -> None:
        """Delete the file, or the folder with all that it holds."""
        system, path = self._locate()
        if not system.exists(path):
            return
        # Not `rm`, which would read brackets and stars in the workspace's path as a pattern.
        if system.isdir(path):
            for name in self.names():
                (self / name).remove()
            if system.exists(path):
                system.rmdir(path)
        else:
            system.rm_file(path)

    def _locate(self) -> tuple[Any, str]:
        if "://" not in self.root:
            return fsspec.filesystem("file"), self.root + self.path
        system, root = fsspec.core.url_to_fs(self.root)
        return system, root.rstrip("/") + self.path
