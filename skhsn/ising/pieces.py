"""Chains for any batch of machines, in pieces that fit a core's cache."""

import numpy as np

from skhsn._numerics.lanes import LANES
from skhsn.ising.batch import IsingBatch
from skhsn.ising.blocks import shared_links
from skhsn.ising.chains import Chains
from skhsn.ising.ctqmc.chains import ContinuousChains
from skhsn.ising.moves import Moves, choose_moves
from skhsn.ising.trotter.chains import TrotterChains

_PIECE_BYTES = 1 << 20  # about a core's own cache
_MIN_PIECE = 4 * LANES  # smaller pieces spend their time in set-up


class ChainFactory:
    """Holds what all the pieces of one batch share. `moves` defaults to its family's."""

    def __init__(self, ising: IsingBatch, moves: Moves | None = None) -> None:
        self.ising = ising
        self.kind: type[Chains] = TrotterChains if ising.n_slices else ContinuousChains
        self.links = shared_links(ising.graph.adjacency, ising.couplings, skip_zeros=True)
        self.moves = moves or choose_moves(ising, self.links)
        self.bytes_per_chain = self.kind.bytes_per_chain(ising)

    def piece_size(self, extra_bytes: int = 0) -> int:
        """How many chains to run together, if the caller needs `extra_bytes` for each."""
        n_blocks = _PIECE_BYTES // (self.bytes_per_chain + extra_bytes) // LANES
        return max(LANES if extra_bytes else _MIN_PIECE, LANES * n_blocks)

    def chains(
        self, machine: np.ndarray, clamp: np.ndarray | None, seeds: np.ndarray
    ) -> tuple[Chains, np.ndarray]:
        """A chain per seed, and the machines that make up the chains' own batch."""
        ising, links = self.ising, self.links if self.ising.shares_couplings else None
        is_used = np.zeros(ising.n_machines, bool)
        is_used[machine] = True
        used = is_used.nonzero()[0]
        if len(used) < ising.n_machines:
            ising, machine = ising.take(used), used.searchsorted(machine)
        chains = self.kind(ising, machine, seeds, links, self.moves)
        chains.set_clamp(clamp)
        return chains, used
