"""Load the kernels' machine code, compiling it first if no cache has it.

numba's own cache would import numba and SciPy in every process, which takes over half a second.
This one holds an object file and needs only llvmlite. Fresh and cached runs load the same bytes.
"""

import ctypes
import functools
import hashlib
from pathlib import Path
from typing import Any

from cavvy.stacked.cache import cached, processor
from cavvy.stacked.kernels.interface import SIGNATURES

_PACKAGE = Path(__file__).parent


@functools.cache
def kernel(name: str) -> Any:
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


def _file_name(*target: object) -> str:
    digest = hashlib.sha256(repr(target).encode())
    for path in sorted(_PACKAGE.rglob("*.py")):
        digest.update(path.read_bytes())
    return f"cavvy-kernels-{digest.hexdigest()[:24]}.bin"
