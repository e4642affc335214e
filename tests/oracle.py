"""Slow, independent answers: dense matrices and finite differences."""

from functools import reduce
from itertools import product

import numpy as np
from scipy.linalg import expm

from skhsn import TransverseIsing


def states(n):
    """Every row of n spins, in the order of a Kronecker product."""
    return np.array(list(product((1, -1), repeat=n)), dtype=np.int8).reshape(2**n, n)


def random_ising(n, n_slices, seed, batch=(), field=0.7, coupling=0.5, gamma=(0.3, 2.0)):
    rng = np.random.default_rng(seed)
    W = np.triu(rng.normal(0, coupling, (*batch, n, n)), 1)
    b, gamma = rng.normal(0, field, (*batch, n)), rng.uniform(*gamma, (*batch, n))
    return TransverseIsing(b, W + W.swapaxes(-1, -2), gamma, n_slices)


def diagonal(b, W, gamma, n_slices):
    """<s|exp(-H)|s>, or its T-slice form, in the order of `states`."""
    n, s = len(b), states(len(b))
    classical = s @ b + ((s @ np.triu(W, 1)) * s).sum(1)
    pauli_x = np.array([[0.0, 1.0], [1.0, 0.0]])
    if n_slices is not None:
        transverse = reduce(np.kron, [expm(g / n_slices * pauli_x) for g in gamma])
        step = np.exp(classical / n_slices)[:, None] * transverse
        return np.diag(np.linalg.matrix_power(step, n_slices))
    minus_h = np.diag(classical)
    for i, g in enumerate(gamma):
        minus_h = minus_h + g * reduce(np.kron, [np.eye(2**i), pauli_x, np.eye(2 ** (n - 1 - i))])
    return np.diag(expm(minus_h))


def allowed(n, clamp):
    return np.ones(2**n, bool) if clamp is None else (states(n) * clamp >= 0).all(1)


def probabilities(ising, clamp=None):
    """p(s | clamp) of a single machine, in the order of `states`."""
    weights = diagonal(ising.b, ising.W, ising.gamma, ising.n_slices)
    weights = weights * allowed(ising.n_qubits, clamp)
    return weights / weights.sum()


def log_trace(ising, clamp=None):
    weights = diagonal(ising.b, ising.W, ising.gamma, ising.n_slices)
    return np.log(weights[allowed(ising.n_qubits, clamp)].sum())


def moments(ising, clamp=None, step=1e-4):
    """(z, zz, x) of a single machine, by central differences of the log-trace."""
    n = ising.n_qubits
    parameters = [ising.b, ising.W, ising.gamma]
    result = [np.zeros(n), np.zeros((n, n)), np.zeros(n)]
    for which, part in enumerate(result):
        for index in zip(*np.triu_indices(n, 1), strict=True) if which == 1 else range(n):
            for sign in (1, -1):
                moved = [p.copy() for p in parameters]
                moved[which][index] += sign * step
                trace = diagonal(*moved, ising.n_slices)[allowed(n, clamp)].sum()
                part[index] += sign * np.log(trace) / (2 * step)
    return result[0], result[1] + result[1].T, result[2]


def frequencies(spins):
    """The share of each row of `states` among rows of spins."""
    n = spins.shape[-1]
    index = (spins < 0) @ (1 << np.arange(n)[::-1])
    return np.bincount(index, minlength=2**n) / len(spins)


def assert_drawn_from(spins, p, sigmas=5.0, slack=0.0):
    """Every state's frequency is within binomial error (plus a relative `slack`) of p."""
    n = len(spins)
    error = np.abs(frequencies(spins) - p)
    np.testing.assert_array_less(error, sigmas * np.sqrt(p * (1 - p) / n) + 4 / n + slack * p)
