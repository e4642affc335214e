"""Batches of pairwise energies over bits: what both encodings hand to an annealer."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from skhsn.ising import Graph, IsingBatch, Problems
from skhsn.samplers.base import Context


class BinaryEnergy(NamedTuple):
    """E = sum_p linear_p y_p + sum_{p<q} quadratic_pq y_p y_q over bits y, a row per problem."""

    graph: Graph
    linear: np.ndarray
    quadratic: np.ndarray

    def evaluate(self, bits: np.ndarray) -> np.ndarray:
        """Energies (n_problems, n_reads) of booleans (n_problems, n_reads, n_bits)."""
        pairs = bits[..., self.graph.first] & bits[..., self.graph.second]
        return weighted_sum(bits, self.linear) + weighted_sum(pairs, self.quadratic)

    def draw(self, context: Context, n_reads: int) -> np.ndarray:
        """Boltzmann reads, as booleans (n_problems, n_reads, n_bits), from a classical machine."""
        n_problems, n_bits = self.linear.shape
        b, couplings = -self.linear / 2, -self.quadratic / 4  # y = (1 + s) / 2
        for end in (self.graph.first, self.graph.second):
            np.add.at(b.T, end, couplings.T)
        ising = IsingBatch(self.graph, b, couplings, np.zeros_like(b), 1, np.zeros(n_bits))
        free = Problems(np.arange(n_problems), np.zeros(b.shape, np.int8), np.ones(n_problems))
        return context.sample(ising, free, n_reads) > 0


def weighted_sum(values: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """Contract values (n_problems, n_reads, n) with each problem's coefficients (n_problems, n)."""
    return np.einsum("prn,pn->pr", values, coefficients)


class Terms:
    """A `BinaryEnergy` under construction. Terms with a zero coefficient still enter its graph."""

    def __init__(self, n_problems: int, n_bits: int) -> None:
        self._n_problems, self._n_bits = n_problems, n_bits
        self._keys: list[np.ndarray] = []
        self._coefficients: list[np.ndarray] = []

    def add(self, coefficient: ArrayLike, bit: np.ndarray, other: np.ndarray | None = None) -> None:
        """Add coefficient * bit (* other). Index arrays broadcast; problems are a leading axis."""
        other = bit if other is None else other
        key = np.minimum(bit, other) * self._n_bits + np.maximum(bit, other)
        coefficient = np.broadcast_to(coefficient, (self._n_problems, *key.shape))
        self._keys.append(key.ravel())
        self._coefficients.append(coefficient.reshape(self._n_problems, key.size))

    def total(self) -> BinaryEnergy:
        keys, column = np.unique(np.concatenate(self._keys), return_inverse=True)
        summed = np.zeros((self._n_problems, len(keys)))
        np.add.at(summed.T, column, np.hstack(self._coefficients).T)
        first, second = np.divmod(keys, self._n_bits)
        paired = first != second
        linear = np.zeros((self._n_problems, self._n_bits))
        linear[:, first[~paired]] = summed[:, ~paired]
        graph = Graph(self._n_bits, first[paired], second[paired])
        return BinaryEnergy(graph, linear, np.ascontiguousarray(summed[:, paired]))
