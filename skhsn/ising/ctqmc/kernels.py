"""Sweeps over blocks of 16 continuous-time chains.

A line is redrawn on a random grid (uniformisation; Rao and Teh, JMLR 2013). Its kinks and a Poisson
set of cuts divide it into segments. Given these, the segments' spins form an Ising ring in which a
kink weighs gamma / rate against no kink, and that ring is drawn by exact heat bath. The grid is new
at every redraw, and the update is exact at any rate that does not depend on the line itself.

The arrays that describe the machines are those of `skhsn.ising.blocks`.
"""

import numpy as np

from skhsn._numerics.compile import inline, kernel
from skhsn._numerics.lanes import (
    Vector,
    absolute,
    item,
    load,
    maximum,
    store,
    uniform,
    where,
    zeros,
)
from skhsn.ising.blocks import Links, Tally, coupling_at, flush, mean_field, neighbour_sum, site
from skhsn.ising.ctqmc.lines import (
    AVERAGE,
    FIRST_KINK,
    SPIN,
    Lines,
    count_kinks,
    cut_line,
    draw_free_line,
    draw_kinks,
    excursion,
    overlap,
    read,
    weigh_segments,
    write,
)
from skhsn.ising.ctqmc.ragged import fork, minimum
from skhsn.ising.flips import AVERAGE as FLIP_AVERAGE
from skhsn.ising.flips import SIGN, Flips, flip_lines

MAX_EXTRA_CUTS = 48
Model = tuple[np.ndarray, Links, np.ndarray]  # sites, links, means
Scratch = tuple[np.ndarray, np.ndarray, np.ndarray]  # the segments' ends, fields and tails


@inline
def _cut_rate(gamma: Vector, clamp: Vector, first_field: Vector, average_field: Vector) -> Vector:
    """Cuts must be dense enough to move the kinks, and a field h confines a kink to about 1 / h.

    That happens where the field opposes the clamp, or changes with time.
    """
    opposed = maximum(0.0 - clamp * average_field, zeros())
    extra = 0.5 + opposed + 0.5 * absolute(first_field - average_field)
    return where(gamma > 0.0, gamma + minimum(extra, zeros() + MAX_EXTRA_CUTS), 0.0)


@inline
def _add_excursions(
    links: Links, block: int, qubit: int, lines: Lines, ends: np.ndarray, n: int, sums: np.ndarray
) -> None:
    """sums[k] = the integral up to ends[k] of sum_j W_ij (s_j(0) - s_j(t)) / 2, for k < n."""
    paths, depth = lines
    start, neighbours = links[0], links[1]
    for k in range(n):
        store(sums, k, 0.0)
    for slot in range(np.int64(item(start, qubit)), np.int64(item(start, qubit + 1))):
        other = np.int64(item(neighbours, slot))
        weight = coupling_at(links, block, slot) * read(paths, SPIN, other)
        for kink in range(0, item(depth, other), 2):
            leaves, returns = excursion(paths, other, kink)
            for k in range(n):
                away = maximum(minimum(load(ends, k), returns), leaves) - leaves
                store(sums, k, load(sums, k) + weight * away)


@inline
def _redraw(
    model: Model,
    block: int,
    qubit: int,
    lines: Lines,
    state: np.ndarray,
    strength: float,
    stream: np.ndarray,
    scratch: Scratch,
) -> bool:
    """Redraw one line given the others. False if there was no room."""
    sites, links, means = model
    ends, fields, tails = scratch
    paths, n_qubits = lines[0], len(lines[1])
    b, gamma, clamp = site(sites, block, qubit)
    steady = b + (1.0 - strength) * mean_field(means, block, qubit)
    first_field = steady + strength * neighbour_sum(links, block, qubit, paths, SPIN * n_qubits)
    average_field = steady + strength * neighbour_sum(
        links, block, qubit, paths, AVERAGE * n_qubits
    )
    rate = _cut_rate(gamma, clamp, first_field, average_field)
    fork(state, block, stream)
    n_segments = cut_line(lines, qubit, rate, stream, ends)
    if n_segments == 0:
        return False

    _add_excursions(links, block, qubit, lines, ends, n_segments, fields)
    kink_weight = where(gamma > 0.0, gamma / rate, 0.0)
    begin = so_far = zeros()
    for k in range(n_segments):
        end, total = load(ends, k), load(fields, k)
        store(fields, k, first_field * (end - begin) - (2.0 * strength) * (total - so_far))
        begin, so_far = end, total
    chance_up = weigh_segments(ends, fields, n_segments, kink_weight, tails)
    fork(state, block, stream)
    spin = where(clamp == 0.0, where(uniform(stream, 0) < chance_up, 1.0, -1.0), clamp)
    return draw_kinks(lines, qubit, spin, ends, n_segments, kink_weight, tails, stream)


@inline
def _flip_lines(
    model: Model,
    flips: Flips,
    block: int,
    paths: np.ndarray,
    state: np.ndarray,
    strength: float,
    backward: bool,
    work: np.ndarray,
) -> None:
    sites, links, means = model
    n_qubits = paths.shape[1]
    for qubit in range(n_qubits):
        store(work, FLIP_AVERAGE * n_qubits + qubit, read(paths, AVERAGE, qubit))
    flip_lines(sites, links, means, flips, state, block, strength, backward, work)
    for qubit in range(n_qubits):
        sign = load(work, SIGN * n_qubits + qubit)
        write(paths, SPIN, qubit, sign * read(paths, SPIN, qubit))
        write(paths, AVERAGE, qubit, sign * read(paths, AVERAGE, qubit))


@inline
def _observe(model: Model, block: int, lines: Lines, weight: Vector, tallies: np.ndarray) -> Vector:
    """Return V. Unless `tallies` is empty, add s_i, then kinks, then s_i s_j to it, weighted."""
    _, links, means = model
    start, neighbours, edge = links[0], links[1], links[2]
    n_qubits = len(lines[1])
    energy = zeros()
    for qubit in range(n_qubits):
        average, centre = read(lines[0], AVERAGE, qubit), load(means, block * n_qubits + qubit)
        own = (0.5 * centre - average) * mean_field(means, block, qubit)
        if tallies.size:
            store(tallies, qubit, load(tallies, qubit) + weight * average)
            row = n_qubits + qubit
            store(tallies, row, load(tallies, row) + weight * count_kinks(lines, qubit))
        slot = np.int64(item(start, qubit + 1)) - 1
        while slot >= item(start, qubit) and item(neighbours, slot) > qubit:
            product = overlap(lines, qubit, np.int64(item(neighbours, slot)))
            own += coupling_at(links, block, slot) * product
            if tallies.size:
                row = 2 * n_qubits + item(edge, slot)
                store(tallies, row, load(tallies, row) + weight * product)
            slot -= 1
        energy += own
    return energy


@inline
def _copy_lines(source: Lines, target: Lines) -> None:
    for qubit in range(len(source[1])):
        target[1][qubit] = source[1][qubit]
        for layer in range(FIRST_KINK + source[1][qubit]):
            write(target[0], layer, qubit, read(source[0], layer, qubit))


@kernel
def restart(
    sites: np.ndarray, means: np.ndarray, paths: np.ndarray, depth: np.ndarray, state: np.ndarray
) -> bool:
    """Draw every line at strength 0. False if `paths` has too little room."""
    stream = np.empty_like(state[0])
    for block in range(len(paths)):
        lines = (paths[block], depth[block])
        for qubit in range(depth.shape[1]):
            b, gamma, clamp = site(sites, block, qubit)
            fork(state, block, stream)
            field = b + mean_field(means, block, qubit)
            if not draw_free_line(lines, qubit, field, gamma, clamp, stream):
                return False
    return True


@kernel
def advance(
    model: Model,
    flips: Flips,
    paths: np.ndarray,
    depth: np.ndarray,
    state: np.ndarray,
    start: float,
    strengths: np.ndarray,
    reverse: bool,
    log_weight: np.ndarray,
    tally: Tally,
    first_block: int,
    work: tuple[Scratch, np.ndarray, np.ndarray, np.ndarray],
) -> int:
    """Make one transition per strength. Fill `log_weight` and `tally`, unless they are empty.

    A block that runs out of room is put back as it was, and its number is returned so that the
    caller can make more room and go on from there. Otherwise the result is the number of blocks.
    """
    n_blocks, n_qubits = depth.shape
    weight, machine, coupling_row, spin_sums, kink_sums, overlap_sums = tally
    scratch, signs, tallies, saved_paths = work
    saved = (saved_paths, np.empty_like(depth[0]))
    stream, saved_state = np.empty_like(state[0]), np.empty_like(state[0])
    for block in range(first_block, n_blocks):
        lines = (paths[block], depth[block])
        _copy_lines(lines, saved)
        for word in range(2):
            store(saved_state, word, load(state, 2 * block + word))
        lane_weight = load(weight, block) if weight.size else zeros()
        gained = zeros()
        for step in range(len(strengths)):
            k = len(strengths) - 1 - step if reverse else step
            strength = np.float32(strengths[k])
            rise = strengths[k] - (strengths[k - 1] if k else start)
            # Weigh, sweep, flip and tally, or the reverse. Each is written once, to compile once.
            for turn in range(4):
                stage = 3 - turn if reverse else turn
                if stage == 1:
                    for position in range(n_qubits):
                        qubit = n_qubits - 1 - position if reverse else position
                        if not _redraw(
                            model, block, qubit, lines, state, strength, stream, scratch
                        ):
                            _copy_lines(saved, lines)
                            for word in range(2):
                                store(state, 2 * block + word, load(saved_state, word))
                            return block
                elif stage == 2:
                    _flip_lines(model, flips, block, lines[0], state, strength, reverse, signs)
                elif log_weight.size if stage == 0 else weight.size:
                    gained += rise * _observe(model, block, lines, lane_weight, tallies)
        if log_weight.size:
            store(log_weight, block, 0.0 - gained if reverse else gained)
        if weight.size:
            flush(tallies, 0, machine, block, spin_sums)
            flush(tallies, n_qubits, machine, block, kink_sums)
            flush(tallies, 2 * n_qubits, coupling_row, block, overlap_sums)
    return n_blocks


@kernel
def edge_overlaps(
    paths: np.ndarray, depth: np.ndarray, first: np.ndarray, second: np.ndarray, out: np.ndarray
) -> None:
    for block in range(len(paths)):
        lines = (paths[block], depth[block])
        for edge in range(len(first)):
            product = overlap(lines, np.int64(first[edge]), np.int64(second[edge]))
            store(out, block * len(first) + edge, product)
