"""The last steps of a fit of a lone machine, which set the odds of its wells.

With no latent layer above it, a machine holds the data's clusters as wells. Their odds move by many
nats when all its weights take one step in concert, so they swing throughout training, and averaged
or shrunken weights get them wrong at little cost in likelihood. Newton's steps settle them, by
matching the data's mean and variance along each leading principal component.
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from skhsn.ising import Graph

# Wells show as components with this many times the variance that noise would reach, or more. Less
# also refits, with the chains' noise, directions that training has already settled.
_STIFFNESS = 1.5
_MAX_COMPONENTS = 12
_RIDGE = 1e-3  # on the correlations of the statistics; less trusts their thinnest directions
# The share of Newton's step that is taken grows while a well is still far off, and shrinks at each
# turn, which in the end averages the noise. Faster growth overshoots.
_FIRST_GAIN, _MOST_GAIN, _GROWTH, _SHRINKAGE = 0.3, 3.0, 1.15, 0.6


def stiff_directions(graph: Graph, kept: np.ndarray, spins: np.ndarray) -> np.ndarray:
    """Directions in (fields, couplings of the edges `kept`), one per row. The energies that they
    give to the centred `spins` are uncorrelated, with unit variance."""
    _, spread, axes = np.linalg.svd(spins / np.sqrt(len(spins)), full_matrices=False)
    noise = (1 + np.sqrt(spins.shape[1] / len(spins))) ** 2 * (spins**2).mean(axis=0).max()
    axes = axes[spread**2 > _STIFFNESS * noise][:_MAX_COMPONENTS]
    if not (len(axes) and len(kept)):
        return np.empty((0, graph.n_qubits + len(kept)))
    ends = graph.first[kept], graph.second[kept]
    pairs = axes[:, ends[0]] * axes[:, ends[1]]
    matrices = (sparse.csr_array((row, ends), (graph.n_qubits,) * 2) for row in pairs)
    energies = np.array([*(axes @ spins.T), *((spins @ W * spins).sum(axis=1) for W in matrices)])
    covariance = np.cov(energies)
    covariance += np.diag(_RIDGE * covariance.diagonal() + 1e-6)
    whitening = np.linalg.inv(np.linalg.cholesky(covariance))
    return np.hstack([whitening[:, : len(axes)] @ axes, whitening[:, len(axes) :] @ pairs])


def settled(
    weights: np.ndarray,
    directions: np.ndarray,
    gradient: Callable[[np.ndarray], np.ndarray],
    n_steps: int,
) -> np.ndarray:
    """The weights at which a noisy `gradient` vanishes along the `stiff_directions`."""
    gain, last = _FIRST_GAIN, np.zeros(len(directions))
    for step in range(n_steps if len(directions) else 0):
        move = directions @ gradient(weights)
        gain = max(gain * (_GROWTH if move @ last >= 0 else _SHRINKAGE), _FIRST_GAIN / 4)
        gain, last = min(gain, _MOST_GAIN * (1 - step / n_steps) ** 2), move
        weights = weights + gain / max(1, float(np.linalg.norm(move))) * (move @ directions)
    return weights
