"""Which world-lines to flip together, read from a machine's own parameters.

Any choice leaves the distribution as it is, and decides only how fast chains mix. Small sets follow
strong couplings: the two ends of a one-hot swap, or a column and its copies. Wells are minima of
the mean-field free energy, which may differ in many weakly coupled qubits, as clusters of rows do.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import entr

from skhsn._numerics.compile import kernel
from skhsn._numerics.lanes import LANES, exp, from_lanes, store, to_lanes
from skhsn.ising.batch import Graph, IsingBatch
from skhsn.ising.blocks import Links, neighbour_sum
from skhsn.ising.flips import STRONG_COUPLING

# Each of these trades the time of a transition against the barriers that it crosses.
_PARTNERS = 4  # of each qubit; every such pair starts a set
_ATTACHMENT = 0.9  # the summed coupling at which another qubit joins a set
_SMALL_SET = 4  # sets are kept at every size up to this, and larger ones only if nothing else joins
_LARGEST_SET = 24
_MAX_WELLS = 12
_WELL_RANGE = 12.0  # nats of free energy above the best well; others have no weight to speak of
_N_STARTS = 2 * LANES
_DESCENT_SWEEPS = 12
_LONGEST_REACH = 64


class Moves(NamedTuple):
    """Set m has the qubits ``member[start[m]:start[m + 1]]``, and between them the edges
    ``edge[edge_start[m]:edge_start[m + 1]]``. It is tried where the first of these is strong."""

    start: np.ndarray
    member: np.ndarray
    edge_start: np.ndarray
    edge: np.ndarray
    ends: np.ndarray  # the two qubits of each entry of `edge`, in a row
    wells: np.ndarray = np.empty((0, 0), np.float32)  # spins, (n_wells, n_qubits)


NO_MOVES = Moves(*(np.zeros(size, np.int32) for size in (1, 0, 1, 0, 0)))


def choose_moves(ising: IsingBatch, links: Links) -> Moves:
    """The moves of a batch's family, which therefore do not depend on what else is in the batch."""
    if ising.family is None:
        return NO_MOVES
    if not ising.family.shares_couplings:
        return every_pair(ising.graph)
    moves = coupled_sets(ising.graph, links)
    if ising.family.shares_fields:
        return moves._replace(wells=find_wells(ising.b[0], links, ising.centre))
    return moves


def _ends(graph: Graph, edge: np.ndarray) -> np.ndarray:
    return np.column_stack([graph.first[edge], graph.second[edge]]).ravel()


@lru_cache(maxsize=8)
def every_pair(graph: Graph) -> Moves:
    index = np.arange(graph.n_edges + 1, dtype=np.int32)
    ends = _ends(graph, index[:-1])
    return Moves(2 * index, ends, index, index[:-1], ends)


def coupled_sets(graph: Graph, links: Links) -> Moves:
    """Sets grown from each strong pair, by the qubit that would most resist being left behind."""
    if not np.abs(links[3]).max(initial=0) > STRONG_COUPLING:
        return NO_MOVES
    sets = np.full((graph.n_qubits * _PARTNERS * _SMALL_SET, _LARGEST_SET), -1, np.int32)
    sets = sets[: _grow_sets(links, sets)]
    sizes = (sets >= 0).sum(axis=1)
    edge_start = np.zeros(len(sets) + 1, np.int32)
    edge = np.empty((sizes * (sizes - 1) // 2).sum(), np.int32)
    _inner_edges(graph.adjacency, sets, sizes, edge_start, edge)
    start = np.append(0, sizes.cumsum()).astype(np.int32)
    edge = edge[: edge_start[-1]]
    return Moves(start, sets[sets >= 0], edge_start, edge, _ends(graph, edge))


def find_wells(
    b: np.ndarray, links: Links, centre: np.ndarray, clamp: np.ndarray | None = None
) -> np.ndarray:
    """The spins of the deepest wells that descents find: from the centre, from fixed random starts,
    and then from the far side of the centre from wherever those end."""
    clamp = np.zeros(len(b), np.int8) if clamp is None else clamp
    starts = _random_starts(len(b)).copy()
    starts[0, :, 0] = centre
    near = _descended(b, links, clamp, starts)
    # A rare well shifts the centre only a little from a common one, so the reach varies.
    reach = np.geomspace(1, _LONGEST_REACH, _N_STARTS)[:, None]
    far = _descended(b, links, clamp, to_lanes((centre - reach * (near[0] - centre)).clip(-1, 1)))
    means, fields = np.concatenate([near, far], axis=1)
    up = (1 + means) / 2
    log_weight = (means * (b + fields / 2) + entr(up) + entr(1 - up)).sum(axis=1)
    left = np.argsort(-log_weight, kind="stable")
    left = left[log_weight[left] > log_weight.max() - _WELL_RANGE]
    wells: list[int] = []
    while len(left) and len(wells) < _MAX_WELLS:
        wells.append(left[0])
        left = left[np.abs(means[left] - means[left[0]]).max(axis=1) > 1]
    return np.where(means[wells] > 0, np.float32(1), np.float32(-1))


def _descended(b: np.ndarray, links: Links, clamp: np.ndarray, means: np.ndarray) -> np.ndarray:
    """The means and fields that lanes of starts end at, (2, n_starts, n_qubits)."""
    fields = np.empty_like(means)
    _descend(b, links, clamp, means, fields)
    return np.array([from_lanes(means, _N_STARTS), from_lanes(fields, _N_STARTS)])


@lru_cache(maxsize=8)
def _random_starts(n_qubits: int) -> np.ndarray:
    return to_lanes(np.random.default_rng(0).choice([-1.0, 1.0], (_N_STARTS, n_qubits)))


@kernel
def _descend(
    b: np.ndarray, links: Links, clamp: np.ndarray, means: np.ndarray, fields: np.ndarray
) -> None:
    """Iterate m = tanh(b + W m), and leave W m in `fields`."""
    n_blocks, n, _ = means.shape
    for block in range(n_blocks):
        origin = block * n
        for qubit in range(n):
            if clamp[qubit]:
                store(means, origin + qubit, clamp[qubit])
        for sweep in range(_DESCENT_SWEEPS + 1):
            for qubit in range(n):
                field = neighbour_sum(links, 0, qubit, means, origin)
                store(fields, origin + qubit, field)
                if sweep < _DESCENT_SWEEPS and not clamp[qubit]:
                    store(means, origin + qubit, 2.0 / (1.0 + exp(-2.0 * (field + b[qubit]))) - 1.0)


@kernel
def _grow_sets(links: Links, sets: np.ndarray) -> int:
    """Fill rows of `sets` with distinct sets, and return their number."""
    start, neighbour, _, coupling, _ = links
    n = len(start) - 1
    # The coupling of each qubit to the set, whose members have the signs that satisfy it.
    attachment, is_member = np.zeros(n, np.float32), np.zeros(n, np.bool_)
    members, keys, n_sets = np.empty(_LARGEST_SET, np.int32), np.zeros(len(sets), np.uint64), 0
    for qubit in range(n):
        tried = np.float32(np.inf), np.int64(-1)
        for rank in range(_PARTNERS):
            best = np.float32(STRONG_COUPLING), np.int64(n)
            for slot in range(start[qubit], start[qubit + 1]):
                candidate = abs(coupling[slot]), np.int64(neighbour[slot])
                if best < candidate and candidate < tried:
                    best = candidate
            if best[1] == n:
                break
            tried, joining, size, key = best, qubit, 0, np.uint64(0)
            while joining >= 0 and size < (_SMALL_SET if rank else _LARGEST_SET):
                members[size], is_member[joining], size = joining, True, size + 1
                word = np.uint64(joining + 1) * np.uint64(0x9E3779B97F4A7C15)
                key += (word ^ (word >> np.uint64(29))) * word  # the same in any order
                sign = np.float32(-1 if attachment[joining] < 0 else 1)
                for slot in range(start[joining], start[joining + 1]):
                    attachment[neighbour[slot]] += sign * coupling[slot]
                joining, strongest = -1, _ATTACHMENT
                for other in range(n):
                    if abs(attachment[other]) > strongest and not is_member[other]:
                        joining, strongest = other, abs(attachment[other])
                if size == 1:
                    joining = int(best[1])
                elif size <= _SMALL_SET or joining < 0:
                    is_new = True
                    for known in range(n_sets):
                        is_new &= keys[known] != key
                    if is_new:
                        for place in range(size):
                            sets[n_sets, place] = members[place]
                        keys[n_sets], n_sets = key, n_sets + 1
            attachment[:], is_member[:] = 0, False
    return n_sets


@kernel
def _inner_edges(
    adjacency: tuple[np.ndarray, np.ndarray, np.ndarray],
    sets: np.ndarray,
    sizes: np.ndarray,
    edge_start: np.ndarray,
    inner: np.ndarray,
) -> None:
    start, neighbour, edge = adjacency
    count = 0
    for m in range(len(sets)):
        for place in range(1, sizes[m]):
            low, high = start[sets[m, place]], start[sets[m, place] + 1]
            for earlier in range(place):
                slot = low + np.searchsorted(neighbour[low:high], sets[m, earlier])
                if slot < high and neighbour[slot] == sets[m, earlier]:
                    inner[count], count = edge[slot], count + 1
        edge_start[m + 1] = count
