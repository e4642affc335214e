"""One qubit's world-line in given fields, in every lane at once.

`kink` is tanh(gamma / T): the weight of a disagreeing pair of slices against an agreeing one.
"""

import numpy as np

from skhsn._numerics.compile import inline
from skhsn._numerics.lanes import (
    Generator,
    Vector,
    absolute,
    any_lane,
    exp,
    exp2,
    load,
    log,
    maximum,
    next_uniform,
    reinterpret,
    sqrt,
    store,
    where,
    zeros,
)

TAIL_ROWS = 5  # per slice: four weights and a uniform draw
_SAFE_BITS = 90  # products within 2**+-90 need no rescaling in float32


@inline
def start_line(
    offset: Vector,
    gain: float,
    sums: np.ndarray,
    n_slices: int,
    kink: Vector,
    generator: Generator,
    tails: np.ndarray,
) -> tuple[Vector, Generator]:
    """Start an exact draw in which slice k weighs 1 if up, and 2**(offset + gain sums[k]) if down.

    Returns whether slice 0 is up if left free, and leaves in `tails` what `next_is_up` needs.
    """
    if n_slices == 1:
        draw, generator = next_uniform(generator)
        return draw * (1.0 + exp2(offset + gain * load(sums, 0))) < 1.0, generator

    # The exponentials are slow to arrive but independent, so they run best in a loop of their own.
    n_bits = zeros() + n_slices
    for k in range(n_slices):
        power = offset + gain * load(sums, k)
        n_bits += absolute(power)
        store(tails, TAIL_ROWS * k, exp2(power))
    may_overflow = any_lane(n_bits > _SAFE_BITS)

    # up_down weighs slices k..T-1, given that slice k is up and slice 0 is down, and so on.
    up_down = down_up = zeros()
    up_up = down_down = zeros() + 1.0
    for k in range(n_slices - 1, -1, -1):
        if may_overflow:
            # A power of two rounds nothing, so lanes that had no need of it are not affected.
            total = (up_up + down_down) + (up_down + down_up)
            scale = reinterpret(0x7F000000 - (reinterpret(total) & 0x7F800000))
            up_up, up_down = scale * up_up, scale * up_down
            down_up, down_down = scale * down_up, scale * down_down
        row = TAIL_ROWS * k
        down = load(tails, row)
        up_up, down_up = up_up + kink * down_up, down * (down_up + kink * up_up)
        up_down, down_down = up_down + kink * down_down, down * (down_down + kink * up_down)
        store(tails, row, up_up)
        store(tails, row + 1, up_down)
        store(tails, row + 2, down_up)
        store(tails, row + 3, down_down)
        draw, generator = next_uniform(generator)  # drawn while the products wait on each other
        store(tails, row + 4, draw)
    return load(tails, 4) * (up_up + down_down) < up_up, generator


@inline
def next_is_up(
    tails: np.ndarray, k: int, kink: Vector, starts_up: Vector, was_up: Vector
) -> Vector:
    """Draw slice k of the line that `start_line` began, given its slices 0 and k - 1."""
    row = TAIL_ROWS * k
    if_up = where(starts_up, load(tails, row), load(tails, row + 1))
    if_down = where(starts_up, load(tails, row + 2), load(tails, row + 3))
    draw = load(tails, row + 4)
    odds = kink - kink * draw
    # Posed as "does it flip?", so that a line whose weights underflowed stays flat.
    return was_up ^ where(was_up, draw * if_up < odds * if_down, draw * if_down < odds * if_up)


@inline
def log_line_trace(field: Vector, n_slices: int, kink: Vector, clamp: Vector) -> Vector:
    """Log of the summed weights exp(field sum_k s_k) kink^(kinks) of a line.

    The transfer matrix has eigenvalues cosh(field) +- root, root^2 = sinh(field)^2 + kink^2. All
    of these are divided by exp(|field|) here.
    """
    size = absolute(field)
    decay = exp(0.0 - size)
    sinh = where(
        size < 0.03, size * (1.0 - size * (1.0 - size * 0.6667)), 0.5 - 0.5 * decay * decay
    )
    off_diagonal = kink * decay
    root = sqrt(sinh * sinh + off_diagonal * off_diagonal + 1e-30)
    larger = 1.0 - sinh + root
    log_larger = n_slices * (size + log(larger))
    log_smaller = n_slices * log(1.0 - kink * kink) - log_larger
    # The leading eigenvector's weight on the spin that opposes the field.
    relative = (kink * kink + 1e-30 * where(size < 1e-9, 1.0, 0.0)) / (2.0 * root * (root + sinh))
    minority = relative * decay * decay
    opposed = clamp * where(field < 0.0, -1.0, 1.0) < 0.0
    on_larger = where(opposed, where(relative > 0.0, log(relative) - 2.0 * size, -1e30), 0.0)
    on_larger = where(clamp * where(opposed, 0.0, 1.0) == 0.0, on_larger, log(1.0 - minority))
    on_smaller = where(clamp == 0.0, 0.0, log(where(opposed, 1.0 - minority, minority)))
    first, second = log_larger + on_larger, log_smaller + on_smaller
    return maximum(first, second) + log(1.0 + exp(0.0 - absolute(first - second)))
