"""Zip archives from other tools. Nothing is extracted, and damage gets a message."""

import contextlib
import io
import lzma
import math
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from cavvy.errors import InputError
from cavvy.inputs.memory import require_memory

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


class Archive:
    """A zip that keeps no file open. With `data`, `path` only names it in messages."""

    def __init__(self, path: Path, kind: str, data: bytes | None = None) -> None:
        self.path, self.data = path, data
        if data is None and not path.is_file():
            raise InputError(f"There is no file {path}.")
        with self._reporting(f"{path} is damaged, cut short or not {kind}"), self._zip() as archive:
            self._sizes = {entry.filename: entry.file_size for entry in archive.infolist()}
            self.unpacked_size = sum(entry.file_size for entry in archive.infolist())
            methods = {entry.compress_type for entry in archive.infolist()}
            # In a zip that is cut short, the index that is found may be that of a zip inside it.
            if min((entry.header_offset for entry in archive.infolist()), default=0):
                raise ValueError("its index is missing")
        if methods - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
            raise InputError(f"{path} is not {kind}: those are never compressed in this way.")
        require_memory(self.unpacked_size, path)
        self.names = list(self._sizes)

    def size(self, name: str) -> int:
        return self._sizes[name]

    def read(self, name: str) -> bytes:
        with self.open(name) as file:
            return file.read(self.size(name))

    def array(self, name: str, unpickle: Callable[[bytes, str], Any]) -> Any:
        """An entry in NumPy's format. `unpickle` gets the bytes and the name of one of objects."""
        import numpy as np

        npy, where = np.lib.format, f"'{name.removesuffix('.npy')}' in {self.path}"
        with self.open(name) as file:
            is_old = npy.read_magic(file) == (1, 0)
            read_header = npy.read_array_header_1_0 if is_old else npy.read_array_header_2_0
            shape, _, dtype = read_header(file)
            if not dtype.hasobject:
                held = self.size(name) - file.tell()
                if not dtype.itemsize or math.prod(shape) * dtype.itemsize != held:
                    raise InputError(
                        f"{where} is damaged or cut short: it claims shape {shape} of {dtype}, "
                        f"but holds {held:,} bytes."
                    )
                file.seek(0)
                return npy.read_array(file, allow_pickle=False)
            array = unpickle(file.read(self.size(name)), where)
        if not isinstance(array, np.ndarray) or array.shape != shape:
            raise InputError(f"{where} is damaged: its pickle is not an array of shape {shape}.")
        return array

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
