"""Trotter world-lines, laid out for the kernels."""

import numpy as np

from skhsn.ising import IsingBatch, Moments
from skhsn.samplers.lanes import LANES, empty_lanes, from_lanes, stream_states, to_lanes
from skhsn.samplers.trotter import kernels
from skhsn.samplers.trotter.lines import TAIL_ROWS

_NO_LANES = np.empty((0, LANES), np.float32)
_NO_ROWS, _NO_SUMS = np.empty(0, np.int64), np.empty((0, 0))
_NO_TALLY = (_NO_LANES, _NO_ROWS, _NO_ROWS, _NO_SUMS, _NO_SUMS, _NO_SUMS)


class TrotterChains:
    """`skhsn.samplers.chains.Chains` on T slices."""

    def __init__(self, ising: IsingBatch, machine: np.ndarray, seeds: np.ndarray) -> None:
        assert ising.n_slices is not None
        self.ising, self.machine, self.n_slices = ising, machine, ising.n_slices
        self.n_blocks = -(-len(machine) // LANES)
        self.state = stream_states(seeds)
        self.kink = np.tanh(ising.gamma / self.n_slices)
        self.sites = empty_lanes(3, self.n_blocks, ising.n_qubits)
        self.sites[0], self.sites[1] = to_lanes(ising.b, machine), to_lanes(self.kink, machine)
        self.sites[2] = 0
        start, neighbour, edge = ising.graph.adjacency
        if ising.shares_couplings:
            shared, own = ising.couplings[0].astype(np.float32)[edge], _NO_LANES[:, None].copy()
        else:
            shared, own = _NO_LANES.ravel(), to_lanes(ising.couplings, machine)
        self.links = (start, neighbour, edge, shared, own)
        self.means = _zero_lanes(2, self.n_blocks, ising.n_qubits)
        self.means_are_current = False
        self._paths: np.ndarray | None = None

    @staticmethod
    def bytes_per_chain(ising: IsingBatch) -> int:
        own_couplings = 0 if ising.shares_couplings else ising.graph.n_edges
        return 4 * (ising.n_qubits * ((ising.n_slices or 1) + 8) + own_couplings + 16)

    @property
    def paths(self) -> np.ndarray:
        if self._paths is None:
            shape = (self.n_blocks, self.ising.n_qubits, self.n_slices)
            n_rows = shape[0] * shape[1] * shape[2]
            padded = _zero_lanes(n_rows + kernels.SLICES_AT_ONCE)
            self._paths = padded[:n_rows].reshape(*shape, LANES)
        return self._paths

    def set_clamp(self, clamp: np.ndarray | None) -> None:
        self.sites[2] = 0 if clamp is None else to_lanes(clamp)
        self.means_are_current = False

    def log_base_trace(self) -> np.ndarray:
        self._update_means()
        log_trace = np.zeros((self.n_blocks, LANES))
        kernels.log_base_traces(self.sites, self.means, self.n_slices, log_trace)
        step = self.ising.gamma / self.n_slices
        log_cosh = step + np.log1p(np.exp(-2 * step)) - np.log(2)
        flat_line = self.n_slices * log_cosh.sum(axis=1)
        return log_trace.ravel()[: len(self.machine)] + flat_line[self.machine]

    def restart(self) -> None:
        self._update_means()
        self._advance(np.zeros(1))

    def anneal(self, strengths: np.ndarray, reverse: bool = False, start: float = 0) -> np.ndarray:
        self._update_means()
        log_weight = np.empty((self.n_blocks, LANES), np.float32)
        self._advance(strengths, reverse, log_weight, start=start)
        return log_weight.ravel()[: len(self.machine)].astype(np.float64)

    def resample(self, replaced: np.ndarray, parents: np.ndarray) -> None:
        copies = self.paths[parents // LANES, ..., parents % LANES]
        self.paths[replaced // LANES, ..., replaced % LANES] = copies

    def settle(self, n_sweeps: int) -> None:
        self._advance(np.ones(n_sweeps))

    def measure(self, weight: np.ndarray, n_sweeps: int, total: Moments) -> None:
        n_chains, n_slices = len(self.machine), self.n_slices
        machine = np.full(self.n_blocks * LANES, self.machine[-1])
        machine[:n_chains] = self.machine
        lane_weight = np.zeros((self.n_blocks, LANES), np.float32)
        lane_weight.ravel()[:n_chains] = weight / (n_sweeps * n_slices)
        kinks = np.zeros(total.x.shape)
        tally = (lane_weight, machine, self.ising.coupling_rows(machine), total.z, kinks, total.zz)
        self._advance(np.ones(n_sweeps), tally=tally)
        kink, mass = self.kink, np.bincount(self.machine, weight, len(kinks))
        total.x[...] += kink * (mass[:, None] - kinks) + kinks / np.maximum(kink, 1e-300)

    def spins(self) -> np.ndarray:
        return from_lanes(self.paths[:, :, 0].astype(np.int8), len(self.machine))

    def overlaps(self) -> tuple[np.ndarray, np.ndarray]:
        graph = self.ising.graph
        pairs = empty_lanes(self.n_blocks, graph.n_edges)
        kernels.edge_overlaps(self.paths, graph.first, graph.second, pairs)
        return self.paths.mean(axis=2), pairs

    def _update_means(self) -> None:
        if not self.means_are_current:
            kernels.mean_fields(self.sites, self.links, self.ising.centre, self.means)
            self.means_are_current = True

    def _advance(
        self,
        strengths: np.ndarray,
        reverse: bool = False,
        log_weight: np.ndarray = _NO_LANES,
        tally: tuple[np.ndarray, ...] = _NO_TALLY,
        start: float = 0,
    ) -> None:
        n_rows = (1 + TAIL_ROWS) * (self.n_slices + kernels.SLICES_AT_ONCE)
        if tally is not _NO_TALLY:
            n_rows += 2 * self.ising.n_qubits + self.ising.graph.n_edges
        arrays = (self.sites, self.links, self.means, self.paths, self.state)
        work = _zero_lanes(n_rows)
        kernels.advance(*arrays, float(start), strengths, reverse, work, log_weight, tally)


def _zero_lanes(*shape: int) -> np.ndarray:
    array = empty_lanes(*shape)
    array.fill(0)
    return array
