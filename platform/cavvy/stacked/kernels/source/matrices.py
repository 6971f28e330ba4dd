"""Products and transposes of small matrices, a block of registers at a time.

A matrix is an address and a stride: the distance from one row to the next.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from cavvy.stacked.kernels.source import vectors
from cavvy.stacked.kernels.source.vectors import (
    LANES,
    Floats,
    compiled,
    filled,
    floats,
    instruction,
    load,
    load_up_to,
    multiply_add,
    total,
)

# A block's sums, with one row of the right factor, must fit the vector registers.
_WIDE = 64 if LANES == 16 else 16
_WIDE_ROWS = 4 if LANES == 16 else 6
_NARROW_ROWS = 8
_DEPTH = 128  # So many rows of a wide strip stay in the first-level cache.

_integer = types.int64


def _row(builder: Any, matrix: Any, stride: Any, number: int) -> Any:
    return builder.gep(matrix, [builder.mul(stride, stride.type(number))])


def _block_product(rows: int, width: int, ragged: bool) -> Any:
    """An instruction that adds a product to a `[rows, width]` block, summing in registers."""

    @instruction(types.void, floats, _integer, floats, _integer, _integer, floats, *[_integer] * 3)
    def block(builder: Any, *values: Any) -> None:
        out, out_stride, left, left_stride, left_step, right, right_stride, depth, columns = values
        targets = [_row(builder, out, out_stride, row) for row in range(rows)]
        sums = [
            cgutils.alloca_once_value(
                builder,
                vectors.emit_load_first(builder, target, columns)
                if ragged
                else vectors.emit_load(builder, target, width),
            )
            for target in targets
        ]
        factors = [_row(builder, left, left_stride, row) for row in range(rows)]
        with cgutils.for_range(builder, depth) as loop:
            right_row = builder.gep(right, [builder.mul(loop.index, right_stride)])
            column = builder.mul(loop.index, left_step)
            shared = vectors.emit_load(builder, right_row, width)
            for row, running in zip(factors, sums, strict=True):
                factor = builder.load(builder.gep(row, [column]))
                terms = vectors.splat(builder, factor, width), shared, builder.load(running)
                builder.store(vectors.emit_multiply_add(builder, *terms), running)
        for target, running in zip(targets, sums, strict=True):
            if ragged:
                vectors.emit_store_first(builder, target, builder.load(running), columns)
            else:
                vectors.emit_store(builder, target, builder.load(running))

    return block


def _strip_product(block_rows: int, width: int, ragged: bool = False) -> Any:
    """A kernel that adds a product to `width` columns, or to fewer if `ragged`."""
    block, line = _block_product(block_rows, width, ragged), _block_product(1, width, ragged)

    @compiled
    def strip(out: Any, left: Any, right: Any, rows: int, columns: int, depth: int) -> None:
        row = 0
        while row < rows:
            target, factors = out[0] + row * out[1], left[0] + row * left[1]
            if row + block_rows <= rows:
                block(target, out[1], factors, left[1], left[2], right[0], right[1], depth, columns)
                row += block_rows
            else:
                line(target, out[1], factors, left[1], left[2], right[0], right[1], depth, columns)
                row += 1

    return strip


_wide_strip = _strip_product(_WIDE_ROWS, _WIDE)
_narrow_strip = _strip_product(_NARROW_ROWS, LANES)
_ragged_strip = _strip_product(_NARROW_ROWS, LANES, ragged=True)


@compiled
def add_product(out: Any, left: Any, right: Any, rows: int, columns: int, depth: int) -> None:
    """`out[rows, columns] += left[rows, depth] @ right[depth, columns]`.

    `left` has a second stride, between columns, so it can be a transpose. The rows of `right` are
    read up to a whole number of vectors.
    """
    column = 0
    while column < columns:
        rest = columns - column
        target, factors = (out[0] + column, out[1]), (right[0] + column, right[1])
        if rest >= _WIDE:
            for start in range(0, depth, _DEPTH):
                near = left[0] + start * left[2], left[1], left[2]
                part = factors[0] + start * right[1], right[1]
                _wide_strip(target, near, part, rows, rest, min(_DEPTH, depth - start))
        elif rest >= LANES:
            _narrow_strip(target, left, factors, rows, rest, depth)
        else:
            _ragged_strip(target, left, factors, rows, rest, depth)
        column += _WIDE if rest >= _WIDE else LANES


@compiled
def dot(left: Floats, right: Floats, size: int) -> float:
    whole = size & -LANES
    sums = filled(0.0)
    for at in range(0, whole, LANES):
        sums = multiply_add(load(left + at), load(right + at), sums)
    if whole < size:
        rest = size - whole
        sums = multiply_add(load_up_to(left + whole, rest), load_up_to(right + whole, rest), sums)
    return total(sums)  # type: ignore[no-any-return]


@instruction(types.void, floats, _integer, floats, _integer)
def _transpose_block(builder: Any, out: Any, out_stride: Any, source: Any, stride: Any) -> None:
    """Interleaving the top half of the rows with the bottom half, log2(LANES) times, transposes."""
    half = LANES // 2
    order = [lane + side for lane in range(LANES) for side in (0, LANES)]
    picks = [ir.VectorType(vectors.INDEX, LANES)(part) for part in (order[:LANES], order[LANES:])]
    rows = [vectors.emit_load(builder, _row(builder, source, stride, n)) for n in range(LANES)]
    for _ in range(half.bit_length()):
        pairs = zip(rows[:half], rows[half:], strict=True)
        rows = [builder.shuffle_vector(*pair, pick) for pair in pairs for pick in picks]
    for number, row in enumerate(rows):
        vectors.emit_store(builder, _row(builder, out, out_stride, number), row)


@compiled
def transpose(
    out: Floats, out_stride: int, source: Floats, stride: int, rows: int, columns: int
) -> None:
    """`out[columns, rows] = source[rows, columns].T`."""
    block_rows, block_columns = rows & -LANES, columns & -LANES
    for row in range(0, block_rows, LANES):
        for column in range(0, block_columns, LANES):
            corner = source + (row * stride + column)
            _transpose_block(out + (column * out_stride + row), out_stride, corner, stride)
    for column in range(block_columns, columns):
        for row in range(block_rows):
            out[column * out_stride + row] = source[row * stride + column]
    for row in range(block_rows, rows):
        for column in range(columns):
            out[column * out_stride + row] = source[row * stride + column]
