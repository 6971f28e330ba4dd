"""Zip archives from other tools. Nothing is extracted, and damage gets a message."""

import contextlib
import io
import lzma
import os
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from cavvy import InputError

_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    tokenize.TokenError,
    EOFError,
    OSError,
    OverflowError,
    RuntimeError,
    SyntaxError,
    TypeError,
    ValueError,
)


def memory_limit() -> int:
    """The most bytes that one file may take once it is unpacked: half of the machine's memory."""
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // 2


class Archive:
    """A zip that keeps no file open. With `data`, `path` only names it in messages."""

    def __init__(self, path: Path, kind: str, data: bytes | None = None) -> None:
        self.path, self.data = path, data
        if data is None and not path.is_file():
            raise InputError(f"There is no file {path}.")
        with self._reporting(f"{path} is damaged, cut short or not {kind}"), self._zip() as archive:
            self._sizes = {entry.filename: entry.file_size for entry in archive.infolist()}
            methods = {entry.compress_type for entry in archive.infolist()}
            # In a zip that is cut short, the index that is found may be that of a zip inside it.
            if min((entry.header_offset for entry in archive.infolist()), default=0):
                raise ValueError("its index is missing")
        if methods - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
            raise InputError(f"{path} is not {kind}: those are never compressed in this way.")
        if (total := sum(self._sizes.values())) > memory_limit():
            raise InputError(
                f"{path} would unpack to {total / 2**30:,.1f} GiB, which is more than half of "
                "this machine's memory."
            )
        self.names = list(self._sizes)

    def size(self, name: str) -> int:
        return self._sizes[name]

    def read(self, name: str) -> bytes:
        with self.open(name) as file:
            return file.read(self.size(name))

    @contextlib.contextmanager
    def open(self, name: str) -> Iterator[IO[bytes]]:
        """An entry. What goes wrong while it is read is reported as damage."""
        if name not in self._sizes:
            raise InputError(f"{self.path} is incomplete: it has no '{name}'.")
        with (
            self._reporting(f"'{name}' in {self.path} is damaged or cut short"),
            self._zip() as archive,
            archive.open(name) as file,
        ):
            yield file

    def _zip(self) -> zipfile.ZipFile:
        return zipfile.ZipFile(self.path if self.data is None else io.BytesIO(self.data))

    @staticmethod
    @contextlib.contextmanager
    def _reporting(message: str) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except _DAMAGE as error:
            raise InputError(f"{message}: {str(error).rstrip('.') or 'it ends early'}.") from error
