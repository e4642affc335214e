"""Clamped Trotter moments by summing over every path, with or without a limit on break-points."""

from itertools import pairwise, product

import numpy as np
from scipy.special import softmax

from skhsn.ising import Moments


def groups(n_slices, n_groups):
    """The slices 1..T-1 in each group."""
    bounds = [m * (n_slices - 1) // n_groups for m in range(n_groups + 1)]
    return [range(low + 1, high + 1) for low, high in pairwise(bounds) if high > low]


def allowed_lines(n_slices, n_groups=None):
    """Rows of +-1 that start at +1, and are -1 on at most one interval in each group."""

    def is_allowed(line):
        words = ("".join("x" if line[k] < 0 else " " for k in group) for group in blocks)
        return all(len(word.split()) <= 1 for word in words)

    blocks = [] if n_groups is None else groups(n_slices, n_groups)
    lines = ((1, *rest) for rest in product((1, -1), repeat=n_slices - 1))
    return np.array([line for line in lines if is_allowed(line)])


def all_paths(ising, clamp, n_groups=None):
    """Spins of shape (n_paths, n_qubits, T). The first path has no kinks."""
    lines = allowed_lines(ising.n_slices, n_groups)
    choices = np.array(list(product(range(len(lines)), repeat=ising.n_qubits)))
    return lines[choices] * np.asarray(clamp)[:, None]


def log_weights(ising, paths):
    """Straight from the definition of the T-slice model."""
    n_slices = ising.n_slices
    fields = np.einsum("i,pik->p", ising.b, paths)
    pairs = np.einsum("ij,pik,pjk->p", np.triu(ising.W), paths, paths)
    angle = ising.gamma[:, None] / n_slices
    bonds = np.where(paths == np.roll(paths, 1, -1), np.cosh(angle), np.sinh(angle))
    with np.errstate(divide="ignore"):
        return (fields + pairs) / n_slices + np.log(bonds).sum((1, 2))


def moments_and_spread(ising, clamp, n_groups=None):
    """The moments, and the standard deviation of each over the paths."""
    paths = all_paths(ising, clamp, n_groups)
    p = softmax(log_weights(ising, paths))
    t = np.tanh(ising.gamma / ising.n_slices)[:, None]
    per_bond = np.where(paths == np.roll(paths, 1, -1), t, 1 / np.where(t > 0, t, np.inf))
    zz = np.einsum("pik,pjk->pij", paths, paths) / ising.n_slices - np.eye(ising.n_qubits)
    values = (paths.mean(-1), zz, per_bond.mean(-1))
    means = [np.tensordot(p, value, 1) for value in values]
    spreads = [np.tensordot(p, (v - m) ** 2, 1) ** 0.5 for v, m in zip(values, means, strict=True)]
    return Moments(*means), Moments(*spreads)


def assert_estimates(found, ising, clamp, n_effective, n_groups=None):
    """Each moment is within 5 standard errors of `n_effective` independent paths.

    A few reads' worth is added, for events too rare to be normally distributed.
    """
    exact, spread = moments_and_spread(ising, clamp, n_groups)
    t = np.tanh(ising.gamma / ising.n_slices)
    largest_step = (2, 2, 1 / np.where(t > 0, t, np.inf))
    for value, mean, deviation, step in zip(found, exact, spread, largest_step, strict=True):
        tolerance = 5 * deviation / np.sqrt(n_effective) + 3 * step / n_effective + 1e-9
        np.testing.assert_array_less(np.abs(value - mean), tolerance)
