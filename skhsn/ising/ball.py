"""The weight of a clamp's Hamming ball, from one clamped path.

Flipping whole world-lines maps a path onto one of a neighbouring clamp, with the same kinks, so
the ratio of their weights needs only the path's time averages.
"""

import numpy as np

from skhsn._numerics import noise
from skhsn._numerics.compile import kernel
from skhsn._numerics.lanes import (
    LANES,
    empty_lanes,
    exp,
    from_lanes,
    load,
    log,
    maximum,
    splat,
    store,
    to_lanes,
    where,
    zeros,
)
from skhsn._numerics.logs import log_sum_exp
from skhsn.ising.batch import IsingBatch

_NEVER = -1e30


def log_ball_ratio(
    ising: IsingBatch,
    machine: np.ndarray,
    clamp: np.ndarray,
    overlaps: tuple[np.ndarray, np.ndarray],
    seeds: np.ndarray,
    radius: int,
) -> np.ndarray:
    """log sum over flips of up to `radius` clamped lines, of the weight relative to no flip.

    One and two flips are summed exactly. Each further flip is drawn, in proportion to its weight.
    """
    graph, (means, pairs) = ising.graph, overlaps
    n_chains, n_qubits = clamp.shape
    b, flippable = to_lanes(ising.b, machine), to_lanes(clamp)
    couplings = to_lanes(ising.couplings, None if ising.shares_couplings else machine)
    singles, doubles = empty_lanes(len(b), n_qubits), empty_lanes(len(b), 1)
    total, log_drawn = np.zeros(n_chains), np.zeros(n_chains)
    for n_flips in range(2, max(2, min(radius, n_qubits)) + 1):
        edges = (graph.first, graph.second, couplings)
        _flip_weights(b, flippable, means, pairs, *edges, singles, doubles)
        log_singles = from_lanes(singles, n_chains).astype(np.float64)
        any_single = log_sum_exp(log_singles, 1)
        if n_flips == 2:
            total = np.logaddexp(total, any_single)
        if n_flips <= radius:
            total = np.logaddexp(total, log_drawn + from_lanes(doubles, n_chains)[:, 0])
        if n_flips < radius:
            log_drawn += any_single - np.log(n_flips + 1)  # each set comes in that many more orders
            gumbel = -np.log(-np.log(noise.uniforms(noise.salted(seeds, n_flips), n_qubits)))
            drawn = (log_singles + gumbel).argmax(axis=1)
            sign = to_lanes(np.where(np.arange(n_qubits) == drawn[:, None], -1.0, 1.0))
            means, pairs = means * sign, pairs * sign[:, graph.first] * sign[:, graph.second]
            pairs = np.ascontiguousarray(pairs)
            flippable[sign < 0] = 0
    return total


@kernel
def _flip_weights(
    b: np.ndarray,
    flippable: np.ndarray,
    means: np.ndarray,
    pairs: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    couplings: np.ndarray,
    singles: np.ndarray,
    doubles: np.ndarray,
) -> None:
    """The log-ratio for flipping each line, and the log of the summed ratios for flipping two."""
    n_blocks, n_qubits, _ = b.shape
    n_edges = len(first)
    is_complete = 2 * n_edges == n_qubits * (n_qubits - 1)
    both = np.empty((max(n_edges, n_qubits), LANES), np.float32)
    for block in range(n_blocks):
        site, link = block * n_qubits, block * n_edges
        coupling = link if len(couplings) > 1 else 0
        for row in range(site, site + n_qubits):
            own = -2.0 * load(b, row) * load(means, row)
            store(singles, row, where(load(flippable, row) == 0.0, _NEVER, own))
        for edge in range(n_edges):
            bond = 2.0 * load(couplings, coupling + edge) * load(pairs, link + edge)
            store(singles, site + first[edge], load(singles, site + first[edge]) - bond)
            store(singles, site + second[edge], load(singles, site + second[edge]) - bond)
            store(both, edge, 2.0 * bond)  # a bond whose two ends flip is unchanged
        peak = splat(np.float32(3 * _NEVER))
        for edge in range(n_edges):
            ends = load(singles, site + first[edge]) + load(singles, site + second[edge])
            store(both, edge, load(both, edge) + ends)
            peak = maximum(peak, load(both, edge))
        total = zeros()
        for edge in range(n_edges):
            total += exp(load(both, edge) - peak)
        result = peak + log(total)
        if not is_complete:
            # Uncoupled pairs factorise: take all pairs, less those on an edge.
            top = splat(np.float32(_NEVER))
            for row in range(site, site + n_qubits):
                top = maximum(top, load(singles, row))
            earlier = apart = zeros()
            for qubit in range(n_qubits):
                ratio = exp(load(singles, site + qubit) - top)
                store(both, qubit, ratio)
                apart += earlier * ratio
                earlier += ratio
            on_edges = zeros()
            for edge in range(n_edges):
                on_edges += load(both, first[edge]) * load(both, second[edge])
            apart = where(apart > on_edges, 2.0 * top + log(apart - on_edges), 3 * _NEVER)
            peak = maximum(result, apart)
            result = peak + log(exp(result - peak) + exp(apart - peak))
        store(doubles, block, result)
