"""Products and transposes of small matrices, a block of registers at a time.

A matrix is an address and a stride: the distance from one row to the next. A choice of rows is the
address of their numbers, and a count.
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
_WIDE_ROWS = (4, 3, 2) if LANES == 16 else (6, 4, 2)
_NARROW_ROWS = (8, 4, 2)
_DEPTH = 128  # So many rows of a wide strip stay in the first-level cache.

_integer = types.int64
_INTEGER = ir.IntType(64)


def _row(builder: Any, matrix: Any, stride: Any, number: int) -> Any:
    return builder.gep(matrix, [builder.mul(stride, stride.type(number))])


def _number(builder: Any, numbers: Any, place: Any) -> Any:
    return builder.load(builder.gep(builder.inttoptr(numbers, _INTEGER.as_pointer()), [place]))


def _block_product(rows: int, width: int, ragged: bool, transposed: bool) -> Any:
    """An instruction that adds a product to a `[rows, width]` block, summing in registers."""

    @instruction(types.void, floats, _integer, floats, _integer, floats, *[_integer] * 5)
    def block(builder: Any, *values: Any) -> None:
        out, out_stride, left, left_stride, right, right_stride, *rest = values
        chosen_rows, terms, depth, columns = rest
        numbers = [_number(builder, chosen_rows, _INTEGER(row)) for row in range(rows)]
        targets = [builder.gep(out, [builder.mul(out_stride, number)]) for number in numbers]
        sums = [
            cgutils.alloca_once_value(
                builder,
                vectors.emit_load_first(builder, target, columns)
                if ragged
                else vectors.emit_load(builder, target, width),
            )
            for target in targets
        ]
        starts = numbers if transposed else [builder.mul(left_stride, row) for row in numbers]
        factors = [builder.gep(left, [start]) for start in starts]
        with cgutils.for_range(builder, depth) as loop:
            term = _number(builder, terms, loop.index) if transposed else loop.index
            column = builder.mul(term, left_stride) if transposed else term
            right_row = builder.gep(right, [builder.mul(term, right_stride)])
            shared = vectors.emit_load(builder, right_row, width)
            for row, running in zip(factors, sums, strict=True):
                factor = builder.load(builder.gep(row, [column]))
                parts = vectors.splat(builder, factor, width), shared, builder.load(running)
                builder.store(vectors.emit_multiply_add(builder, *parts), running)
        for target, running in zip(targets, sums, strict=True):
            if ragged:
                vectors.emit_store_first(builder, target, builder.load(running), columns)
            else:
                vectors.emit_store(builder, target, builder.load(running))

    return block


def _strip_product(
    heights: tuple[int, int, int], width: int, ragged: bool, transposed: bool
) -> Any:
    """A kernel that adds a product to `width` columns, or to fewer if `ragged`.

    A low block waits for its own sums and takes as long as a tall one, so each is as tall as fits.
    """
    tall, middle, low = heights
    blocks = [_block_product(rows, width, ragged, transposed) for rows in (*heights, 1)]
    first, second, third, line = blocks

    @compiled
    def strip(out: Any, left: Any, right: Any, rows: Any, columns: int, terms: Any) -> None:
        row = 0
        while row < rows[1]:
            rest, given = rows[1] - row, (*out, *left, *right, rows[0] + 8 * row, *terms, columns)
            if rest >= tall:
                first(*given)
                row += tall
            elif rest >= middle:
                second(*given)
                row += middle
            elif rest >= low:
                third(*given)
                row += low
            else:
                line(*given)
                row += 1

    return strip


_wide_strip = _strip_product(_WIDE_ROWS, _WIDE, False, False)
_double_strip = _strip_product(_NARROW_ROWS, 2 * LANES, False, False)
_narrow_strip = _strip_product(_NARROW_ROWS, LANES, False, False)
_ragged_strip = _strip_product(_NARROW_ROWS, LANES, True, False)
_wide_transposed = _strip_product(_WIDE_ROWS, _WIDE, False, True)
_double_transposed = _strip_product(_NARROW_ROWS, 2 * LANES, False, True)
_narrow_transposed = _strip_product(_NARROW_ROWS, LANES, False, True)


@compiled
def _width(rest: int) -> int:
    """Of the next strip, when so many columns are left."""
    return _WIDE if rest >= _WIDE else 2 * LANES if rest >= 2 * LANES else LANES


@compiled
def add_product(out: Any, left: Any, right: Any, rows: Any, columns: int, depth: int) -> None:
    """`out[rows, :columns] += left[rows, :depth] @ right[:depth, :columns]`, for a choice of rows.

    The rows of `right` are read up to a whole number of vectors.
    """
    column = 0
    while column < columns:
        rest = columns - column
        target, factors = (out[0] + column, out[1]), (right[0] + column, right[1])
        if rest >= _WIDE:
            for start in range(0, depth, _DEPTH):
                near, part = (left[0] + start, left[1]), (factors[0] + start * right[1], right[1])
                _wide_strip(target, near, part, rows, rest, (0, min(_DEPTH, depth - start)))
        elif rest >= 2 * LANES:
            _double_strip(target, left, factors, rows, rest, (0, depth))
        elif rest >= LANES:
            _narrow_strip(target, left, factors, rows, rest, (0, depth))
        else:
            _ragged_strip(target, left, factors, rows, rest, (0, depth))
        column += _width(rest)


@compiled
def add_transposed(out: Any, left: Any, right: Any, rows: Any, columns: int, terms: Any) -> None:
    """`out[rows, :columns] += left[terms].T[rows] @ right[terms, :columns]`, for two choices.

    `columns` is a whole number of vectors.
    """
    column = 0
    while column < columns:
        rest = columns - column
        target, factors = (out[0] + column, out[1]), (right[0] + column, right[1])
        if rest >= _WIDE:
            for start in range(0, terms[1], _DEPTH):
                some = terms[0] + 8 * start, min(_DEPTH, terms[1] - start)
                _wide_transposed(target, left, factors, rows, rest, some)
        elif rest >= 2 * LANES:
            _double_transposed(target, left, factors, rows, rest, terms)
        else:
            _narrow_transposed(target, left, factors, rows, rest, terms)
        column += _width(rest)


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
