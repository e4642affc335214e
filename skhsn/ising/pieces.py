"""Chains for any batch of machines, in pieces that fit a core's cache."""

import numpy as np

from skhsn._numerics.lanes import LANES
from skhsn.ising.batch import IsingBatch
from skhsn.ising.chains import Chains
from skhsn.ising.ctqmc.chains import ContinuousChains
from skhsn.ising.trotter.chains import TrotterChains

_PIECE_BYTES = 1 << 20  # about a core's own cache
_MIN_PIECE = 4 * LANES  # smaller pieces spend their time in set-up


def bytes_per_chain(ising: IsingBatch) -> int:
    return _kind(ising).bytes_per_chain(ising)


def piece_size(ising: IsingBatch, extra_bytes: int = 0) -> int:
    """How many chains to run together, if the caller needs `extra_bytes` for each."""
    n_blocks = _PIECE_BYTES // (bytes_per_chain(ising) + extra_bytes) // LANES
    return max(LANES if extra_bytes else _MIN_PIECE, LANES * n_blocks)


def make_chains(
    ising: IsingBatch, machine: np.ndarray, clamp: np.ndarray | None, seeds: np.ndarray
) -> tuple[Chains, np.ndarray]:
    """A chain per seed, and the machines of `ising` that make up the chains' own batch."""
    used, local = np.unique(machine, return_inverse=True)
    chains = _kind(ising)(ising.take(used), local, seeds)
    chains.set_clamp(clamp)
    return chains, used


def _kind(ising: IsingBatch) -> type[Chains]:
    return TrotterChains if ising.n_slices else ContinuousChains
