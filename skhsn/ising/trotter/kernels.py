"""Sweeps over blocks of 16 chains.

`paths` is (n_blocks, n_qubits, T, LANES), followed by spare rows that `neighbour_sums` may read.
The other arrays are those of `skhsn.ising.blocks`; a kink weighs tanh(gamma / T).
"""

import numpy as np

from skhsn._numerics.compile import inline, kernel
from skhsn._numerics.lanes import (
    LANES,
    LOG2_E,
    Vector,
    item,
    load,
    load_generator,
    store,
    store_generator,
    where,
    zeros,
)
from skhsn.ising.blocks import Links, Tally, flush, mean_field, site
from skhsn.ising.flips import AVERAGE, SIGN, WORK_ROWS, Flips, flip_lines
from skhsn.ising.trotter.fields import SLICES_AT_ONCE, TILE, neighbour_sums
from skhsn.ising.trotter.lines import TAIL_ROWS, log_line_trace, next_is_up, start_line


@inline
def _line_sum(paths: np.ndarray, block: int, qubit: int) -> Vector:
    _, n_qubits, n_slices, _ = paths.shape
    total = zeros()
    for k in range(n_slices):
        total += load(paths, (block * n_qubits + qubit) * n_slices + k)
    return total


@inline
def _kinks(paths: np.ndarray, line: int) -> Vector:
    n_slices = paths.shape[2]
    row = line * n_slices
    agree = load(paths, row) * load(paths, row + n_slices - 1)
    for k in range(1, n_slices):
        agree += load(paths, row + k) * load(paths, row + k - 1)
    return 0.5 * (n_slices - agree)


@kernel
def count_kinks(paths: np.ndarray, out: np.ndarray) -> None:
    for line in range(paths.shape[0] * paths.shape[1]):
        store(out, line, _kinks(paths, line))


@inline
def _overlap(paths: np.ndarray, block: int, first: int, second: int) -> Vector:
    _, n_qubits, n_slices, _ = paths.shape
    first, second = (block * n_qubits + first) * n_slices, (block * n_qubits + second) * n_slices
    total = zeros()
    for k in range(n_slices):
        total += load(paths, first + k) * load(paths, second + k)
    return total


@kernel
def log_base_traces(sites: np.ndarray, means: np.ndarray, n_slices: int, out: np.ndarray) -> None:
    """Add the log-trace at strength 0, without its factors of cosh(gamma / T), to float64 `out`."""
    _, n_blocks, n_qubits, _ = sites.shape
    term = np.empty(LANES, np.float32)
    for block in range(n_blocks):
        for qubit in range(n_qubits):
            b, kink, clamp = site(sites, block, qubit)
            row = block * n_qubits + qubit
            centre, centre_field = load(means, row), mean_field(means, block, qubit)
            line = log_line_trace((b + centre_field) / n_slices, n_slices, kink, clamp)
            store(term, 0, line - 0.5 * centre * centre_field)
            for lane in range(LANES):
                out[block, lane] += term[lane]


@inline
def _flip_lines(
    sites: np.ndarray,
    links: Links,
    means: np.ndarray,
    flips: Flips,
    paths: np.ndarray,
    state: np.ndarray,
    block: int,
    strength: float,
    backward: bool,
    work: np.ndarray,
) -> Vector:
    _, n_qubits, n_slices, _ = paths.shape
    per_slice = np.float32(1.0 / n_slices)
    for qubit in range(n_qubits):
        store(work, AVERAGE * n_qubits + qubit, _line_sum(paths, block, qubit) * per_slice)
    change = flip_lines(sites, links, means, flips, state, block, strength, backward, work)
    for qubit in range(n_qubits):
        sign, first = load(work, SIGN * n_qubits + qubit), (block * n_qubits + qubit) * n_slices
        for row in range(first, first + n_slices):
            store(paths, row, sign * load(paths, row))
    return change


@inline
def _sweep(
    sites: np.ndarray,
    links: Links,
    means: np.ndarray,
    paths: np.ndarray,
    state: np.ndarray,
    block: int,
    strength: float,
    backward: bool,
    scratch: tuple[np.ndarray, np.ndarray],
) -> Vector:
    """Redraw every line in turn, and return the change in V."""
    _, n_qubits, n_slices, _ = paths.shape
    sums, tails = scratch
    per_slice = np.float32(1.0 / n_slices)
    to_bits = np.float32(-2.0 * LOG2_E) * per_slice
    generator = load_generator(state, block)
    change = zeros()
    for step in range(n_qubits):
        qubit = n_qubits - 1 - step if backward else step
        b, kink, clamp = site(sites, block, qubit)
        centre_field = mean_field(means, block, qubit)
        if strength > 0:
            neighbour_sums(links, block, qubit, backward, paths, sums)
        offset, gain = (b + (1.0 - strength) * centre_field) * to_bits, strength * to_bits
        is_up, generator = start_line(offset, gain, sums, n_slices, kink, generator, tails)
        starts_up = is_up = where(clamp == 0.0, is_up, clamp > 0.0)
        row = (block * n_qubits + qubit) * n_slices
        own_change = zeros()
        for k in range(n_slices):
            if k > 0:
                is_up = next_is_up(tails, k, kink, starts_up, is_up)
            spin = where(is_up, 1.0, -1.0)
            own_change += (spin - load(paths, row + k)) * (load(sums, k) - centre_field)
            store(paths, row + k, spin)
        change += own_change
    store_generator(state, block, generator)
    return change * per_slice


@inline
def _energy(
    links: Links, means: np.ndarray, paths: np.ndarray, block: int, sums: np.ndarray
) -> Vector:
    """V, the couplings' energy about the centre."""
    _, n_qubits, n_slices, _ = paths.shape
    total = zeros()
    for qubit in range(n_qubits):
        row = block * n_qubits + qubit
        centre, centre_field = load(means, row), mean_field(means, block, qubit)
        neighbour_sums(links, block, qubit, False, paths, sums)
        own = n_slices * centre * centre_field
        for k in range(n_slices):
            own += load(paths, row * n_slices + k) * (load(sums, k) - 2.0 * centre_field)
        total += own
    return total * (0.5 / n_slices)


@inline
def _add_moments(
    paths: np.ndarray, block: int, links: Links, weight: Vector, tallies: np.ndarray
) -> None:
    """`tallies` holds weighted sums of s_i, then of kinks, then of s_i s_j."""
    _, n_qubits, n_slices, _ = paths.shape
    start, neighbour, edge = links[0], links[1], links[2]
    for qubit in range(n_qubits):
        store(tallies, qubit, load(tallies, qubit) + weight * _line_sum(paths, block, qubit))
        tally = n_qubits + qubit
        store(
            tallies, tally, load(tallies, tally) + weight * _kinks(paths, block * n_qubits + qubit)
        )
        slot = np.int64(item(start, qubit + 1)) - 1
        while slot >= item(start, qubit) and item(neighbour, slot) > qubit:
            overlap = _overlap(paths, block, qubit, np.int64(item(neighbour, slot)))
            tally = 2 * n_qubits + item(edge, slot)
            store(tallies, tally, load(tallies, tally) + weight * overlap)
            slot -= 1


@kernel
def advance(
    sites: np.ndarray,
    links: Links,
    means: np.ndarray,
    flips: Flips,
    paths: np.ndarray,
    state: np.ndarray,
    start: float,
    strengths: np.ndarray,
    reverse: bool,
    work: np.ndarray,
    log_weight: np.ndarray,
    tally: Tally,
) -> None:
    """Make one transition per strength. Fill `log_weight` and `tally`, unless they are empty.

    One kernel serves every use, to compile the sweep once.
    """
    n_blocks, n_qubits, n_slices, _ = paths.shape
    weight, machine, coupling_row, spin_sums, kink_sums, overlap_sums = tally
    span = n_slices + SLICES_AT_ONCE
    scratch = (work, work[(1 + TILE) * span :])
    signs = work[(1 + TILE + TAIL_ROWS) * span :]
    tallies = signs[WORK_ROWS * n_qubits :]
    for block in range(n_blocks):
        energy = _energy(links, means, paths, block, scratch[0]) if log_weight.size else zeros()
        gained = zeros()
        for step in range(len(strengths)):
            k = len(strengths) - 1 - step if reverse else step
            strength = np.float32(strengths[k])
            rise = strengths[k] - (strengths[k - 1] if k else start)
            if not reverse:
                gained += rise * energy
            for move in range(2):
                if (move == 0) != reverse:
                    energy += _sweep(
                        sites, links, means, paths, state, block, strength, reverse, scratch
                    )
                elif strength > 0:
                    energy += _flip_lines(
                        sites, links, means, flips, paths, state, block, strength, reverse, signs
                    )
            if reverse:
                gained -= rise * energy
            if weight.size:
                _add_moments(paths, block, links, load(weight, block), tallies)
        if log_weight.size:
            store(log_weight, block, gained)
        if weight.size:
            # Blocks of one machine share a flush, but not so many that float32 loses counts.
            due = block == n_blocks - 1 or block % 32 == 31
            head, tail = block * LANES, (block + 2) * LANES - 1
            if due or machine[head] != machine[tail]:
                flush(tallies, 0, machine, block, spin_sums)
                flush(tallies, n_qubits, machine, block, kink_sums)
            if due or coupling_row[head] != coupling_row[tail]:
                flush(tallies, 2 * n_qubits, coupling_row, block, overlap_sums)


@kernel
def edge_overlaps(
    paths: np.ndarray, first: np.ndarray, second: np.ndarray, out: np.ndarray
) -> None:
    n_blocks, _, n_slices, _ = paths.shape
    for block in range(n_blocks):
        for edge in range(len(first)):
            overlap = _overlap(paths, block, np.int64(first[edge]), np.int64(second[edge]))
            store(out, block * len(first) + edge, overlap * (1.0 / n_slices))
