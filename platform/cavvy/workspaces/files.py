"""Copying artifacts from one store to another."""

from concurrent.futures import ThreadPoolExecutor

from cavvy.errors import RunError
from cavvy.store.artifacts import Artifact

_AT_ONCE = 4


def copy_files(folder: Artifact, store: Artifact) -> list[int]:
    """Copy a folder's files to the same paths in another store, and return their sizes."""
    files = (own for own in folder.files() if not own.path.endswith(".partial"))
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        return list(pool.map(lambda file: _copy_file(file, store), files))


def _copy_file(file: Artifact, store: Artifact) -> int:
    data, twin = file.read(), Artifact(store.root, file.path)
    if twin.write(data) != twin.digest():
        raise RunError(f"{twin} does not read back as it was written.")
    return len(data)
