"""Files that are written whole or not at all: first under another name, and then renamed."""

import contextlib
import os
import secrets
import tempfile
from collections.abc import Iterator
from pathlib import Path

from cavvy.errors import InputError
from cavvy.inputs import user_path


def write_whole(path: Path, data: bytes) -> None:
    """Make or replace a file. A process that is killed meanwhile leaves one named `*.partial`."""
    partial = path.with_name(f"{path.name}.{secrets.token_hex(4)}.partial")
    with _renamed(partial, path), partial.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


@contextlib.contextmanager
def new_path(target: str | Path, overwrite: bool = False) -> Iterator[Path]:
    """A hidden place to write a file or folder, which becomes `target` if nothing goes wrong."""
    path = user_path(target).absolute()
    missing: list[Path] = []

    def require_free() -> None:
        if not overwrite and os.path.lexists(path):
            raise InputError(f"{target} exists, and Cavvy overwrites nothing. Name another.", "to")

    try:
        require_free()
        missing = [folder for folder in path.parents if not folder.exists()]
        path.parent.mkdir(parents=True, exist_ok=True)
        with (
            tempfile.TemporaryDirectory(prefix=".partial-", dir=path.parent) as scratch,
            _renamed(partial := Path(scratch, path.name), path),
        ):
            yield partial
            require_free()
    except OSError as error:
        raise InputError(f"Could not write {target}: {error.strerror or error}.", "to") from None
    finally:
        for folder in missing:
            with contextlib.suppress(OSError):
                folder.rmdir()


@contextlib.contextmanager
def _renamed(partial: Path, path: Path) -> Iterator[None]:
    try:
        yield
        partial.replace(path)
    except BaseException:
        with contextlib.suppress(OSError):
            partial.unlink()
        raise
