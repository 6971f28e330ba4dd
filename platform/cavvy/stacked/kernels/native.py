"""Load the kernels' machine code, compiling it first if no cache has it.

numba's own cache would import numba and SciPy in every process, which takes over half a second.
This one holds an object file and needs only llvmlite. Fresh and cached runs load the same bytes.
"""

import contextlib
import ctypes
import functools
import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from cavvy.files import write_whole
from cavvy.stacked.kernels.interface import SIGNATURES, processor

_PACKAGE = Path(__file__).parent
_DIGEST_SIZE = 32


@functools.cache
def kernel(name: str) -> Callable[..., None]:
    """The function `name` of `source/`. It holds the GIL, so threads can share scratch memory."""
    engine = _engine()
    function = ctypes.PYFUNCTYPE(None, *SIGNATURES[name])(
        engine.get_function_address(f"cavvy_{name}")
    )
    function.engine = engine  # type: ignore[attr-defined]  # The code lives as long as its engine.
    return function


@functools.cache
def _engine() -> Any:
    from llvmlite import binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    machine = target.create_target_machine(*processor(), opt=3, jit=True)
    name = _file_name(machine.triple, processor(), llvm.llvm_version_info)
    code = cached(name, lambda: _compile(machine))
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine


def _compile(machine: Any) -> bytes:
    try:
        from cavvy.stacked.kernels.source.build import object_code

        return object_code(machine)
    except Exception as error:
        raise RuntimeError(
            "numba could not compile the fused kernels. Set CAVVY_KERNELS=0 to run without them."
        ) from error


def cached(name: str, build: Callable[[], bytes]) -> bytes:
    """The file `name` from a cache folder, or else built, and kept in the first that takes it."""
    paths = [folder / name for folder in _cache_folders()]
    for path in paths:
        if code := _read(path):
            return code
    code = build()
    for path in paths:
        if _write(path, code):
            break
    return code


def _file_name(*target: object) -> str:
    digest = hashlib.sha256(repr(target).encode())
    for path in sorted(_PACKAGE.rglob("*.py")):
        digest.update(path.read_bytes())
    return f"cavvy-kernels-{digest.hexdigest()[:24]}.bin"


def _cache_folders() -> list[Path]:
    """Where numba would cache: the folder named, or else beside the source or in the user's."""
    if named := os.environ.get("NUMBA_CACHE_DIR"):
        return [Path(named)]
    folders = [_PACKAGE / "__pycache__"]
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


def _write(path: Path, code: bytes) -> bool:
    """Store the code whole or not at all, since another process may be doing the same."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, hashlib.sha256(code).digest() + code)
    except OSError:
        return False
    return True
