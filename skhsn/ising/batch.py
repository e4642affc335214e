"""Batches of transverse-field Ising Hamiltonians, and their moments.

    H = - sum_i gamma_i X_i - sum_i b_i Z_i - sum_{i<j} W_ij Z_i Z_j,   p(s) = <s|exp(-H)|s> / Z

With T slices, a path s[i, k] (periodic in k) weighs

    prod_k exp((b.s_k + sum_{i<j} W_ij s_ik s_jk) / T)
    * prod_{i,k} (cosh(gamma_i / T) if s_ik == s_i,k+1 else sinh(gamma_i / T))

and p(s) is the marginal of slice 0. A clamp fixes slice 0 per qubit: +1, -1, or 0 for free.
"""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from skhsn._checks import check_count

MAX_SLICES = 1024


class Graph:
    """The coupled pairs of qubits, `first[e] < second[e]`, sorted by `first` and then `second`."""

    def __init__(self, n_qubits: int, first: ArrayLike, second: ArrayLike) -> None:
        self.n_qubits = n_qubits
        self.first = np.array(first, np.int32)
        self.second = np.array(second, np.int32)
        self.n_edges = len(self.first)

    @staticmethod
    @lru_cache(maxsize=8)
    def complete(n_qubits: int) -> "Graph":
        return Graph(n_qubits, *np.triu_indices(n_qubits, 1))

    @cached_property
    def adjacency(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """(start, neighbour, edge): qubit i's neighbours fill start[i]:start[i + 1], in order."""
        source = np.concatenate([self.second, self.first])
        order = np.argsort(source, kind="stable")
        start = np.searchsorted(source[order], np.arange(self.n_qubits + 1))
        neighbour = np.concatenate([self.first, self.second])[order]
        edge = np.tile(np.arange(self.n_edges), 2)[order]
        return start.astype(np.int32), neighbour, edge.astype(np.int32)

    def to_dense(self, values: np.ndarray) -> np.ndarray:
        """Symmetric matrices (..., n, n) from values (..., n_edges)."""
        dense = np.zeros((*values.shape[:-1], self.n_qubits, self.n_qubits))
        dense[..., self.first, self.second] = dense[..., self.second, self.first] = values
        return dense


class Moments(NamedTuple):
    """Derivatives of the log of a (clamped) trace: `z` in b, `zz` in W and `x` in gamma."""

    z: np.ndarray
    zz: np.ndarray
    x: np.ndarray

    def minus(self, other: "Moments") -> "Moments":
        return Moments(self.z - other.z, self.zz - other.zz, self.x - other.x)


class Problems(NamedTuple):
    """Clamped copies of the machines of an `IsingBatch`, in order of `machine`."""

    machine: np.ndarray  # (n_problems,) int64
    clamp: np.ndarray  # (n_problems, n_qubits) int8
    weight: np.ndarray  # (n_problems,) float64; positive, but for a local context's `moments`

    def take(self, index: np.ndarray | slice) -> "Problems":
        return Problems(self.machine[index], self.clamp[index], self.weight[index])

    def released(self) -> "Problems":
        """One free problem per machine in use, with that machine's total weight."""
        weight = np.bincount(self.machine, self.weight)
        machine = np.flatnonzero(weight)
        clamp = np.zeros((len(machine), self.clamp.shape[1]), np.int8)
        return Problems(machine, clamp, weight[machine])


@dataclass(frozen=True, eq=False)
class Family:
    """What all the machines of one layer have in common, whichever of them are in a batch.

    A context may keep chains for a family from one training step to the next.
    """

    shares_couplings: bool
    shares_fields: bool


@dataclass(frozen=True)
class IsingBatch:
    """Machines on one graph, as samplers see them. Arrays are float64 and C-contiguous."""

    graph: Graph
    b: np.ndarray  # (n_machines, n_qubits)
    couplings: np.ndarray  # (n_machines, n_edges), or (1, n_edges) when shared by the batch
    gamma: np.ndarray  # (n_machines, n_qubits)
    n_slices: int | None  # None is continuous time
    # Typical spins, (n_qubits,). Annealing starts from the mean field that they exert.
    centre: np.ndarray
    family: Family | None = None

    @property
    def n_machines(self) -> int:
        return len(self.b)

    @property
    def n_qubits(self) -> int:
        return self.graph.n_qubits

    @property
    def shares_couplings(self) -> bool:
        return len(self.couplings) == 1

    def coupling_rows(self, machine: np.ndarray) -> np.ndarray:
        """The row of `couplings` that each of these machines uses."""
        return np.zeros_like(machine) if self.shares_couplings else machine

    def take(self, machine: np.ndarray | slice) -> "IsingBatch":
        couplings = self.couplings if self.shares_couplings else self.couplings[machine]
        return replace(self, b=self.b[machine], couplings=couplings, gamma=self.gamma[machine])

    def zero_moments(self) -> Moments:
        """Room for moments summed per machine; `zz` is summed over all that share couplings."""
        return Moments(*(np.zeros(part.shape) for part in (self.b, self.couplings, self.gamma)))

    def sum_moments(self, problems: Problems, each: Moments) -> Moments:
        """Weighted sums, shaped as `zero_moments`, of moments that have a row per problem."""
        total = self.zero_moments()
        rows = (problems.machine, self.coupling_rows(problems.machine), problems.machine)
        for part, row, values in zip(total, rows, each, strict=True):
            np.add.at(part, row, problems.weight[:, None] * values)
        return total


def check_n_slices(n_slices: int | None) -> int | None:
    return None if n_slices is None else check_count(n_slices, "n_slices", high=MAX_SLICES)
