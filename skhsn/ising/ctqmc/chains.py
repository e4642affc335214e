"""Continuous-time world-lines, laid out for the kernels."""

from functools import cached_property
from typing import Any

import numpy as np

from skhsn._numerics.lanes import empty_lanes, from_lanes, zero_lanes
from skhsn.ising.batch import IsingBatch
from skhsn.ising.blocks import Tally
from skhsn.ising.chains import NO_LANES, NO_TALLY, Chains
from skhsn.ising.ctqmc import kernels
from skhsn.ising.ctqmc.lines import AVERAGE, FIRST_KINK, SPIN
from skhsn.ising.flips import WORK_ROWS

MAX_GAMMA = 1000


class ContinuousChains(Chains):
    """Chains in continuous time. Their room for kinks grows on demand."""

    def __init__(
        self, ising: IsingBatch, machine: np.ndarray, seeds: np.ndarray, *shared: Any
    ) -> None:
        self.capacity = _usual_capacity(ising)
        super().__init__(ising, machine, seeds, *shared)
        self.depth = np.zeros((self.n_blocks, ising.n_qubits), np.int64)

    @cached_property
    def paths(self) -> np.ndarray:
        return zero_lanes(self.n_blocks, FIRST_KINK + self.capacity, self.ising.n_qubits)

    def log_base_trace(self) -> np.ndarray:
        self._update_means()
        b, gamma, clamp = self.sites.astype(np.float64)
        centre, centre_field = self.means.astype(np.float64)
        lines = _log_line_trace(b + centre_field, gamma, clamp) - 0.5 * centre * centre_field
        return self._per_chain(lines.sum(axis=1))

    def restart(self) -> None:
        self._update_means()
        before = self.state.copy()
        while not kernels.restart(self.sites, self.means, self.paths, self.depth, self.state):
            self.state[...] = before
            self._make_room()

    def resample(self, replaced: np.ndarray, parents: np.ndarray) -> None:
        kinks = self._padded_kinks()
        super().resample(replaced, parents)
        self.depth[...] = (kinks < 1.0).any(axis=-1).sum(axis=1)

    def spins(self) -> np.ndarray:
        return from_lanes(self.paths[:, SPIN].astype(np.int8), len(self.machine))

    def spins_at(self, times: np.ndarray) -> np.ndarray:
        is_away = np.logical_xor.reduce(self._padded_kinks() < times[:, None, None, None], axis=1)
        return np.where(is_away, -self.paths[:, SPIN], self.paths[:, SPIN])

    def averages(self) -> np.ndarray:
        return self.paths[:, AVERAGE].copy()

    def flip(self, signs: np.ndarray) -> None:
        self.paths[:, :FIRST_KINK] *= signs[:, None]

    def overlaps(self) -> tuple[np.ndarray, np.ndarray]:
        graph = self.ising.graph
        pairs = empty_lanes(self.n_blocks, graph.n_edges)
        kernels.edge_overlaps(self.paths, self.depth, graph.first, graph.second, pairs)
        return self.averages(), pairs

    @staticmethod
    def _rows_per_line(ising: IsingBatch) -> int:
        return FIRST_KINK + _usual_capacity(ising)

    def count_kinks(self) -> np.ndarray:
        return (self._padded_kinks() < 1.0).sum(axis=1, dtype=np.float32)

    def _padded_kinks(self) -> np.ndarray:
        """A view of the kink times, with every line padded to the same depth."""
        kinks = self.paths[:, FIRST_KINK : FIRST_KINK + self.depth.max()]
        kinks[np.arange(kinks.shape[1])[:, None] >= self.depth[:, None]] = 1.0
        return kinks

    def _make_room(self) -> None:
        cramped = self.paths
        self.capacity *= 2
        del self.paths
        self.paths[:, : cramped.shape[1]] = cramped

    def _advance(
        self,
        strengths: np.ndarray,
        reverse: bool = False,
        log_weight: np.ndarray = NO_LANES,
        tally: Tally = NO_TALLY,
        start: float = 0,
    ) -> None:
        self._update_means()
        n_qubits, done = self.ising.n_qubits, 0
        n_tallies = 0 if tally is NO_TALLY else 2 * n_qubits + self.ising.graph.n_edges
        while True:
            room = 2 * (self.capacity + kernels.MAX_EXTRA_CUTS)
            rows = empty_lanes(6 * room)
            scratch = (rows[:room], rows[room:], rows[2 * room :])
            signs = empty_lanes(WORK_ROWS * n_qubits)
            work = (scratch, signs, zero_lanes(n_tallies), np.empty_like(self.paths[0]))
            model = (self.sites, self.links, self.means)
            chains = (model, self.flips, self.paths, self.depth, self.state)
            course = (float(start), strengths, reverse)
            done = kernels.advance(*chains, *course, log_weight, tally, done, work)
            if done == self.n_blocks:
                return
            self._make_room()


def _usual_capacity(ising: IsingBatch) -> int:
    """Room for kinks that a line seldom outgrows: it has at most about Poisson(gamma) of them."""
    gamma = ising.gamma.max()
    if not gamma <= MAX_GAMMA:
        raise ValueError(
            f"gamma must be at most {MAX_GAMMA} in continuous time, where a world-line has about "
            f"gamma kinks; got {gamma:g}."
        )
    return int(gamma + 5 * gamma**0.5) + 8


def _log_line_trace(field: np.ndarray, gamma: np.ndarray, clamp: np.ndarray) -> np.ndarray:
    """Log of <clamp|exp(field Z + gamma X)|clamp>, or of the trace where the clamp is 0."""
    size = np.abs(field) + 1e-100
    energy = np.hypot(size, gamma)
    minority = gamma**2 / (2 * energy * (energy + size))  # the ground state's share against field
    opposed = clamp * field < 0
    ground = np.where(opposed, minority, 1 - minority * (clamp != 0))
    excited = np.where(clamp == 0, 1, np.where(opposed, 1 - minority, minority))
    with np.errstate(divide="ignore"):
        return np.logaddexp(np.log(ground) + energy, np.log(excited) - energy)
