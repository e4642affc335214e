"""Moments of many chains with shared couplings, from their spins at one imaginary time.

Spins at a random time are unbiased for their time average, and their products with each other then
sum over the chains in a single matrix product.
"""

from typing import NamedTuple

import numpy as np

from skhsn._numerics.compile import kernel
from skhsn._numerics.lanes import LANES
from skhsn.ising.batch import Graph, Moments
from skhsn.ising.chains import Chains
from skhsn.ising.kinks import transverse_moment


class Snapshot(NamedTuple):
    """Both are (n_blocks, n_qubits, LANES)."""

    spins: np.ndarray
    kinks: np.ndarray

    @classmethod
    def of(cls, chains: Chains, times: np.ndarray) -> "Snapshot":
        return cls(chains.spins_at(times[: chains.n_blocks]), chains.count_kinks())


def contrast(chains: Chains, weight: np.ndarray, plus: Snapshot | None, minus: Snapshot) -> Moments:
    """The weighted moments of one snapshot of the chains, if any, less those of another."""
    ising, machine, mass = chains.ising, chains.machine, np.zeros((chains.ising.n_machines, 1))
    if plus is None:
        plus = Snapshot(np.zeros_like(minus.spins), np.zeros_like(minus.kinks))
        mass[:, 0] -= np.bincount(machine, weight)
    z, x = np.zeros(ising.b.shape), np.zeros(ising.b.shape)
    _add_difference(plus.spins, minus.spins, weight, machine, z)
    if ising.n_slices != 1:
        _add_difference(plus.kinks, minus.kinks, weight, machine, x)
        x = transverse_moment(x, chains.kink, ising.n_slices, mass)
    return Moments(z, _pair_contrast(ising.graph, weight, plus.spins, minus.spins), x)


def _pair_contrast(graph: Graph, weight: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The symmetric part of (a - b)(a + b)' is a a' - b b'."""
    lane_weight = np.zeros((len(a), LANES), np.float32)
    lane_weight.ravel()[: len(weight)] = weight
    a, b = a.swapaxes(0, 1), b.swapaxes(0, 1)
    difference, total = np.subtract(a, b, order="C"), np.add(a, b, order="C")
    difference *= lane_weight
    product = difference.reshape(len(a), -1) @ total.reshape(len(a), -1).T
    zz = np.empty((1, graph.n_edges))
    _symmetric_part(product, graph.first, graph.second, zz[0])
    return zz


@kernel
def _add_difference(
    plus: np.ndarray, minus: np.ndarray, weight: np.ndarray, machine: np.ndarray, total: np.ndarray
) -> None:
    for chain in range(len(machine)):
        block, lane, row, scale = (
            chain // LANES,
            chain % LANES,
            total[machine[chain]],
            weight[chain],
        )
        for qubit in range(len(row)):
            row[qubit] += scale * (plus[block, qubit, lane] - minus[block, qubit, lane])


@kernel
def _symmetric_part(
    matrix: np.ndarray, first: np.ndarray, second: np.ndarray, out: np.ndarray
) -> None:
    for edge in range(len(out)):
        i, j = np.uint32(first[edge]), np.uint32(second[edge])
        out[edge] = 0.5 * (matrix[i, j] + matrix[j, i])
