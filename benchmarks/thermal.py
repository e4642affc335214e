"""Exact shots of thermal states in the Z and the X basis, by methods that no sampler shares."""

import numpy as np
from scipy.linalg import hadamard


def dense_state(b: np.ndarray, W: np.ndarray, gamma: np.ndarray) -> np.ndarray:
    """exp(-H) / Z. Bit i of a state's index is set where qubit i is down."""
    index, spins = np.arange(2 ** len(b)), _states(len(b))
    minus_h = np.diag(spins @ b + (spins @ W * spins).sum(axis=1) / 2)
    for qubit, field in enumerate(gamma):
        minus_h[index, index ^ 1 << qubit] += field
    energy, vectors = np.linalg.eigh(minus_h)
    weight = np.exp(energy - energy.max())
    return vectors * (weight / weight.sum()) @ vectors.T


def dense_shots(
    state: np.ndarray, n_shots: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Spins measured in the Z basis, and others in the X basis."""
    turn, spins = hadamard(len(state), float), _states(len(state).bit_length() - 1)
    chances = np.maximum([state.diagonal(), (turn @ state * turn).sum(axis=1)], 0)
    z, x = (spins[rng.choice(len(p), n_shots, p=p / p.sum())] for p in chances)
    return z, x


def chain_shots(
    couplings: np.ndarray, gamma: np.ndarray, n_shots: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The same for an open chain without b, which is a system of free fermions.

    With Majorana operators a and c, X_i is i a_i c_i and Z_i Z_i+1 is i c_i a_i+1. Either set is
    measured one by one, and each outcome leaves a Gaussian state.
    """
    left, energy, right = np.linalg.svd(np.diag(gamma) + np.diag(couplings, -1))
    correlation = left * np.tanh(energy) @ right
    bonds = _measure(correlation[1:, :-1], n_shots, rng)
    first = rng.choice([-1, 1], (n_shots, 1))
    return np.hstack([first, bonds]).cumprod(axis=1), _measure(correlation, n_shots, rng)


def _measure(correlation: np.ndarray, n_shots: int, rng: np.random.Generator) -> np.ndarray:
    """Commuting bilinears whose moments are the minors of `correlation`, by Wick's theorem."""
    outcomes = np.empty((n_shots, len(correlation)), np.int8)
    for batch in np.array_split(outcomes, 1 + n_shots // 128):
        rest = np.broadcast_to(correlation, (len(batch), *correlation.shape))
        for outcome in batch.T:
            mean = rest[:, 0, 0]
            outcome[:] = np.where(rng.uniform(-1, 1, len(batch)) < mean, 1, -1)
            gain = outcome / (1 + outcome * mean)
            rest = rest[:, 1:, 1:] - gain[:, None, None] * rest[:, 1:, :1] * rest[:, :1, 1:]
    return outcomes


def _states(n_qubits: int) -> np.ndarray:
    return (1 - 2 * (np.arange(2**n_qubits)[:, None] >> np.arange(n_qubits) & 1)).astype(np.int8)
