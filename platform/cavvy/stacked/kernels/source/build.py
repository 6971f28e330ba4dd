"""Compile the kernels into one object file that needs neither numba nor Python to run."""

import ctypes
from typing import Any

import numba
from llvmlite import binding as llvm
from numba import types

from cavvy.stacked.kernels.interface import SIGNATURES
from cavvy.stacked.kernels.source import passes, steps
from cavvy.stacked.kernels.source.vectors import OPTIONS

_KERNELS = passes.forward, passes.forward_few, passes.backward, steps.step, steps.blend
_TYPES = {
    ctypes.c_int64: types.int64,
    ctypes.c_double: types.float64,
    ctypes.c_void_p: types.CPointer(types.int64),
}


def _entry(name: str, part: Any, wrapper: str) -> str:
    """IR for a C function that calls what numba's `wrapper` wraps. Kernels never raise.

    numba's functions take two leading pointers, for the result and for an exception.
    """
    inner = wrapper.removeprefix("cfunc.")
    kinds = [argument.type for argument in part.get_function(wrapper).arguments]
    arguments = ", ".join(f"{kind} %a{index}" for index, kind in enumerate(kinds))
    return f"""
        target triple = "{part.triple}"
        target datalayout = "{part.data_layout}"
        declare i32 @"{inner}"(ptr, ptr, {arguments})
        define void @cavvy_{name}({arguments}) {{
            %result = alloca ptr
            %exception = alloca ptr
            call i32 @"{inner}"(ptr %result, ptr %exception, {arguments})
            ret void
        }}
    """


def object_code(machine: Any) -> bytes:
    """Machine code for an LLVM target machine, with a symbol for each name in `SIGNATURES`."""
    module = llvm.parse_assembly("")
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    for kernel in _KERNELS:
        signature = types.void(*[_TYPES[kind] for kind in SIGNATURES[kernel.__name__]])
        function = numba.cfunc(signature, **OPTIONS)(kernel)
        part = llvm.parse_assembly(function.inspect_llvm())
        part.link_in(llvm.parse_assembly(_entry(kernel.__name__, part, function.native_name)))
        module.link_in(part)

    # Once the rest is private, LLVM drops numba's wrappers, which call Python to report errors.
    for value in [*module.functions, *module.global_variables]:
        if not value.is_declaration and not value.name.startswith("cavvy_"):
            value.linkage = "internal"
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_unrolling = False
    builder = llvm.create_pass_builder(machine, tuning)
    builder.getModulePassManager().run(module, builder)

    outside = [f.name for f in module.functions if f.is_declaration and f.name[:5] != "llvm."]
    if outside:
        raise RuntimeError(f"Cached code cannot call {', '.join(outside)}.")
    return bytes(machine.emit_object(module))
