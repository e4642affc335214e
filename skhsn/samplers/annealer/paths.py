"""Classical work on an annealer's reads: flipping whole world-lines, and measuring moments.

Reads are int8 arrays of shape (n_problems, n_reads, n_slices * n_qubits).
"""

import numpy as np

from skhsn._numerics.compile import inline, kernel
from skhsn.ising import IsingBatch, Moments, Problems
from skhsn.ising.kinks import kink_weight, transverse_moment

_POLISHING_SWEEPS = np.ones(8)


def polish(
    reads: np.ndarray, ising: IsingBatch, problems: Problems, rng: np.random.Generator
) -> None:
    """Balance the signs of the lines in finished reads, in place."""
    flip_lines(reads, ising, problems, _POLISHING_SWEEPS, rng)


def flip_lines(
    reads: np.ndarray,
    ising: IsingBatch,
    problems: Problems,
    strengths: np.ndarray,
    rng: np.random.Generator,
) -> None:
    """Make one heat-bath sweep in place per coupling strength: each free line, then all at once.

    Single-spin dynamics freezes along a stiff line, which leaves the lines' signs out of balance.
    These moves restore the balance. They never add or remove a kink: those are the annealer's.
    """
    graph, machine = ising.graph, problems.machine
    couplings = ising.couplings[ising.coupling_rows(machine)]
    _flip_lines(
        _paths(reads, ising),
        ising.b[machine],
        couplings,
        graph.first,
        graph.second,
        graph.adjacency,
        problems.clamp == 0,
        strengths,
        rng,
    )


def measure(
    reads: np.ndarray, counts: np.ndarray, ising: IsingBatch, problems: Problems
) -> Moments:
    """Each problem's moments, from its first `counts` reads."""
    paths = _paths(reads, ising)
    n_slices, n = paths.shape[2:]
    means = _mean_statistics(paths, counts, ising.graph.first, ising.graph.second)
    z, kinks, zz = means[:, :n], means[:, n : 2 * n], means[:, 2 * n :]
    weight = kink_weight(ising.gamma[problems.machine], n_slices)
    return Moments(z, zz, transverse_moment(kinks, weight, n_slices))


def _paths(reads: np.ndarray, ising: IsingBatch) -> np.ndarray:
    return reads.reshape(*reads.shape[:2], reads.shape[2] // ising.n_qubits, ising.n_qubits)


@inline
def _overlap(path: np.ndarray, i: int, j: int) -> float:
    total = 0
    for k in range(len(path)):
        total += path[k, i] * path[k, j]
    return total / len(path)


@inline
def _magnetisation(path: np.ndarray, i: int) -> float:
    total = 0
    for k in range(len(path)):
        total += path[k, i]
    return total / len(path)


@kernel
def _flip_lines(
    paths: np.ndarray,
    b: np.ndarray,
    couplings: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    adjacency: tuple[np.ndarray, np.ndarray, np.ndarray],
    free: np.ndarray,
    strengths: np.ndarray,
    rng: np.random.Generator,
) -> None:
    start, neighbour, edge = adjacency
    n_problems, n_reads, n_slices, n = paths.shape
    # With the kinks held, the lines' signs form a classical model with these fields and bonds.
    field, bond, sign = np.empty(n), np.empty(len(first)), np.empty(n)
    for p in range(n_problems):
        if not free[p].any():
            continue
        for r in range(n_reads):
            path = paths[p, r]
            for i in range(n):
                field[i], sign[i] = b[p, i] * _magnetisation(path, i), 1.0
            for e in range(len(first)):
                bond[e] = couplings[p, e] * _overlap(path, first[e], second[e])
            for strength in strengths:
                outer_alignment = 0.0  # with all that a flip of every free line leaves in place
                for i in range(n):
                    if not free[p, i]:
                        continue
                    outer, inner = field[i], 0.0
                    for a in range(start[i], start[i + 1]):
                        pull = strength * bond[edge[a]] * sign[neighbour[a]]
                        if free[p, neighbour[a]]:
                            inner += pull
                        else:
                            outer += pull
                    sign[i] = 1.0 if rng.random() * (1 + np.exp(-2 * (outer + inner))) < 1 else -1.0
                    outer_alignment += sign[i] * outer
                if rng.random() * (1 + np.exp(2 * outer_alignment)) < 1:
                    for i in range(n):
                        if free[p, i]:
                            sign[i] = -sign[i]
            for i in range(n):
                if sign[i] < 0:
                    for k in range(n_slices):
                        path[k, i] = -path[k, i]


@kernel
def _mean_statistics(
    paths: np.ndarray, counts: np.ndarray, first: np.ndarray, second: np.ndarray
) -> np.ndarray:
    """Per problem, side by side: magnetisations, kinks per line, and overlaps per edge."""
    n_problems, _, n_slices, n = paths.shape
    means = np.zeros((n_problems, 2 * n + len(first)))
    for p in range(n_problems):
        share = 1 / counts[p]
        for r in range(counts[p]):
            path = paths[p, r]
            for i in range(n):
                means[p, i] += share * _magnetisation(path, i)
                for k in range(n_slices):
                    means[p, n + i] += share * (path[k, i] != path[k - 1, i])
            for e in range(len(first)):
                means[p, 2 * n + e] += share * _overlap(path, first[e], second[e])
    return means
