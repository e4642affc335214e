"""Trotter world-lines, laid out for the kernels."""

from functools import cached_property

import numpy as np

from skhsn._numerics.lanes import LANES, empty_lanes, from_lanes, zero_lanes
from skhsn.ising.batch import IsingBatch
from skhsn.ising.blocks import Tally
from skhsn.ising.chains import NO_LANES, NO_TALLY, Chains
from skhsn.ising.flips import WORK_ROWS
from skhsn.ising.trotter import kernels
from skhsn.ising.trotter.fields import SLICES_AT_ONCE, TILE
from skhsn.ising.trotter.lines import TAIL_ROWS


class TrotterChains(Chains):
    """Chains on T slices."""

    @property
    def n_slices(self) -> int:
        return self._rows_per_line(self.ising)

    @cached_property
    def paths(self) -> np.ndarray:
        shape = (self.n_blocks, self.ising.n_qubits, self.n_slices)
        n_rows = shape[0] * shape[1] * shape[2]
        return zero_lanes(n_rows + SLICES_AT_ONCE)[:n_rows].reshape(*shape, LANES)

    def log_base_trace(self) -> np.ndarray:
        self._update_means()
        log_trace = np.zeros((self.n_blocks, LANES))
        kernels.log_base_traces(self.sites, self.means, self.n_slices, log_trace)
        step = self.ising.gamma / self.n_slices
        log_cosh = step + np.log1p(np.exp(-2 * step)) - np.log(2)
        flat_line = self.n_slices * log_cosh.sum(axis=1)
        return self._per_chain(log_trace) + flat_line[self.machine]

    def restart(self) -> None:
        self._update_means()
        self._advance(np.zeros(1))

    def spins(self) -> np.ndarray:
        return from_lanes(self.paths[:, :, 0].astype(np.int8), len(self.machine))

    def spins_at(self, times: np.ndarray) -> np.ndarray:
        return self.paths[np.arange(self.n_blocks), :, (times * self.n_slices).astype(np.int64)]

    def averages(self) -> np.ndarray:
        return self.paths.mean(axis=2)

    def flip(self, signs: np.ndarray) -> None:
        self.paths[...] *= signs[:, :, None]

    def overlaps(self) -> tuple[np.ndarray, np.ndarray]:
        graph = self.ising.graph
        pairs = empty_lanes(self.n_blocks, graph.n_edges)
        kernels.edge_overlaps(self.paths, graph.first, graph.second, pairs)
        return self.averages(), pairs

    @staticmethod
    def _rows_per_line(ising: IsingBatch) -> int:
        assert ising.n_slices is not None
        return ising.n_slices

    def count_kinks(self) -> np.ndarray:
        kinks = empty_lanes(self.n_blocks, self.ising.n_qubits)
        kernels.count_kinks(self.paths, kinks)
        return kinks

    def _advance(
        self,
        strengths: np.ndarray,
        reverse: bool = False,
        log_weight: np.ndarray = NO_LANES,
        tally: Tally = NO_TALLY,
        start: float = 0,
    ) -> None:
        n_rows = (1 + TILE + TAIL_ROWS) * (self.n_slices + SLICES_AT_ONCE)
        n_rows += WORK_ROWS * self.ising.n_qubits
        if tally is not NO_TALLY:
            n_rows += 2 * self.ising.n_qubits + self.ising.graph.n_edges
        arrays = (self.sites, self.links, self.means, self.flips, self.paths, self.state)
        work = zero_lanes(n_rows)
        kernels.advance(*arrays, float(start), strengths, reverse, work, log_weight, tally)
