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
from skhsn._storage import public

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
    weight: np.ndarray  # (n_problems,) float64, positive

    def take(self, index: np.ndarray | slice) -> "Problems":
        return Problems(self.machine[index], self.clamp[index], self.weight[index])

    def released(self) -> "Problems":
        """One free problem per machine in use, with that machine's total weight."""
        weight = np.bincount(self.machine, self.weight)
        machine = np.flatnonzero(weight)
        clamp = np.zeros((len(machine), self.clamp.shape[1]), np.int8)
        return Problems(machine, clamp, weight[machine])


def thin(weight: np.ndarray, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The indices and weights of at most `count` entries. Light ones are kept at random and made
    heavier, so that weighted sums stay unbiased."""
    unit = weight.sum() / count
    marks = np.minimum(weight / unit, 1).cumsum() + rng.random()
    kept = np.flatnonzero(np.diff(marks.astype(np.int64), prepend=0))
    return kept, np.maximum(weight[kept], unit)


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


@public("skhsn")
class TransverseIsing:
    """A quantum Boltzmann machine, or a batch of them, at inverse temperature 1.

    ``H = -sum_i gamma_i X_i - sum_i b_i Z_i - sum_{i<j} W_ij Z_i Z_j``. Leading axes of the three
    arrays broadcast against each other and form the batch.

    Parameters
    ----------
    b : array-like of shape (..., n)
        Longitudinal fields.
    W : array-like of shape (..., n, n)
        Couplings: symmetric, with a zero diagonal. Each pair counts once.
    gamma : float or array-like of shape (..., n), default=0
        Transverse fields, at least 0. Zero gives the classical machine.
    n_slices : int or None, default=None
        Trotter slices, at most 1024. None is continuous time, the true quantum machine.

    Examples
    --------
    >>> import numpy as np
    >>> from skhsn import TransverseIsing
    >>> ising = TransverseIsing([0.5, 0.0], [[0, 1], [1, 0]], gamma=1.0)
    >>> np.exp(ising.log_prob([[1, 1], [1, -1]])).round(3)
    array([0.536, 0.153])
    """

    def __init__(
        self, b: ArrayLike, W: ArrayLike, gamma: ArrayLike = 0.0, n_slices: int | None = None
    ) -> None:
        b, W, gamma = (np.array(part, np.float64) for part in (b, W, gamma))
        for name, part in (("b", b), ("W", W), ("gamma", gamma)):
            if not np.isfinite(part).all():
                raise ValueError(f"{name} must be finite.")
        if b.ndim == 0 or b.size == 0:
            raise ValueError(f"b must have shape (..., n) and not be empty, got {b.shape}.")
        n = b.shape[-1]
        if W.shape[-2:] != (n, n):
            raise ValueError(f"W must have shape (..., {n}, {n}) to match b, got {W.shape}.")
        if np.abs(W - W.swapaxes(-1, -2)).max() > 1e-8 or W.diagonal(0, -1, -2).any():
            raise ValueError("W must be symmetric with a zero diagonal.")
        if (gamma < 0).any():
            raise ValueError("gamma must be at least 0.")
        try:
            shape = np.broadcast_shapes(b.shape, W.shape[:-1], gamma.shape)
            gamma = np.broadcast_to(gamma, (*shape[:-1], n))
        except ValueError:
            raise ValueError(
                f"The shapes of b {b.shape}, W {W.shape} and gamma {gamma.shape} do not broadcast."
            ) from None
        self.b, self.W, self.gamma = np.broadcast_to(b, shape), W, gamma
        self.n_slices = check_n_slices(n_slices)

    @property
    def n_qubits(self) -> int:
        """Number of qubits in each machine."""
        return self.b.shape[-1]

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The leading axes; ``()`` for a single machine."""
        return self.b.shape[:-1]

    def log_prob(self, spins: ArrayLike) -> np.ndarray:
        """Exact log-probability of measuring `spins`, for up to 12 qubits.

        Parameters
        ----------
        spins : array-like of shape (..., n)
            +1 or -1; a qubit at 0 is summed over. Leading axes broadcast against the batch.

        Returns
        -------
        ndarray
            The broadcast leading shape.
        """
        from skhsn.samplers.tables import log_marginals, log_tables  # they build on this module

        shape, machine, clamp = self._align(spins, "spins")
        return log_marginals(log_tables(self._flatten()), machine, clamp).reshape(shape)

    def _flatten(self) -> IsingBatch:
        n = self.n_qubits
        graph = Graph.complete(n)  # uncoupled pairs have moments too
        couplings = self.W[..., graph.first, graph.second]
        if self.W.size > n * n:
            couplings = np.broadcast_to(couplings, (*self.batch_shape, graph.n_edges))
        couplings = couplings.reshape(int(np.prod(couplings.shape[:-1])), graph.n_edges)
        b, gamma = self.b.reshape(-1, n), self.gamma.reshape(-1, n)
        return IsingBatch(
            graph, b.copy(), couplings.copy(), gamma.copy(), self.n_slices, np.zeros(n)
        )

    def _align(
        self, clamp: ArrayLike | None, name: str
    ) -> tuple[tuple[int, ...], np.ndarray, np.ndarray]:
        """Broadcast clamps against the batch: (leading shape, flat machines, flat clamps)."""
        n = self.n_qubits
        clamp = np.zeros(n) if clamp is None else np.asarray(clamp)
        if clamp.dtype == bool or not ((clamp == 0) | (clamp == 1) | (clamp == -1)).all():
            raise ValueError(f"{name} must hold only +1, -1 and 0 (free).")
        try:
            shape = np.broadcast_shapes(self.batch_shape, clamp.shape[:-1])
            if clamp.shape[-1:] != (n,):
                raise ValueError
        except ValueError:
            raise ValueError(
                f"{name} of shape {clamp.shape} does not match machines of shape {self.b.shape}."
            ) from None
        machine = np.arange(self.b.size // n).reshape(self.batch_shape)
        clamp = np.broadcast_to(clamp, (*shape, n)).reshape(-1, n).astype(np.int8, order="C")
        return shape, np.broadcast_to(machine, shape).flatten(), clamp
