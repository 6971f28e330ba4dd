"""The optimiser step and the soft target update, each one sweep over a member's weights."""

from typing import Any

from cavvy.stacked.kernels.source.matrices import dot
from cavvy.stacked.kernels.source.vectors import (
    LANES,
    Floats,
    Vector,
    byte_at,
    compiled,
    floats_at,
    if_less,
    load_up_to,
    magnitude,
    multiply_add,
    scalar_sqrt,
    sqrt,
    store_up_to,
)

# The moments of a dead unit decay into denormal numbers, on which arithmetic is very slow.
_NEGLIGIBLE = 1e-32


@compiled
def _decay(moment: Floats, towards: Vector, rate: float, count: int) -> Vector:
    old = load_up_to(moment, count)
    new = multiply_add(towards - old, rate, old)
    new = if_less(magnitude(new), _NEGLIGIBLE, 0.0, new)
    store_up_to(moment, new, count)
    return new


@compiled
def _power(base: float, exponent: int) -> float:
    """By squaring, since `**` would call the C library, which cached code cannot."""
    result = 1.0
    while exponent > 0:
        result *= base if exponent & 1 else 1.0
        base, exponent = base * base, exponent >> 1
    return result


@compiled
def _row(table: Any, tensor: int, field: int, member: int) -> Floats:
    return floats_at(table[5 * tensor + field]) + member * table[5 * tensor]


@compiled
def _gradient_norm(table: Any, tensors: int, member: int) -> float:
    squares = 0.0
    for tensor in range(tensors):
        size, gradient = table[5 * tensor], _row(table, tensor, 1, member)
        for start in range(0, size, 512):  # Short runs in float32, joined in float64.
            squares += dot(gradient + start, gradient + start, min(512, size - start))
    return scalar_sqrt(squares)  # type: ignore[no-any-return]


def step(
    table: Any,
    tensors: int,
    members: int,
    steps: Any,
    learning_rates: int,
    max_norms: int,
    active: int,
    adam: int,
    mean_decay: float,
    square_decay: float,
    eps: float,
) -> None:
    """Clip, and take a step of Adam or else of RMSprop. `max_norms` and `active` may be 0.

    `table` has five entries for each tensor: its size for one member, and the addresses of its
    gradient, weights, mean and square.
    """
    for member in range(members):
        if active and not byte_at(active + member):
            continue
        steps[member] += 1
        scale, rate, correction = 1.0, floats_at(learning_rates)[member] * 1.0, 1.0
        if max_norms:
            ratio = floats_at(max_norms)[member] / (_gradient_norm(table, tensors, member) + 1e-6)
            scale = 1.0 if ratio > 1.0 else ratio
        if adam:
            rate /= 1 - _power(mean_decay, steps[member])
            correction /= scalar_sqrt(1 - _power(square_decay, steps[member]))
        for tensor in range(tensors):
            size, gradients = table[5 * tensor], _row(table, tensor, 1, member)
            weights, means = _row(table, tensor, 2, member), _row(table, tensor, 3, member)
            squares = _row(table, tensor, 4, member)
            for at in range(0, size, LANES):
                rest = size - at
                gradient = load_up_to(gradients + at, rest) * scale
                mean = _decay(means + at, gradient, 1 - mean_decay, rest) if adam else gradient
                square = _decay(squares + at, gradient * gradient, 1 - square_decay, rest)
                direction = mean / multiply_add(sqrt(square), correction, eps)
                moved = multiply_add(direction, -rate, load_up_to(weights + at, rest))
                store_up_to(weights + at, moved, rest)


def blend(members: int, size: int, targets: int, sources: int, fractions: int) -> None:
    """Move `targets` towards `sources`. Measuring from the nearer end makes 0 and 1 exact."""
    for member in range(members):
        fraction, end = floats_at(fractions)[member], (member + 1) * size
        for at in range(member * size, end, LANES):
            target = load_up_to(floats_at(targets) + at, end - at)
            source = load_up_to(floats_at(sources) + at, end - at)
            if fraction < 0.5:
                target = multiply_add(source - target, fraction, target)
            else:
                target = multiply_add(source - target, fraction - 1, source)
            store_up_to(floats_at(targets) + at, target, end - at)
