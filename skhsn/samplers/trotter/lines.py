"""One qubit's world-line in given fields, in every lane at once.

`kink` is tanh(gamma / T): the weight of a disagreeing pair of slices against an agreeing one.
"""

import numpy as np

from skhsn._compile import inline
from skhsn.samplers.lanes import (
    Vector,
    absolute,
    exp,
    load,
    log,
    maximum,
    reinterpret,
    sqrt,
    store,
    uniform,
    where,
    zeros,
)

TAIL_ROWS = 5  # per slice: four weights and a uniform draw


@inline
def redraw_line(
    offset: Vector,
    gain: float,
    sums: np.ndarray,
    n_slices: int,
    kink: Vector,
    clamp: Vector,
    state: np.ndarray,
    block: int,
    tails: np.ndarray,
) -> Vector:
    """Start an exact draw from weights exp(sum_k (offset + gain sums[k]) s_k) kink^(kinks).

    Returns slice 0, and leaves in `tails` what `next_spin` needs to draw the others.
    """
    if n_slices == 1:
        up = uniform(state, block) * (1.0 + exp(-2.0 * (offset + gain * load(sums, 0)))) < 1.0
        return where(clamp == 0.0, where(up, 1.0, -1.0), clamp)

    # The exponentials are slow to arrive but independent, so they run best in a loop of their own.
    for k in range(n_slices):
        field = offset + gain * load(sums, k)
        against = exp(-2.0 * absolute(field))
        store(tails, TAIL_ROWS * k, where(field > 0.0, 1.0, against))
        store(tails, TAIL_ROWS * k + 1, where(field > 0.0, against, 1.0))

    # up_down weighs slices k..T-1, given that slice k is up and slice 0 is down, and so on.
    up_down = down_up = zeros()
    up_up = down_down = zeros() + 1.0
    for row in range(TAIL_ROWS * (n_slices - 1), -1, -TAIL_ROWS):
        # A power of two near 1 / sum keeps the products in range, without a division.
        total = (up_up + down_down) + (up_down + down_up)
        scale = reinterpret(0x7F000000 - (reinterpret(total) & 0x7F800000))
        up_weight, down_weight = scale * load(tails, row), scale * load(tails, row + 1)
        up_up, down_up = (
            up_weight * (up_up + kink * down_up),
            down_weight * (down_up + kink * up_up),
        )
        up_down, down_down = (
            up_weight * (up_down + kink * down_down),
            down_weight * (down_down + kink * up_down),
        )
        store(tails, row, up_up)
        store(tails, row + 1, up_down)
        store(tails, row + 2, down_up)
        store(tails, row + 3, down_down)
        store(tails, row + 4, uniform(state, block))  # drawn while the products wait on each other
    up = load(tails, 4) * (up_up + down_down) < up_up
    return where(clamp == 0.0, where(up, 1.0, -1.0), clamp)


@inline
def next_spin(tails: np.ndarray, k: int, kink: Vector, first: Vector, previous: Vector) -> Vector:
    """Slice k of the line that `redraw_line` started, given its slices 0 and k - 1."""
    row = TAIL_ROWS * k
    if_up = where(first > 0.0, load(tails, row), load(tails, row + 1))
    if_down = where(first > 0.0, load(tails, row + 2), load(tails, row + 3))
    draw = load(tails, row + 4)
    odds = kink - kink * draw
    # Posed as "does it flip?", so that a line whose weights underflowed stays flat.
    after_up = where(draw * if_up < odds * if_down, -1.0, 1.0)
    after_down = where(draw * if_down < odds * if_up, 1.0, -1.0)
    return where(previous > 0.0, after_up, after_down)


@inline
def log_line_trace(field: Vector, n_slices: int, kink: Vector, clamp: Vector) -> Vector:
    """Log of the summed weights of `redraw_line` when every slice has the same field.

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
