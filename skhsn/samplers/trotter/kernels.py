"""Sweeps over blocks of 16 chains.

`sites` is (3, n_blocks, n_qubits, LANES): b, tanh(gamma / T) and the clamp. `paths` is
(n_blocks, n_qubits, T, LANES), followed by spare rows that `_neighbour_sums` may read. `links` is
the graph's adjacency and the couplings: `shared` in adjacency order, or else `own`, which is
(n_blocks, n_edges, LANES).
"""

import numpy as np

from skhsn._compile import inline, kernel
from skhsn.samplers.lanes import LANES, Vector, exp, item, load, splat, store, uniform, where, zeros
from skhsn.samplers.trotter.lines import TAIL_ROWS, log_line_trace, next_spin, redraw_line

SLICES_AT_ONCE = 5
Links = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]


@inline
def _coupling(links: Links, block: int, slot: int) -> Vector:
    _, _, edge, shared, own = links
    if shared.size:
        return splat(item(shared, slot))
    return load(own, block * own.shape[1] + item(edge, slot))


@inline
def _neighbour_sum(links: Links, block: int, qubit: int, spins: np.ndarray, origin: int) -> Vector:
    """sum_j W_ij s_j, where row `origin + j` of `spins` holds s_j."""
    start, neighbour = links[0], links[1]
    slot, stop = np.int64(item(start, qubit)), item(start, qubit + 1)
    a = b = c = d = zeros()  # four sums hide the latency of an addition
    while slot + 4 <= stop:
        a += _coupling(links, block, slot) * load(spins, origin + item(neighbour, slot))
        b += _coupling(links, block, slot + 1) * load(spins, origin + item(neighbour, slot + 1))
        c += _coupling(links, block, slot + 2) * load(spins, origin + item(neighbour, slot + 2))
        d += _coupling(links, block, slot + 3) * load(spins, origin + item(neighbour, slot + 3))
        slot += 4
    while slot < stop:
        a += _coupling(links, block, slot) * load(spins, origin + item(neighbour, slot))
        slot += 1
    return (a + b) + (c + d)


@inline
def _neighbour_sums(
    links: Links, block: int, qubit: int, paths: np.ndarray, sums: np.ndarray
) -> None:
    """sums[k] = sum_j W_ij s_jk for every slice k."""
    start, neighbour = links[0], links[1]
    _, n_qubits, n_slices, _ = paths.shape
    if n_slices == 1:
        store(sums, 0, _neighbour_sum(links, block, qubit, paths, block * n_qubits))
        return
    width = SLICES_AT_ONCE if n_slices % 4 else 4
    for k in range(0, n_slices, width):
        a = b = c = d = e = zeros()
        origin = block * n_qubits * n_slices + k
        for slot in range(np.int64(item(start, qubit)), np.int64(item(start, qubit + 1))):
            coupling, row = _coupling(links, block, slot), origin + item(neighbour, slot) * n_slices
            a += coupling * load(paths, row)
            b += coupling * load(paths, row + 1)
            c += coupling * load(paths, row + 2)
            d += coupling * load(paths, row + 3)
            if width > 4:
                e += coupling * load(paths, row + 4)
        store(sums, k, a)
        store(sums, k + 1, b)
        store(sums, k + 2, c)
        store(sums, k + 3, d)
        store(sums, k + 4, e)


@inline
def _site(sites: np.ndarray, block: int, qubit: int) -> tuple[Vector, Vector, Vector]:
    row, stride = block * sites.shape[2] + qubit, sites.shape[1] * sites.shape[2]
    return load(sites, row), load(sites, row + stride), load(sites, row + 2 * stride)


@inline
def _line_sum(paths: np.ndarray, block: int, qubit: int) -> Vector:
    _, n_qubits, n_slices, _ = paths.shape
    total = zeros()
    for k in range(n_slices):
        total += load(paths, (block * n_qubits + qubit) * n_slices + k)
    return total


@inline
def _overlap(paths: np.ndarray, block: int, first: int, second: int) -> Vector:
    _, n_qubits, n_slices, _ = paths.shape
    first, second = (block * n_qubits + first) * n_slices, (block * n_qubits + second) * n_slices
    total = zeros()
    for k in range(n_slices):
        total += load(paths, first + k) * load(paths, second + k)
    return total


@kernel
def mean_fields(sites: np.ndarray, links: Links, centre: np.ndarray, out: np.ndarray) -> None:
    """out[0] is each chain's centre c, and out[1] the field W c."""
    _, n_blocks, n_qubits, _ = sites.shape
    for block in range(n_blocks):
        origin = block * n_qubits
        for qubit in range(n_qubits):
            clamp = _site(sites, block, qubit)[2]
            store(out, origin + qubit, where(clamp == 0.0, centre[qubit], clamp))
        for qubit in range(n_qubits):
            pull = _neighbour_sum(links, block, qubit, out, origin)
            store(out, n_blocks * n_qubits + origin + qubit, pull)


@kernel
def log_base_traces(sites: np.ndarray, means: np.ndarray, n_slices: int, out: np.ndarray) -> None:
    """Add the log-trace at strength 0, without its factors of cosh(gamma / T), to float64 `out`."""
    _, n_blocks, n_qubits, _ = sites.shape
    term = np.empty(LANES, np.float32)
    for block in range(n_blocks):
        for qubit in range(n_qubits):
            b, kink, clamp = _site(sites, block, qubit)
            row = block * n_qubits + qubit
            centre, pull = load(means, row), load(means, n_blocks * n_qubits + row)
            line = log_line_trace((b + pull) / n_slices, n_slices, kink, clamp)
            store(term, 0, line - 0.5 * centre * pull)
            for lane in range(LANES):
                out[block, lane] += term[lane]


@inline
def _flip_all(
    sites: np.ndarray,
    means: np.ndarray,
    paths: np.ndarray,
    state: np.ndarray,
    block: int,
    strength: float,
) -> Vector:
    """Heat-bath flip of every spin of the unclamped chains, which frees a ferromagnet."""
    n_blocks, n_qubits, n_slices, _ = paths.shape
    aligned = pulled = n_clamped = zeros()
    for qubit in range(n_qubits):
        b, _, clamp = _site(sites, block, qubit)
        line = _line_sum(paths, block, qubit)
        aligned += b * line
        pulled += load(means, (n_blocks + block) * n_qubits + qubit) * line
        n_clamped += clamp * clamp
    odds_against = exp((2.0 / n_slices) * (aligned + (1.0 - strength) * pulled))
    flips = (uniform(state, block) * (1.0 + odds_against) < 1.0) & (n_clamped == 0.0)
    sign = where(flips, -1.0, 1.0)
    for row in range(block * n_qubits * n_slices, (block + 1) * n_qubits * n_slices):
        store(paths, row, sign * load(paths, row))
    return (1.0 - sign) * pulled / n_slices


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
    n_blocks, n_qubits, n_slices, _ = paths.shape
    sums, tails = scratch
    per_slice = np.float32(1.0 / n_slices)
    change = zeros()
    for step in range(n_qubits):
        qubit = n_qubits - 1 - step if backward else step
        b, kink, clamp = _site(sites, block, qubit)
        pull = load(means, (n_blocks + block) * n_qubits + qubit)
        if strength > 0:
            _neighbour_sums(links, block, qubit, paths, sums)
        offset, gain = (b + (1.0 - strength) * pull) * per_slice, strength * per_slice
        first = spin = redraw_line(offset, gain, sums, n_slices, kink, clamp, state, block, tails)
        row = (block * n_qubits + qubit) * n_slices
        own_change = zeros()
        for k in range(n_slices):
            if k > 0:
                spin = next_spin(tails, k, kink, first, spin)
            own_change += (spin - load(paths, row + k)) * (load(sums, k) - pull)
            store(paths, row + k, spin)
        change += own_change
    return change * per_slice


@inline
def _energy(
    links: Links, means: np.ndarray, paths: np.ndarray, block: int, sums: np.ndarray
) -> Vector:
    """V, the couplings' energy about the centre."""
    n_blocks, n_qubits, n_slices, _ = paths.shape
    total = zeros()
    for qubit in range(n_qubits):
        row = block * n_qubits + qubit
        centre, pull = load(means, row), load(means, n_blocks * n_qubits + row)
        _neighbour_sums(links, block, qubit, paths, sums)
        for k in range(n_slices):
            total += (load(paths, row * n_slices + k) - centre) * (load(sums, k) - pull)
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
        row = (block * n_qubits + qubit) * n_slices
        agree = load(paths, row) * load(paths, row + n_slices - 1)
        for k in range(1, n_slices):
            agree += load(paths, row + k) * load(paths, row + k - 1)
        tally = n_qubits + qubit
        store(tallies, tally, load(tallies, tally) + weight * 0.5 * (n_slices - agree))
        slot = np.int64(item(start, qubit + 1)) - 1
        while slot >= item(start, qubit) and item(neighbour, slot) > qubit:
            overlap = _overlap(paths, block, qubit, np.int64(item(neighbour, slot)))
            tally = 2 * n_qubits + item(edge, slot)
            store(tallies, tally, load(tallies, tally) + weight * overlap)
            slot -= 1


@kernel
def _flush(
    tallies: np.ndarray, origin: int, rows: np.ndarray, block: int, total: np.ndarray
) -> None:
    """Move tallies to the rows of `total` that the block's lanes belong to."""
    if rows[block * LANES] == rows[block * LANES + LANES - 1]:
        row = rows[block * LANES]
        for column in range(total.shape[1]):
            a = b = np.float32(0)
            for lane in range(LANES // 2):
                a += item(tallies, (origin + column) * LANES + lane)
                b += item(tallies, (origin + column) * LANES + LANES // 2 + lane)
            total[row, column] += a + b
    else:
        for lane in range(LANES):
            row = rows[block * LANES + lane]
            for column in range(total.shape[1]):
                total[row, column] += item(tallies, (origin + column) * LANES + lane)
    for column in range(total.shape[1]):
        store(tallies, origin + column, 0.0)


@kernel
def advance(
    sites: np.ndarray,
    links: Links,
    means: np.ndarray,
    paths: np.ndarray,
    state: np.ndarray,
    start: float,
    strengths: np.ndarray,
    reverse: bool,
    work: np.ndarray,
    log_weight: np.ndarray,
    tally: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray],
) -> None:
    """Make one transition per strength. Fill `log_weight` and `tally`, unless they are empty.

    `tally` is (the chains' weights, their sorted machines and coupling rows, and the sums of
    spins, kinks and overlaps to add to). One kernel serves every use, to compile the sweep once.
    """
    n_blocks, n_qubits, n_slices, _ = paths.shape
    weight, machine, coupling_row, spin_sums, kink_sums, overlap_sums = tally
    span = n_slices + SLICES_AT_ONCE
    scratch = (work[:span], work[span:])
    tallies = work[(1 + TAIL_ROWS) * span :]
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
                    energy += _flip_all(sites, means, paths, state, block, strength)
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
                _flush(tallies, 0, machine, block, spin_sums)
                _flush(tallies, n_qubits, machine, block, kink_sums)
            if due or coupling_row[head] != coupling_row[tail]:
                _flush(tallies, 2 * n_qubits, coupling_row, block, overlap_sums)


@kernel
def edge_overlaps(
    paths: np.ndarray, first: np.ndarray, second: np.ndarray, out: np.ndarray
) -> None:
    n_blocks, _, n_slices, _ = paths.shape
    for block in range(n_blocks):
        for edge in range(len(first)):
            overlap = _overlap(paths, block, np.int64(first[edge]), np.int64(second[edge]))
            store(out, block * len(first) + edge, overlap * (1.0 / n_slices))
