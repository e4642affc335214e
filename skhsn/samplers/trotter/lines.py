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


@inline
def redraw_line(
    fields: np.ndarray,
    n_slices: int,
    kink: Vector,
    clamp: Vector,
    state: np.ndarray,
    block: int,
    tails: np.ndarray,
    line: np.ndarray,
) -> None:
    """Draw `line` exactly, from weights exp(sum_k fields[k] s_k) kink^(number of kinks)."""
    if n_slices == 1:
        up = uniform(state, block) * (1.0 + exp(-2.0 * load(fields, 0))) < 1.0
        store(line, 0, where(clamp == 0.0, where(up, 1.0, -1.0), clamp))
        return

    # up_down weighs slices k..T-1, given that slice k is up and slice 0 is down, and so on.
    up_down = down_up = zeros()
    up_up = down_down = zeros() + 1.0
    for k in range(n_slices - 1, -1, -1):
        field = load(fields, k)
        # A power of two near 1 / sum keeps the products in range, without a division.
        total = (up_up + down_down) + (up_down + down_up)
        scale = reinterpret(0x7F000000 - (reinterpret(total) & 0x7F800000))
        against = exp(-2.0 * absolute(field)) * scale
        up_weight = where(field > 0.0, scale, against)
        down_weight = where(field > 0.0, against, scale)
        up_up, down_up = (
            up_weight * (up_up + kink * down_up),
            down_weight * (down_up + kink * up_up),
        )
        up_down, down_down = (
            up_weight * (up_down + kink * down_down),
            down_weight * (down_down + kink * up_down),
        )
        store(tails, 4 * k, up_up)
        store(tails, 4 * k + 1, up_down)
        store(tails, 4 * k + 2, down_up)
        store(tails, 4 * k + 3, down_down)

    up = uniform(state, block) * (up_up + down_down) < up_up
    spin = where(clamp == 0.0, where(up, 1.0, -1.0), clamp)
    starts_up = spin > 0.0
    store(line, 0, spin)
    for k in range(1, n_slices):
        if_up = where(starts_up, load(tails, 4 * k), load(tails, 4 * k + 1))
        if_down = where(starts_up, load(tails, 4 * k + 2), load(tails, 4 * k + 3))
        draw = uniform(state, block)
        # Posed as "does it flip?", so that a line whose weights underflowed stays flat.
        after_up = where(draw * (if_up + kink * if_down) < kink * if_down, -1.0, 1.0)
        after_down = where(draw * (if_down + kink * if_up) < kink * if_up, 1.0, -1.0)
        spin = where(spin > 0.0, after_up, after_down)
        store(line, k, spin)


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
