"""The field that a line's neighbours exert on each of its slices.

On wide graphs this is most of a sweep, and fetching the spins is most of it. So on a complete graph
a tile of consecutive qubits shares one pass over the spins outside it, which stay as they are while
the tile's own lines are redrawn.
"""

import numpy as np

from skhsn._numerics.compile import inline
from skhsn._numerics.lanes import Vector, item, load, store, zeros
from skhsn.ising.blocks import Links, coupling_at, neighbour_sum

SLICES_AT_ONCE = 5  # so reads and writes may run this far past the last slice
TILE = 4
_MIN_TILED_QUBITS = 16
Slices = tuple[Vector, Vector, Vector, Vector, Vector]


@inline
def _no_slices() -> Slices:
    return zeros(), zeros(), zeros(), zeros(), zeros()


@inline
def _load_slices(rows: np.ndarray, at: int) -> Slices:
    return (
        load(rows, at),
        load(rows, at + 1),
        load(rows, at + 2),
        load(rows, at + 3),
        load(rows, at + 4),
    )


@inline
def _store_slices(rows: np.ndarray, at: int, values: Slices) -> None:
    store(rows, at, values[0])
    store(rows, at + 1, values[1])
    store(rows, at + 2, values[2])
    store(rows, at + 3, values[3])
    store(rows, at + 4, values[4])


@inline
def _add_scaled(total: Slices, coupling: Vector, spins: Slices) -> Slices:
    return (
        total[0] + coupling * spins[0],
        total[1] + coupling * spins[1],
        total[2] + coupling * spins[2],
        total[3] + coupling * spins[3],
        total[4] + coupling * spins[4],
    )


@inline
def _sum_outside_tile(
    links: Links, block: int, first: int, paths: np.ndarray, sums: np.ndarray
) -> None:
    """Fill stretch 1 + m of `sums` for qubit `first + m`. A short tile repeats its last qubit."""
    _, n_qubits, n_slices, _ = paths.shape
    degree, span = n_qubits - 1, n_slices + SLICES_AT_ONCE
    slot_a, slot_b = first * degree, min(first + 1, degree) * degree
    slot_c, slot_d = min(first + 2, degree) * degree, min(first + 3, degree) * degree
    for k in range(0, n_slices, SLICES_AT_ONCE):
        a = b = c = d = _no_slices()
        for is_after in range(2):
            for other in range(is_after * (first + TILE), n_qubits if is_after else first):
                spins = _load_slices(paths, (block * n_qubits + other) * n_slices + k)
                place = other - is_after  # a qubit is not among its own neighbours
                a = _add_scaled(a, coupling_at(links, block, slot_a + place), spins)
                b = _add_scaled(b, coupling_at(links, block, slot_b + place), spins)
                c = _add_scaled(c, coupling_at(links, block, slot_c + place), spins)
                d = _add_scaled(d, coupling_at(links, block, slot_d + place), spins)
        _store_slices(sums, span + k, a)
        _store_slices(sums, 2 * span + k, b)
        _store_slices(sums, 3 * span + k, c)
        _store_slices(sums, 4 * span + k, d)


@inline
def neighbour_sums(
    links: Links, block: int, qubit: int, backward: bool, paths: np.ndarray, sums: np.ndarray
) -> None:
    """sums[k] = sum_j W_ij s_jk for every slice k. Call it for each qubit in turn.

    `sums` has 1 + TILE stretches of T + SLICES_AT_ONCE rows, and carries a tile from call to call.
    """
    start, neighbour = links[0], links[1]
    _, n_qubits, n_slices, _ = paths.shape
    if n_slices == 1:
        store(sums, 0, neighbour_sum(links, block, qubit, paths, block * n_qubits))
        return
    slot, stop = np.int64(item(start, qubit)), np.int64(item(start, qubit + 1))
    is_tiled = n_qubits >= _MIN_TILED_QUBITS and len(neighbour) == n_qubits * (n_qubits - 1)
    outside = (1 + qubit % TILE) * (n_slices + SLICES_AT_ONCE)
    if is_tiled:
        first = qubit - qubit % TILE
        last = min(first + TILE, n_qubits) - 1
        if qubit == (last if backward else first):
            _sum_outside_tile(links, block, first, paths, sums)
        slot, stop = slot + first, slot + last
    for k in range(0, n_slices, SLICES_AT_ONCE):
        total = _load_slices(sums, outside + k) if is_tiled else _no_slices()
        origin = block * n_qubits * n_slices + k
        for link in range(slot, stop):
            spins = _load_slices(paths, origin + item(neighbour, link) * n_slices)
            total = _add_scaled(total, coupling_at(links, block, link), spins)
        _store_slices(sums, k, total)
