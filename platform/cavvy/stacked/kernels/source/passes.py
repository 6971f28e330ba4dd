"""The forward and backward passes of a stacked MLP.

Each member's samples go through all layers a tile at a time, which keeps them in the cache. A tile
is `[feature, TILE]`, with the inputs' rows first and then each layer's. Vectors run along samples,
so the weights are used as they lie, and a layer with one output wastes no lanes.

In a trained ReLU network, half of a layer's units may be off for a whole tile. The backward pass
leaves those rows out, which changes no sum.
"""

from typing import Any

from numba import int64

from cavvy.stacked.kernels.interface import TANH, TILE
from cavvy.stacked.kernels.source.matrices import add_product, add_transposed, dot, transpose
from cavvy.stacked.kernels.source.vectors import (
    LANES,
    Floats,
    Vector,
    compiled,
    filled,
    floats_at,
    if_less,
    integers_at,
    load,
    load_up_to,
    magnitude,
    multiply_add,
    store,
    store_up_to,
    total,
)

_MANY = 16  # A row is worth looking at if it is used so many times.


@compiled
def _clamp(values: Vector, limit: float) -> Vector:
    values = if_less(limit, values, limit, values)
    return if_less(values, -limit, -limit, values)


@compiled
def _tanh(x: Vector) -> Vector:
    """A rational function fitted to tanh on [-9, 9], beyond which float32 rounds it to 1."""
    x = _clamp(x, 9.0)
    square = x * x
    above = multiply_add(square, 1.34198237e-08, 2.06612639e-05)
    above = multiply_add(square, above, 0.00349899616)
    above = multiply_add(square, above, 0.133839803)
    below = multiply_add(square, 7.8047301e-07, 0.00032910385)
    below = multiply_add(square, below, 0.0258902067)
    below = multiply_add(square, below, 0.467173018)
    return _clamp(x * multiply_add(square, above, 1.0) / multiply_add(square, below, 1.0), 1.0)


@compiled
def _activated(x: Vector, activation: int) -> Vector:
    return _tanh(x) if activation == TANH else if_less(x, 0.0, 0.0, x)


@compiled
def _activate(values: Floats, rows: int, samples: int, activation: int) -> None:
    for row in range(rows):
        for at in range(row * TILE, row * TILE + samples, LANES):
            store(values + at, _activated(load(values + at), activation))


@compiled
def _through_activation(deltas: Floats, values: Floats, rows: int, activation: int) -> None:
    """Turn gradients of activated `values` into gradients of what was activated."""
    for at in range(0, rows * TILE, LANES):
        delta, y = load(deltas + at), load(values + at)
        if activation == TANH:
            store(deltas + at, delta - delta * y * y)
        else:
            store(deltas + at, if_less(0.0, y, delta, 0.0))


@compiled
def _clear(values: Floats, count: int) -> None:
    for at in range(0, count, LANES):
        store_up_to(values + at, filled(0.0), count - at)


@compiled
def _padded(count: int) -> int:
    return (count + LANES - 1) & -LANES


@compiled
def _read(layout: Any) -> Any:
    """The fields of `perceptron.MLPLayout.table`."""
    return layout[0], layout[1], layout[2], layout[3], layout[4], layout[5], floats_at(layout[6])


@compiled
def _sizes(layout: Any, layer: int) -> tuple[int, int]:
    return layout[10 + layer], layout[11 + layer]


@compiled
def _all(layout: Any, rows: int) -> tuple[int, int]:
    return layout[7], rows


@compiled
def _not_zero(room: int, values: Floats, rows: int, samples: int) -> tuple[int, int]:
    """The choice of a tile's rows that hold anything but zeros, a NaN included."""
    count = 0
    for row in range(rows):
        sums = filled(0.0)
        for at in range(row * TILE, row * TILE + samples, LANES):
            sums = sums + magnitude(load(values + at))
        integers_at(room)[count] = row
        count += total(sums) != 0
    return room, count


def forward_few(
    layout: Any, members: int, samples: int, weights: int, inputs: int, outputs: int
) -> None:
    """Fill `outputs` a sample at a time, for batches that would leave a tile's vectors empty."""
    layers, activated, activation, parameters, _, _, scratch = _read(layout)
    first, last = _sizes(layout, 0)[0], _sizes(layout, layers - 1)[1]
    for sample in range(members * samples):
        matrix = floats_at(weights) + sample // samples * parameters
        values, free = floats_at(inputs) + sample * first, scratch
        for layer in range(layers):
            columns, rows = _sizes(layout, layer)
            bias = matrix + rows * columns
            results = free if layer < layers - 1 else floats_at(outputs) + sample * last
            for row in range(rows):
                results[row] = bias[row] + dot(matrix + row * columns, values, columns)
            if layer < activated:
                for at in range(0, rows, LANES):
                    x = load_up_to(results + at, rows - at)
                    store_up_to(results + at, _activated(x, activation), rows - at)
            matrix, values, free = bias + rows, results, free + rows


def forward(
    layout: Any, members: int, samples: int, weights: int, inputs: int, outputs: int, kept: int
) -> None:
    """Fill `outputs`. Tiles are left in `kept` for the backward pass, unless its address is 0."""
    layers, activated, activation, parameters, features, _, scratch = _read(layout)
    first, last = _sizes(layout, 0)[0], _sizes(layout, layers - 1)[1]
    tiles = (samples + TILE - 1) // TILE
    for number in range(members * tiles):
        member, start = number // tiles, number % tiles * TILE
        count, sample = min(TILE, samples - start), member * samples + start
        padded = _padded(count)
        values = floats_at(kept) + number * features * TILE if kept else scratch
        if count < padded:
            _clear(values, first * TILE)
        transpose(values, int64(TILE), floats_at(inputs) + sample * first, first, count, first)
        matrix = floats_at(weights) + member * parameters
        for layer in range(layers):
            columns, rows = _sizes(layout, layer)
            bias, results = matrix + rows * columns, values + columns * TILE
            for row in range(rows):
                for at in range(0, padded, LANES):
                    store(results + (row * TILE + at), bias[row])
            out, right = (results, int64(TILE)), (values, int64(TILE))
            add_product(out, (matrix, columns), right, _all(layout, rows), padded, columns)
            if layer < activated:
                _activate(results, rows, padded, activation)
            matrix, values = bias + rows, results
        transpose(floats_at(outputs) + sample * last, last, values, int64(TILE), last, count)


@compiled
def _add_layer_gradient(
    out: Floats,
    deltas: Floats,
    values: Floats,
    flipped: Floats,
    shape: tuple[int, int],
    chosen: tuple[int, int],
    count: int,
) -> None:
    rows, columns = shape
    stride = _padded(columns) | LANES  # An odd number of vectors spreads rows over the cache.
    transpose(flipped, stride, values, int64(TILE), columns, count)
    add_product((out, columns), (deltas, int64(TILE)), (flipped, stride), chosen, columns, count)
    for place in range(chosen[1]):
        row = integers_at(chosen[0])[place]
        sums = filled(0.0)
        for at in range(0, count, LANES):
            sums = sums + load_up_to(deltas + (row * TILE + at), count - at)
        out[rows * columns + row] += total(sums)


def backward(
    layout: Any,
    members: int,
    samples: int,
    weights: int,
    kept: int,
    of_outputs: int,
    of_weights: int,
    of_inputs: int,
) -> None:
    """From the gradient of the outputs, fill those of weights and inputs whose address is not 0."""
    layers, activated, activation, parameters, features, widest, scratch = _read(layout)
    first, last = _sizes(layout, 0)[0], _sizes(layout, layers - 1)[1]
    tiles, stride = (samples + TILE - 1) // TILE, int64(TILE)
    deltas, earlier, flipped = scratch, scratch + widest * TILE, scratch + 2 * widest * TILE
    for number in range(members * tiles):
        member, start = number // tiles, number % tiles * TILE
        count, sample = min(TILE, samples - start), member * samples + start
        if of_weights and start == 0:
            _clear(floats_at(of_weights) + member * parameters, parameters)
        if count < TILE:
            _clear(deltas, last * TILE)
        transpose(deltas, stride, floats_at(of_outputs) + sample * last, last, count, last)
        values = floats_at(kept) + ((number + 1) * features - last) * TILE
        offset = (member + 1) * parameters
        for layer in range(layers - 1, -1, -1):
            columns, rows = _sizes(layout, layer)
            if layer < activated:
                _through_activation(deltas, values, rows, activation)
            chosen, padded = _all(layout, rows), _padded(count)
            if layer < activated and activation != TANH and columns >= _MANY:
                chosen = _not_zero(layout[8], deltas, rows, padded)
            values, offset = values + -columns * TILE, offset - rows * (columns + 1)
            if of_weights:
                out = floats_at(of_weights) + offset
                _add_layer_gradient(out, deltas, values, flipped, (rows, columns), chosen, count)
            if layer or of_inputs:
                _clear(earlier, columns * TILE)
                left, wanted = (floats_at(weights) + offset, columns), _all(layout, columns)
                if layer and activation != TANH and rows >= _MANY:  # The rest get no gradient.
                    wanted = _not_zero(layout[9], values, columns, padded)
                add_transposed((earlier, stride), left, (deltas, stride), wanted, padded, chosen)
                deltas, earlier = earlier, deltas
        if of_inputs:
            transpose(floats_at(of_inputs) + sample * first, first, deltas, stride, first, count)
