"""Writing outside the workspace: whole or not at all, and over nothing."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from cavvy.errors import InputError
from cavvy.inputs import user_path


@contextlib.contextmanager
def new_path(target: str | Path) -> Iterator[Path]:
    """A hidden place to write a file or folder, which becomes `target` if nothing goes wrong."""
    path = user_path(target).absolute()
    missing: list[Path] = []
    try:
        _require_absent(path, target)
        missing = [folder for folder in path.parents if not folder.exists()]
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=path.parent) as scratch:
            yield (partial := Path(scratch, path.name))
            _require_absent(path, target)
            partial.rename(path)
    except OSError as error:
        raise InputError(f"Could not write {target}: {error.strerror or error}.", "to") from None
    finally:
        for folder in missing:
            with contextlib.suppress(OSError):
                folder.rmdir()


def _require_absent(path: Path, target: str | Path) -> None:
    if os.path.lexists(path):
        raise InputError(f"{target} exists, and Cavvy overwrites nothing. Name another.", "to")
