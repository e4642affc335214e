"""What Trotter and continuous-time chains share: everything but the form of a path."""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np

from skhsn._numerics.lanes import LANES, stream_states, to_lanes, zero_lanes
from skhsn.ising.batch import IsingBatch, Moments
from skhsn.ising.blocks import Tally, mean_fields

NO_LANES = np.empty((0, LANES), np.float32)
_NO_ROWS, _NO_SUMS = np.empty(0, np.int64), np.empty((0, 0))
NO_TALLY = (NO_LANES, _NO_ROWS, _NO_ROWS, _NO_SUMS, _NO_SUMS, _NO_SUMS)
_HOT_GAMMA = 3.0  # enough for a line to forget its clamp


class LaneChains(ABC):
    """`skhsn.ising.chains.Chains`, one per lane, in the arrays of `skhsn.ising.blocks`."""

    def __init__(self, ising: IsingBatch, machine: np.ndarray, seeds: np.ndarray) -> None:
        self.ising, self.machine = ising, machine
        self.n_blocks = -(-len(machine) // LANES)
        self.state = stream_states(seeds)
        self.kink = self._kink_weight(ising.gamma)
        self.sites = zero_lanes(3, self.n_blocks, ising.n_qubits)
        self.sites[0], self.sites[1] = to_lanes(ising.b, machine), to_lanes(self.kink, machine)
        start, neighbour, edge = ising.graph.adjacency
        if ising.shares_couplings:
            shared, own = ising.couplings[0].astype(np.float32)[edge], NO_LANES[:, None].copy()
        else:
            shared, own = NO_LANES.ravel(), to_lanes(ising.couplings, machine)
        self.links = (start, neighbour, edge, shared, own)
        self.means = zero_lanes(2, self.n_blocks, ising.n_qubits)
        self.means_are_current = False

    @classmethod
    def bytes_per_chain(cls, ising: IsingBatch) -> int:
        own_couplings = 0 if ising.shares_couplings else ising.graph.n_edges
        return 4 * (ising.n_qubits * (cls._rows_per_line(ising) + 8) + own_couplings + 16)

    def set_clamp(self, clamp: np.ndarray | None) -> None:
        self.sites[2] = 0 if clamp is None else to_lanes(clamp)
        self.means_are_current = False

    def restart_hot(self) -> None:
        self.means[0], self.means[1] = 0, -self.sites[0]
        self.means_are_current = True
        self.sites[1] = self._loosened_kinks(0.0)
        self.restart()

    def tighten(self, strength: float) -> np.ndarray:
        if not self.sites[2].any():
            return np.zeros(len(self.machine))
        old, new = self.sites[1], self._loosened_kinks(strength)
        log_ratio = np.log(np.divide(new, old, out=np.ones_like(old), where=old > 0))
        self.sites[1] = new
        return self._per_chain((self._count_kinks() * log_ratio).sum(axis=1))

    def anneal(self, strengths: np.ndarray, reverse: bool = False, start: float = 0) -> np.ndarray:
        self._update_means()
        log_weight = np.empty((self.n_blocks, LANES), np.float32)
        self._advance(strengths, reverse, log_weight, start=start)
        return self._per_chain(log_weight)

    def resample(self, replaced: np.ndarray, parents: np.ndarray) -> None:
        copies = self.paths[parents // LANES, ..., parents % LANES]
        self.paths[replaced // LANES, ..., replaced % LANES] = copies

    def settle(self, n_sweeps: int) -> None:
        self._advance(np.ones(n_sweeps))

    def measure(self, weight: np.ndarray, n_sweeps: int, total: Moments) -> None:
        n_chains = len(self.machine)
        machine = np.full(self.n_blocks * LANES, self.machine[-1])
        machine[:n_chains] = self.machine
        lane_weight = np.zeros((self.n_blocks, LANES), np.float32)
        lane_weight.ravel()[:n_chains] = weight / (n_sweeps * (self.ising.n_slices or 1))
        kinks = np.zeros(total.x.shape)
        tally = (lane_weight, machine, self.ising.coupling_rows(machine), total.z, kinks, total.zz)
        self._advance(np.ones(n_sweeps), tally=tally)
        total.x[...] += kinks / np.maximum(self.kink, 1e-300)
        if self.ising.n_slices:  # slices that agree have a weight that depends on gamma too
            mass = np.bincount(self.machine, weight, len(kinks))
            total.x[...] += self.kink * (mass[:, None] - kinks)

    def _per_chain(self, lanes: np.ndarray) -> np.ndarray:
        return lanes.ravel()[: len(self.machine)].astype(np.float64)

    def _update_means(self) -> None:
        if not self.means_are_current:
            mean_fields(self.sites, self.links, self.ising.centre, self.means)
            self.means_are_current = True

    def _loosened_kinks(self, strength: float) -> np.ndarray:
        """Kink weights that fall geometrically to the true ones, on the clamped qubits."""
        hot = np.maximum(self.kink, self._kink_weight(np.array(_HOT_GAMMA))) * (self.kink > 0)
        loose = to_lanes(self.kink**strength * hot ** (1 - strength), self.machine)
        return np.where(self.sites[2] == 0, self.sites[1], loose)

    @cached_property
    @abstractmethod
    def paths(self) -> np.ndarray:
        """Blocks on the first axis and lanes on the last. Traces at strength 0 never need them."""

    @abstractmethod
    def restart(self) -> None: ...

    @staticmethod
    @abstractmethod
    def _rows_per_line(ising: IsingBatch) -> int: ...

    @abstractmethod
    def _kink_weight(self, gamma: np.ndarray) -> np.ndarray:
        """The factor that each kink contributes to a path's weight."""

    @abstractmethod
    def _count_kinks(self) -> np.ndarray:
        """The kinks of every line, (n_blocks, n_qubits, LANES)."""

    @abstractmethod
    def _advance(
        self,
        strengths: np.ndarray,
        reverse: bool = False,
        log_weight: np.ndarray = NO_LANES,
        tally: Tally = NO_TALLY,
        start: float = 0,
    ) -> None:
        """Make one transition per strength. Fill `log_weight` and `tally`, unless empty."""
