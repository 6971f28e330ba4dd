"""SIMD vectors and addresses as numba types. LLVM maps them to each processor's registers."""

import operator
from collections.abc import Callable
from typing import Any, TypeVar

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from cavvy.stacked.cache import processor

Floats = Any
"""The address of float32 values. It can be indexed, and adding n moves it on by n values."""
Vector = Any
"""`LANES` float32 values, with +, -, * and /. A number in place of a vector fills every lane."""
Function = TypeVar("Function", bound=Callable[..., Any])

LANES = 16 if "+avx512f" in processor()[1] else 8
OPTIONS = {"error_model": "numpy", "_nrt": False}
FLOAT, INDEX = ir.FloatType(), ir.IntType(32)
VECTOR = ir.VectorType(FLOAT, LANES)


class _FloatsType(types.CPointer):  # type: ignore[misc]
    pass


class _VectorType(types.Type):  # type: ignore[misc]
    pass


floats, vector = _FloatsType(types.float32), _VectorType("float32_vector")
register_model(_FloatsType)(models.PointerModel)
register_model(_VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, VECTOR))


def compiled(function: Function) -> Function:
    """Make `function` callable from other kernels."""
    jit = numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **OPTIONS)
    return jit(function)  # type: ignore[no-any-return]


def instruction(result: Any, *parameters: Any) -> Callable[[Callable[..., Any]], Any]:
    """Turn `emit(builder, *values)`, which writes LLVM IR, into a function for kernels."""

    def define(emit: Callable[..., Any]) -> Any:
        def convert(context: Any, builder: Any, value: Any, given: Any, wanted: Any) -> Any:
            if wanted == vector and given != vector:
                return splat(builder, context.cast(builder, value, given, types.float32), LANES)
            return context.cast(builder, value, given, wanted)

        def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
            values = cgutils.unpack_tuple(builder, packed[0])
            arguments = zip(values, signature.args[0], parameters, strict=True)
            value = emit(builder, *[convert(context, builder, *each) for each in arguments])
            return context.get_dummy_value() if value is None else value

        def typer(context: Any, *given: Any) -> Any:
            return result(types.StarArgTuple.from_types(given)), generate

        return intrinsic(typer)

    return define


def splat(builder: Any, value: Any, width: int) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, width)(ir.Undefined), value, INDEX(0))
    return builder.shuffle_vector(first, first, ir.VectorType(INDEX, width)(None))


def call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


def emit_multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return call(builder, f"llvm.fmuladd.v{a.type.count}f32", a.type, a, b, c)


def emit_load(builder: Any, address: Any, width: int = LANES) -> Any:
    kind = ir.VectorType(FLOAT, width)
    return builder.load(builder.bitcast(address, kind.as_pointer()), align=4, typ=kind)


def emit_store(builder: Any, address: Any, values: Any) -> None:
    builder.store(values, builder.bitcast(address, values.type.as_pointer()), align=4)


def _mask(builder: Any, count: Any) -> Any:
    lanes = ir.VectorType(INDEX, LANES)(list(range(LANES)))
    return builder.icmp_signed("<", lanes, splat(builder, builder.trunc(count, INDEX), LANES))


def emit_load_first(builder: Any, address: Any, count: Any) -> Any:
    """The first `count` lanes, and zeros. Memory beyond them is not touched."""
    name = f"llvm.masked.load.v{LANES}f32.p0"
    return call(builder, name, VECTOR, address, INDEX(4), _mask(builder, count), VECTOR(None))


def emit_store_first(builder: Any, address: Any, values: Any, count: Any) -> None:
    name = f"llvm.masked.store.v{LANES}f32.p0"
    call(builder, name, ir.VoidType(), values, address, INDEX(4), _mask(builder, count))


load = instruction(vector, floats)(emit_load)
store = instruction(types.void, floats, vector)(emit_store)
_load_first = instruction(vector, floats, types.int64)(emit_load_first)
_store_first = instruction(types.void, floats, vector, types.int64)(emit_store_first)
multiply_add = instruction(vector, vector, vector, vector)(emit_multiply_add)
filled = instruction(vector, vector)(lambda builder, values: values)
floats_at = instruction(floats, types.int64)(
    lambda builder, address: builder.inttoptr(address, FLOAT.as_pointer())
)
integers_at = instruction(types.CPointer(types.int64), types.int64)(
    lambda builder, address: builder.inttoptr(address, ir.IntType(64).as_pointer())
)
byte_at = instruction(types.uint8, types.int64)(
    lambda builder, address: builder.load(builder.inttoptr(address, ir.IntType(8).as_pointer()))
)


@compiled
def load_up_to(address: Floats, count: int) -> Vector:
    return load(address) if count >= LANES else _load_first(address, count)


@compiled
def store_up_to(address: Floats, values: Vector, count: int) -> None:
    if count >= LANES:
        store(address, values)
    else:
        _store_first(address, values, count)


@instruction(vector, vector, vector, vector, vector)
def if_less(builder: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """`then` in the lanes where `left < right`. A comparison with NaN gives `otherwise`."""
    return builder.select(builder.fcmp_ordered("<", left, right), then, otherwise)


@instruction(vector, vector)
def sqrt(builder: Any, values: Any) -> Any:
    return call(builder, f"llvm.sqrt.v{LANES}f32", VECTOR, values)


@instruction(types.float64, types.float64)
def scalar_sqrt(builder: Any, value: Any) -> Any:
    return call(builder, "llvm.sqrt.f64", value.type, value)


@instruction(vector, vector)
def magnitude(builder: Any, values: Any) -> Any:
    return call(builder, f"llvm.fabs.v{LANES}f32", VECTOR, values)


@instruction(types.float32, vector)
def total(builder: Any, values: Any) -> Any:
    """The sum of the lanes, by adding halves."""
    for shift in reversed(range(LANES.bit_length() - 1)):
        partners = ir.VectorType(INDEX, LANES)([lane ^ 1 << shift for lane in range(LANES)])
        values = builder.fadd(values, builder.shuffle_vector(values, values, partners))
    return builder.extract_element(values, INDEX(0))


def _define_operator(symbol: Any, kind: Any, other: Any, emit: Callable[..., Any]) -> None:
    apply = instruction(kind, kind, other)(emit)

    def choose(left, right):  # type: ignore[no-untyped-def]
        return (lambda left, right: apply(left, right)) if left == kind else None

    overload(symbol, jit_options=OPTIONS)(choose)


_define_operator(operator.add, floats, types.int64, lambda builder, at, n: builder.gep(at, [n]))
_define_operator(operator.add, vector, vector, ir.IRBuilder.fadd)
_define_operator(operator.sub, vector, vector, ir.IRBuilder.fsub)
_define_operator(operator.mul, vector, vector, ir.IRBuilder.fmul)
_define_operator(operator.truediv, vector, vector, ir.IRBuilder.fdiv)
