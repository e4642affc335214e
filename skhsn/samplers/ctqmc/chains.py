"""Continuous-time world-lines, laid out for the kernels."""

from dataclasses import replace

import numpy as np

from skhsn.ising import IsingBatch, Moments
from skhsn.samplers.ctqmc import kernels
from skhsn.samplers.ctqmc.lines import AVERAGE, FIRST_KINK, SPIN
from skhsn.samplers.lanes import LANES, empty_lanes, from_lanes, to_lanes
from skhsn.samplers.trotter.chains import _NO_LANES, _NO_TALLY, TrotterChains, _zero_lanes

MAX_GAMMA = 1000


class ContinuousChains(TrotterChains):
    """`skhsn.samplers.chains.Chains` in continuous time.

    Fields, couplings, clamps and generators are laid out as for Trotter chains. Only the paths
    differ, and their room for kinks grows on demand.
    """

    def __init__(self, ising: IsingBatch, machine: np.ndarray, seeds: np.ndarray) -> None:
        self.capacity = _usual_capacity(ising)
        super().__init__(replace(ising, n_slices=1), machine, seeds)
        self.ising = ising
        self.sites[1] = to_lanes(ising.gamma, machine)
        self.depth = np.zeros((self.n_blocks, ising.n_qubits), np.int64)

    @staticmethod
    def bytes_per_chain(ising: IsingBatch) -> int:
        as_slices = replace(ising, n_slices=FIRST_KINK + _usual_capacity(ising))
        return TrotterChains.bytes_per_chain(as_slices)

    @property
    def paths(self) -> np.ndarray:
        if self._paths is None:
            self._paths = _zero_lanes(
                self.n_blocks, FIRST_KINK + self.capacity, self.ising.n_qubits
            )
        return self._paths

    def log_base_trace(self) -> np.ndarray:
        self._update_means()
        b, gamma, clamp = self.sites.astype(np.float64)
        centre, pull = self.means.astype(np.float64)
        lines = _log_line_trace(b + pull, gamma, clamp) - 0.5 * centre * pull
        return lines.sum(axis=1).ravel()[: len(self.machine)]

    def restart(self) -> None:
        self._update_means()
        before = self.state.copy()
        while not kernels.restart(self.sites, self.means, self.paths, self.depth, self.state):
            self.state[...] = before
            self._make_room()

    def resample(self, replaced: np.ndarray, parents: np.ndarray) -> None:
        kinks = self.paths[:, FIRST_KINK:]
        kinks[np.arange(self.capacity)[:, None] >= self.depth[:, None]] = 1.0
        super().resample(replaced, parents)
        self.depth[...] = (kinks[:, : self.depth.max()] < 1.0).any(axis=-1).sum(axis=1)

    def measure(self, weight: np.ndarray, n_sweeps: int, total: Moments) -> None:
        machine = np.full(self.n_blocks * LANES, self.machine[-1])
        machine[: len(weight)] = self.machine
        lane_weight = np.zeros((self.n_blocks, LANES), np.float32)
        lane_weight.ravel()[: len(weight)] = weight / n_sweeps
        kinks = np.zeros(total.x.shape)
        tally = (lane_weight, machine, self.ising.coupling_rows(machine), total.z, kinks, total.zz)
        self._advance(np.ones(n_sweeps), tally=tally)
        total.x[...] += kinks / np.maximum(self.ising.gamma, 1e-300)

    def spins(self) -> np.ndarray:
        return from_lanes(self.paths[:, SPIN].astype(np.int8), len(self.machine))

    def overlaps(self) -> tuple[np.ndarray, np.ndarray]:
        graph = self.ising.graph
        pairs = empty_lanes(self.n_blocks, graph.n_edges)
        kernels.edge_overlaps(self.paths, self.depth, graph.first, graph.second, pairs)
        return self.paths[:, AVERAGE].copy(), pairs

    def _make_room(self) -> None:
        cramped = self.paths
        self.capacity, self._paths = 2 * self.capacity, None
        self.paths[:, : cramped.shape[1]] = cramped

    def _advance(
        self,
        strengths: np.ndarray,
        reverse: bool = False,
        log_weight: np.ndarray = _NO_LANES,
        tally: tuple[np.ndarray, ...] = _NO_TALLY,
        start: float = 0,
    ) -> None:
        self._update_means()
        n_qubits, done = self.ising.n_qubits, 0
        n_tallies = 0 if tally is _NO_TALLY else 2 * n_qubits + self.ising.graph.n_edges
        while True:
            room = 2 * (self.capacity + kernels.MAX_EXTRA_CUTS)
            rows = empty_lanes(6 * room)
            scratch = (rows[:room], rows[room:], rows[2 * room :])
            work = (scratch, _zero_lanes(n_tallies), np.empty_like(self.paths[0]))
            chains = ((self.sites, self.links, self.means), self.paths, self.depth, self.state)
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
