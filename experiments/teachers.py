"""Small machines whose distributions are known exactly, for students to learn."""

import numpy as np

from benchmarks.baselines import all_states
from skhsn import TransverseIsing

N_QUBITS = 6
COUPLING = 2.0


def ring(gamma, n_slices: int | None = None) -> TransverseIsing:
    """The transverse-field Ising chain, closed. It is critical where gamma equals the coupling."""
    neighbours = np.roll(np.eye(N_QUBITS), 1, axis=0)
    W = COUPLING * (neighbours + neighbours.T)
    return TransverseIsing(np.zeros(N_QUBITS), W, gamma, n_slices)


def spin_glass(gamma, seed: int, n_slices: int | None = None) -> TransverseIsing:
    """Standard normal fields, and standard normal couplings between all pairs."""
    rng = np.random.default_rng(seed)
    W = np.triu(rng.normal(size=(N_QUBITS, N_QUBITS)), 1)
    return TransverseIsing(rng.normal(size=N_QUBITS), W + W.T, gamma, n_slices)


def spin_states(n_qubits: int) -> np.ndarray:
    return 2 * all_states(n_qubits).astype(int) - 1


def probabilities(ising: TransverseIsing) -> np.ndarray:
    """Of each row of `spin_states`."""
    return np.exp(ising.log_prob(spin_states(ising.n_qubits)))


def divergence(teacher: TransverseIsing, student) -> float:
    """The nats per row that a fitted student loses on an infinite test set."""
    p = probabilities(teacher)
    return p @ (np.log(p) - student.log_likelihood(spin_states(teacher.n_qubits)))
