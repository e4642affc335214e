"""One qubit's world-line in continuous time, in every lane at once.

A block's `lines` are (paths, depth). `paths` is (FIRST_KINK + capacity, n_qubits, LANES): the spin
at time 0, its time average, and then the kink times in order. `depth[qubit]` is the most kinks that
any lane has. Other lanes are padded up to it with times of 1, and later rows mean nothing. Padding
adds exact zeros, so no lane's arithmetic depends on the others.
"""

import numpy as np

from skhsn._numerics.compile import inline
from skhsn._numerics.lanes import (
    Vector,
    absolute,
    any_lane,
    exp,
    load,
    log,
    maximum,
    sqrt,
    store,
    uniform,
    where,
    zeros,
)
from skhsn.ising.ctqmc.ragged import minimum

SPIN, AVERAGE, FIRST_KINK = range(3)
_LAST_TIME = 1.0 - 2.0**-24
Lines = tuple[np.ndarray, np.ndarray]


@inline
def read(paths: np.ndarray, layer: int, qubit: int) -> Vector:
    return load(paths, layer * paths.shape[1] + qubit)


@inline
def write(paths: np.ndarray, layer: int, qubit: int, value: Vector) -> None:
    store(paths, layer * paths.shape[1] + qubit, value)


@inline
def excursion(paths: np.ndarray, qubit: int, kink: int) -> tuple[Vector, Vector]:
    """When the line leaves its first spin, at an even `kink`, and when it comes back."""
    return read(paths, FIRST_KINK + kink, qubit), read(paths, FIRST_KINK + kink + 1, qubit)


@inline
def count_kinks(lines: Lines, qubit: int) -> Vector:
    paths, depth = lines
    count = zeros()
    for kink in range(0, depth[qubit], 2):
        count += where(read(paths, FIRST_KINK + kink, qubit) < 1.0, 2.0, 0.0)
    return count


@inline
def overlap(lines: Lines, first: int, second: int) -> Vector:
    """The time average of the product of two lines."""
    paths, depth = lines
    both_away = zeros()
    for kink in range(0, depth[first], 2):
        leaves, returns = excursion(paths, first, kink)
        for other in range(0, depth[second], 2):
            other_leaves, other_returns = excursion(paths, second, other)
            shared = minimum(returns, other_returns) - maximum(leaves, other_leaves)
            both_away += maximum(shared, zeros())
    spin, other_spin = read(paths, SPIN, first), read(paths, SPIN, second)
    crossed = spin * read(paths, AVERAGE, second) + other_spin * read(paths, AVERAGE, first)
    return crossed + spin * other_spin * (4.0 * both_away - 1.0)


@inline
def _finish(lines: Lines, qubit: int, spin: Vector, n_kinks: int) -> None:
    paths, depth = lines
    away = zeros()
    for kink in range(0, n_kinks, 2):
        leaves, returns = excursion(paths, qubit, kink)
        away += returns - leaves
    write(paths, SPIN, qubit, spin)
    write(paths, AVERAGE, qubit, spin * (1.0 - 2.0 * away))
    depth[qubit] = n_kinks


@inline
def draw_free_line(
    lines: Lines, qubit: int, field: Vector, gamma: Vector, clamp: Vector, stream: np.ndarray
) -> bool:
    """Draw a line exactly, in a constant field. False if its kinks do not fit.

    With E = sqrt(field^2 + gamma^2), the line is a Markov process that leaves spin s at the rate
    E - s field, conditioned to end as it began. That process forgets its spin at the rate 2 E, so
    the condition only bears on the last time that it does, and on the stretch from there to 1.
    """
    paths = lines[0]
    size = absolute(field) + 1e-15  # the rates need a direction
    energy = sqrt(size * size + gamma * gamma)
    fast = energy + size
    slow = gamma * gamma / fast  # energy - |field|, without the cancellation
    remembers = exp(-2.0 * energy)
    up = uniform(stream, 0) * 2.0 * energy * (1.0 + remembers) < (
        where(field > 0.0, fast + slow * remembers, slow + fast * remembers)
    )
    spin = where(clamp == 0.0, where(up, 1.0, -1.0), clamp)
    aligned = spin * where(field > 0.0, 1.0, -1.0) > 0.0
    leaving, returning = where(aligned, slow, fast), where(aligned, fast, slow)

    forgets = returning * (1.0 - remembers)
    moves = uniform(stream, 0) * (forgets + 2.0 * energy * remembers) < forgets
    last = 1.0 + log(1.0 - uniform(stream, 0) * (1.0 - remembers)) / (2.0 * energy)
    last = where(moves, where(last < _LAST_TIME, last, _LAST_TIME), 0.0)
    time, n_kinks = zeros(), 0
    while True:
        leaves = time - log(uniform(stream, 0)) / leaving
        is_kink = leaves < last
        if not any_lane(is_kink):
            break
        if FIRST_KINK + n_kinks + 2 > len(paths):
            return False
        time = leaves - log(uniform(stream, 0)) / returning
        write(paths, FIRST_KINK + n_kinks, qubit, where(is_kink, leaves, 1.0))
        write(paths, FIRST_KINK + n_kinks + 1, qubit, where(is_kink, minimum(time, last), 1.0))
        n_kinks += 2
    _finish(lines, qubit, spin, n_kinks)
    return True


@inline
def cut_line(lines: Lines, qubit: int, rate: Vector, stream: np.ndarray, ends: np.ndarray) -> int:
    """Cut a line at its kinks and at Poisson times, and return the number of segments.

    `ends` gets the time at which each segment ends. The answer is 0 if they do not fit.
    """
    paths, depth = lines
    step = 1.0 / maximum(rate, zeros() + 1e-30)
    time, n_segments = zeros(), 0
    while True:
        if n_segments + depth[qubit] + 2 > len(ends):
            return 0
        for _ in range(2):  # fewer exits to predict
            time -= log(uniform(stream, 0)) * step
            store(ends, n_segments, where(time < 1.0, time, 1.0))
            n_segments += 1
        if not any_lane(time < 1.0):
            break
    for kink in range(depth[qubit]):
        later = read(paths, FIRST_KINK + kink, qubit)
        for k in range(n_segments):
            end = load(ends, k)
            store(ends, k, minimum(end, later))
            later = maximum(end, later)
        store(ends, n_segments, later)
        n_segments += 1
    while n_segments > 1 and not any_lane(load(ends, n_segments - 2) < 1.0):
        n_segments -= 1
    return n_segments


@inline
def weigh_segments(
    ends: np.ndarray,
    fields: np.ndarray,
    n_segments: int,
    kink_weight: Vector,
    tails: np.ndarray,
) -> Vector:
    """Sum over the segments' spins, from the last back, and return the chance of starting up.

    `fields` holds each segment's integrated field. Rows 4 k to 4 k + 3 of `tails` get the weights
    of segments k onward: up at k and at time 1, up and down, down and up, and down at both.
    """
    up_down = down_up = zeros()
    up_up = down_down = zeros() + 1.0
    for k in range(n_segments - 1, -1, -1):
        field, kink = load(fields, k), where(load(ends, k) < 1.0, kink_weight, 0.0)
        scale = 1.0 / maximum(up_up + up_down, down_up + down_down)
        against = exp(-2.0 * absolute(field)) * scale
        up, down = where(field > 0.0, scale, against), where(field > 0.0, against, scale)
        up_up, down_up = up * (up_up + kink * down_up), down * (down_up + kink * up_up)
        up_down, down_down = up * (up_down + kink * down_down), down * (down_down + kink * up_down)
        store(tails, 4 * k, up_up)
        store(tails, 4 * k + 1, up_down)
        store(tails, 4 * k + 2, down_up)
        store(tails, 4 * k + 3, down_down)
    return up_up / (up_up + down_down)


@inline
def draw_kinks(
    lines: Lines,
    qubit: int,
    spin: Vector,
    ends: np.ndarray,
    n_segments: int,
    kink_weight: Vector,
    tails: np.ndarray,
    stream: np.ndarray,
) -> bool:
    """Walk on from `spin` at time 0, choosing the cuts that are kinks. False if they do not fit."""
    paths = lines[0]
    starts_up, current = spin > 0.0, spin
    count, n_kinks = zeros(), 0
    for k in range(1, n_segments):
        if FIRST_KINK + n_kinks == len(paths):
            return False
        if_up = where(starts_up, load(tails, 4 * k), load(tails, 4 * k + 1))
        if_down = where(starts_up, load(tails, 4 * k + 2), load(tails, 4 * k + 3))
        stay = where(current > 0.0, if_up, if_down)
        turn = where(current > 0.0, if_down, if_up) * kink_weight
        cut = load(ends, k - 1)
        is_kink = (uniform(stream, 0) * (stay + turn) < turn) & (cut < 1.0)
        current = where(is_kink, 0.0 - current, current)
        write(paths, FIRST_KINK + n_kinks, qubit, zeros() + 1.0)
        for kink in range(n_kinks + 1):  # each lane has its own next free row
            time = read(paths, FIRST_KINK + kink, qubit)
            write(paths, FIRST_KINK + kink, qubit, where(is_kink & (count == kink), cut, time))
        count += where(is_kink, 1.0, 0.0)
        n_kinks += any_lane(count > n_kinks)
    _finish(lines, qubit, spin, n_kinks)
    return True
