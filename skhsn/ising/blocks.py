"""What the Trotter and continuous-time kernels both know of a block of 16 chains.

`sites` is (3, n_blocks, n_qubits, LANES): b, the weight of a kink, and the clamp. `means` is
(2, n_blocks, n_qubits, LANES): the centre, and the field that stands in for the couplings at
strength 0. `links` is the graph's adjacency and the couplings: `shared` in adjacency order, or else
`own`, which is (n_blocks, n_edges, LANES). `tally` is the chains' weights, their sorted machines
and coupling rows, and the sums of spins, kinks and overlaps to add to.
"""

import numpy as np

from skhsn._numerics.compile import inline, kernel
from skhsn._numerics.lanes import (
    LANES,
    Generator,
    Vector,
    item,
    load,
    splat,
    store,
    uniform,
    where,
    zeros,
)

Links = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]
Tally = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]

NO_SHARED, NO_OWN = np.empty(0, np.float32), np.empty((0, 1, LANES), np.float32)
_DENSE_SHARE = 0.6  # of nonzero couplings, above which the kernels for complete graphs are faster


def shared_links(
    adjacency: tuple[np.ndarray, np.ndarray, np.ndarray], couplings: np.ndarray, skip_zeros: bool
) -> Links:
    """The links of a single row of couplings. Several rows give links that lack their couplings."""
    start, neighbour, edge = adjacency
    if len(couplings) > 1:
        return start, neighbour, edge, NO_SHARED, NO_OWN
    if skip_zeros and (count := np.count_nonzero(couplings)) < _DENSE_SHARE * couplings.size:
        kept = np.zeros_like(start), np.empty(2 * count, np.int32), np.empty(2 * count, np.int32)
        _keep_nonzero(adjacency, couplings[0] != 0, kept)
        start, neighbour, edge = kept
    return start, neighbour, edge, couplings[0].take(edge).astype(np.float32), NO_OWN


@kernel
def _keep_nonzero(
    adjacency: tuple[np.ndarray, ...], is_kept: np.ndarray, out: tuple[np.ndarray, ...]
) -> None:
    start, neighbour, edge = adjacency
    count = 0
    for qubit in range(len(start) - 1):
        for slot in range(start[qubit], start[qubit + 1]):
            if item(is_kept, item(edge, slot)):
                out[1][count], out[2][count], count = neighbour[slot], edge[slot], count + 1
        out[0][qubit + 1] = count


@inline
def coupling_at(links: Links, block: int, slot: int) -> Vector:
    _, _, edge, shared, own = links
    if shared.size:
        return splat(item(shared, slot))
    return load(own, block * own.shape[1] + item(edge, slot))


@inline
def neighbour_sum(links: Links, block: int, qubit: int, spins: np.ndarray, origin: int) -> Vector:
    """sum_j W_ij s_j, where row `origin + j` of `spins` holds s_j."""
    start, neighbour = links[0], links[1]
    slot, stop = np.int64(item(start, qubit)), item(start, qubit + 1)
    a = b = c = d = zeros()  # four sums hide the latency of an addition
    while slot + 4 <= stop:
        a += coupling_at(links, block, slot) * load(spins, origin + item(neighbour, slot))
        b += coupling_at(links, block, slot + 1) * load(spins, origin + item(neighbour, slot + 1))
        c += coupling_at(links, block, slot + 2) * load(spins, origin + item(neighbour, slot + 2))
        d += coupling_at(links, block, slot + 3) * load(spins, origin + item(neighbour, slot + 3))
        slot += 4
    while slot < stop:
        a += coupling_at(links, block, slot) * load(spins, origin + item(neighbour, slot))
        slot += 1
    return (a + b) + (c + d)


@inline
def _scrambled(bits: Vector) -> Vector:
    bits = (bits ^ (bits >> 16)) * 0x85EBCA6B  # MurmurHash3's finaliser: one to one
    bits = (bits ^ (bits >> 13)) * 0xC2B2AE35
    return bits ^ (bits >> 16)


@inline
def forked(state: np.ndarray, block: int) -> Generator:
    """A hash of the block's generators, which move on by one draw.

    How many numbers a block draws may depend on all of its lanes. Drawing them from a generator
    that is then thrown away keeps the other chains out of each chain's own course.
    """
    generator = _scrambled(load(state, 2 * block)), _scrambled(load(state, 2 * block + 1))
    uniform(state, block)
    return generator


@inline
def site(sites: np.ndarray, block: int, qubit: int) -> tuple[Vector, Vector, Vector]:
    row, stride = block * sites.shape[2] + qubit, sites.shape[1] * sites.shape[2]
    return load(sites, row), load(sites, row + stride), load(sites, row + 2 * stride)


@inline
def mean_field(means: np.ndarray, block: int, qubit: int) -> Vector:
    return load(means, (means.shape[1] + block) * means.shape[2] + qubit)


@kernel
def mean_fields(sites: np.ndarray, links: Links, centre: np.ndarray, out: np.ndarray) -> None:
    """out[0] is each chain's centre c, and out[1] the field W c."""
    _, n_blocks, n_qubits, _ = sites.shape
    for block in range(n_blocks):
        origin = block * n_qubits
        for qubit in range(n_qubits):
            clamp = site(sites, block, qubit)[2]
            store(out, origin + qubit, where(clamp == 0.0, centre[qubit], clamp))
        for qubit in range(n_qubits):
            centre_field = neighbour_sum(links, block, qubit, out, origin)
            store(out, n_blocks * n_qubits + origin + qubit, centre_field)


@kernel
def flush(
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
