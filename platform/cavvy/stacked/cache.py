"""Machine code on disk, so that it is built once for all of a machine's processes."""

import contextlib
import hashlib
import os
from collections.abc import Callable
from pathlib import Path

from cavvy.files import write_whole

_DIGEST_SIZE = 32


def cached(name: str, build: Callable[[], bytes]) -> bytes:
    """The file `name` from a cache folder, or else built, and kept in the first that takes it.

    While one process builds it, the others wait.
    """
    paths = [folder / name for folder in _cache_folders()]
    if code := next(filter(None, map(_read, paths)), None):
        return code
    import filelock  # It is slow to import.

    for path in paths:
        lock = filelock.FileLock(f"{path}.lock")
        try:
            lock.acquire()
        except OSError:
            continue
        try:
            if not (code := _read(path)):
                _write(path, code := build())
            return code
        finally:
            lock.release()
    return build()


def processor() -> tuple[str, str]:
    """The name and features of the CPU to compile for. numba's variables can name another."""
    from llvmlite import binding as llvm

    if name := os.environ.get("NUMBA_CPU_NAME"):
        return name, os.environ.get("NUMBA_CPU_FEATURES", "")
    try:
        return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot list the features on every system.
        return llvm.get_host_cpu_name(), ""


def _cache_folders() -> list[Path]:
    """The folder that the user names, or else one beside the source and one in the user's home."""
    if named := os.environ.get("CAVVY_CACHE") or os.environ.get("NUMBA_CACHE_DIR"):
        return [Path(named)]
    folders = [Path(__file__).with_name("__pycache__")]
    with contextlib.suppress(RuntimeError):  # There may be no home folder.
        folders.append(Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cavvy")
    return folders


def _read(path: Path) -> bytes | None:
    """The cached code, unless it is missing or damaged."""
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    digest, code = stored[:_DIGEST_SIZE], stored[_DIGEST_SIZE:]
    return code if hashlib.sha256(code).digest() == digest else None


def _write(path: Path, code: bytes) -> None:
    with contextlib.suppress(OSError):  # A full disk costs only the next run's time.
        write_whole(path, hashlib.sha256(code).digest() + code)
