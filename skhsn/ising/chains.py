"""Markov chains over world-lines, one per lane: everything but the form of a path.

Each chain runs one machine of a batch under one clamp. Its couplings are switched on by a strength
between 0 and 1, around a centre c: the clamp where there is one, else the batch's `centre`. With

    V(path) = time average of sum_{i<j} W_ij (s_i - c_i) (s_j - c_j)

a path weighs f(path) exp((strength - 1) V), where f is its weight in the machine. At strength 0
the lines are independent, in the fields b + W c, and their trace has a closed form.

That anneal is short, but strong couplings can leave it in the wrong well. A tempered anneal is
longer and starts from no well: V is the whole classical energy, b included, and the clamped qubits
start with a large gamma, as a small one ties a whole line to its clamp like a strong field.
"""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np

from skhsn._numerics.lanes import LANES, stream_states, to_lanes, zero_lanes
from skhsn.ising.batch import IsingBatch, Moments
from skhsn.ising.blocks import NO_SHARED, Links, Tally, mean_fields, shared_links
from skhsn.ising.kinks import kink_weight, transverse_moment
from skhsn.ising.moves import NO_MOVES, Moves

NO_LANES = np.empty((0, LANES), np.float32)
_NO_ROWS, _NO_SUMS = np.empty(0, np.int64), np.empty((0, 0))
NO_TALLY = (NO_LANES, _NO_ROWS, _NO_ROWS, _NO_SUMS, _NO_SUMS, _NO_SUMS)
_LONGEST_REST = 24  # transitions; fewer leave the well nearest the centre too heavy
_TEMPERED_GAMMA = 3.0  # enough for a line to forget its clamp; more costs kinks


def schedule(n_steps: int) -> np.ndarray:
    """Strengths up to 1, in smaller steps at first, where V varies most.

    A long anneal also slows down at the end, where chains are slowest and the last of the centre's
    field can still tip the balance between two wells.
    """
    progress, power = np.arange(1, n_steps + 1) / max(n_steps, 1), min(max(n_steps / 8, 1), 3)
    return 1 - (1 - progress) ** power * (1 + (power - 0.3) * progress)


class Chains(ABC):
    """Independent chains. Each one's course depends on its own machine, clamp and seed alone.

    `machine` (int64) and `seeds` (uint64, well mixed) have an entry per chain. The kernels' arrays
    are described in `skhsn.ising.blocks`; `links` may leave out shared couplings that are 0. A
    transition redraws each line in turn, and then tries the `moves`.
    """

    def __init__(
        self,
        ising: IsingBatch,
        machine: np.ndarray,
        seeds: np.ndarray,
        links: Links | None = None,
        moves: Moves = NO_MOVES,
    ) -> None:
        self.ising, self.machine = ising, machine
        self.n_blocks = -(-len(machine) // LANES)
        self.state = stream_states(seeds)
        self.kink = kink_weight(ising.gamma, ising.n_slices)
        self.sites = zero_lanes(3, self.n_blocks, ising.n_qubits)
        self.sites[0], self.sites[1] = to_lanes(ising.b, machine), to_lanes(self.kink, machine)
        self.links = links or shared_links(ising.graph.adjacency, ising.couplings, skip_zeros=False)
        if not ising.shares_couplings:
            self.links = (*self.links[:4], to_lanes(ising.couplings, machine))
        self.set_moves(moves)
        self.means = zero_lanes(2, self.n_blocks, ising.n_qubits)
        self.means_are_current = False

    @classmethod
    def bytes_per_chain(cls, ising: IsingBatch) -> int:
        """About how much memory a chain takes, for callers that work in pieces."""
        own_couplings = 0 if ising.shares_couplings else ising.graph.n_edges
        return 4 * (ising.n_qubits * (cls._rows_per_line(ising) + 8) + own_couplings + 16)

    def set_moves(self, moves: Moves) -> None:
        shared = NO_SHARED
        if self.ising.shares_couplings and len(moves.edge):
            shared = self.ising.couplings[0].take(moves.edge).astype(np.float32)
        inner = (moves.edge_start, moves.ends, moves.edge, shared, self.links[4])
        self.flips = (moves.start, moves.member, inner, moves.wells)

    def set_clamp(self, clamp: np.ndarray | None) -> None:
        """Set the clamps, (n_chains, n_qubits) or None for free, and keep the paths."""
        self.sites[2] = 0 if clamp is None else to_lanes(clamp)
        self.means_are_current = False

    def restart_tempered(self) -> None:
        """Begin a tempered anneal, which must be followed to strength 1 with `lower_gamma`."""
        self.means[0], self.means[1] = 0, -self.sites[0]
        self.means_are_current = True
        self.sites[1] = self._tempered_kinks(0.0)
        self.restart()

    def lower_gamma(self, strength: float) -> np.ndarray:
        """Set gamma to its value at `strength` in a tempered anneal; return the log weights."""
        if not self.sites[2].any():
            return np.zeros(len(self.machine))
        old, new = self.sites[1], self._tempered_kinks(strength)
        log_ratio = np.log(np.divide(new, old, out=np.ones_like(old), where=old > 0))
        self.sites[1] = new
        return self._per_chain((self.count_kinks() * log_ratio).sum(axis=1))

    def anneal(self, strengths: np.ndarray, reverse: bool = False, start: float = 0) -> np.ndarray:
        """Make one transition per strength, and return each chain's log importance weight.

        With the strength `start` before the first, a forward run adds
        (strengths[k] - strengths[k - 1]) V and then moves at strengths[k], for k upward. A reverse
        run goes downward: it moves by the time-reversed transition at strengths[k], then
        subtracts that term. Chains whose moves have wells rest at strength 1, the more after a
        longer anneal, as the wells' odds are far from right until then.
        """
        self._update_means()
        if len(self.flips[3]) and len(strengths) and strengths[-1] == 1:
            n_resting = min(_LONGEST_REST, len(strengths) ** 2 // 6)
            strengths = np.append(strengths, np.ones(n_resting))
        log_weight = np.empty((self.n_blocks, LANES), np.float32)
        self._advance(strengths, reverse, log_weight, start=start)
        return self._per_chain(log_weight)

    def log_trace(self, n_steps: int) -> np.ndarray:
        """Restart and anneal; return the log of each chain's unbiased estimate of its trace."""
        self.restart()
        return self.log_base_trace() + (self.anneal(schedule(n_steps)) if n_steps else 0)

    def resample(self, replaced: np.ndarray, parents: np.ndarray) -> None:
        """Give each `replaced` chain a copy of its parent's path. Each keeps its own generator."""
        copies = self.paths[parents // LANES, ..., parents % LANES]
        self.paths[replaced // LANES, ..., replaced % LANES] = copies

    def overwrite(self, spins: np.ndarray) -> None:
        """Flip whole lines so that slice 0 agrees with `spins`, wherever that is not 0."""
        wanted = to_lanes(spins)
        signs = wanted * self.spins_at(np.zeros(self.n_blocks))
        signs += wanted == 0
        self.flip(signs)

    def settle(self, n_sweeps: int) -> None:
        """Move `n_sweeps` times at strength 1."""
        self._advance(np.ones(n_sweeps))

    def measure(self, weight: np.ndarray, n_sweeps: int, total: Moments) -> None:
        """Move `n_sweeps` times at strength 1, and add the weighted mean moments to `total`.

        The chains must be in order of machine.
        """
        n_chains = len(self.machine)
        machine = np.full(self.n_blocks * LANES, self.machine[-1])
        machine[:n_chains] = self.machine
        lane_weight = np.zeros((self.n_blocks, LANES), np.float32)
        lane_weight.ravel()[:n_chains] = weight / (n_sweeps * (self.ising.n_slices or 1))
        kinks = np.zeros(total.x.shape)
        tally = (lane_weight, machine, self.ising.coupling_rows(machine), total.z, kinks, total.zz)
        links = self.links
        if len(links[1]) < 2 * self.ising.graph.n_edges:  # uncoupled pairs have moments too
            self.links = shared_links(self.ising.graph.adjacency, self.ising.couplings, False)
        self._advance(np.ones(n_sweeps), tally=tally)
        self.links = links
        n_slices, mass = self.ising.n_slices, np.bincount(self.machine, weight, len(kinks))[:, None]
        total.x[...] += transverse_moment(kinks * (n_slices or 1), self.kink, n_slices, mass)

    def _per_chain(self, lanes: np.ndarray) -> np.ndarray:
        return lanes.ravel()[: len(self.machine)].astype(np.float64)

    def _update_means(self) -> None:
        if not self.means_are_current:
            mean_fields(self.sites, self.links, self.ising.centre, self.means)
            self.means_are_current = True

    def _tempered_kinks(self, strength: float) -> np.ndarray:
        """Kink weights that fall geometrically to the true ones, on the clamped qubits."""
        first = kink_weight(np.maximum(self.ising.gamma, _TEMPERED_GAMMA), self.ising.n_slices)
        current = np.where(self.kink > 0, self.kink**strength * first ** (1 - strength), 0)
        return np.where(self.sites[2] == 0, self.sites[1], to_lanes(current, self.machine))

    @cached_property
    @abstractmethod
    def paths(self) -> np.ndarray:
        """Blocks on the first axis and lanes on the last. Traces at strength 0 never need them."""

    @abstractmethod
    def restart(self) -> None:
        """Draw every path afresh, exactly, at strength 0."""

    @abstractmethod
    def log_base_trace(self) -> np.ndarray:
        """The log of each chain's clamped trace at strength 0. It needs no paths."""

    @abstractmethod
    def spins(self) -> np.ndarray:
        """Slice 0 of every chain: int8 of shape (n_chains, n_qubits)."""

    @abstractmethod
    def spins_at(self, times: np.ndarray) -> np.ndarray:
        """The spins, (n_blocks, n_qubits, LANES), at one imaginary time in [0, 1) per block."""

    @abstractmethod
    def averages(self) -> np.ndarray:
        """The time average of every line, (n_blocks, n_qubits, LANES)."""

    @abstractmethod
    def flip(self, signs: np.ndarray) -> None:
        """Multiply whole lines by `signs`, of shape (n_blocks, n_qubits, LANES)."""

    @abstractmethod
    def overlaps(self) -> tuple[np.ndarray, np.ndarray]:
        """Time averages of s_i and of s_i s_j on each edge, as `lanes.to_lanes` lays out."""

    @staticmethod
    @abstractmethod
    def _rows_per_line(ising: IsingBatch) -> int: ...

    @abstractmethod
    def count_kinks(self) -> np.ndarray:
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
