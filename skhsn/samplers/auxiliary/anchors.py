"""The anchor encoding: a binary energy says only whether each line is flipped at a few slices.

1. Centre the model on its mean field mu. Uncoupled, its lines can be summed and drawn exactly.
2. Move the couplings between the deviations d = f - mu onto the anchor slices, each standing for
   `span` slices. Summing over the other slices then leaves a pairwise energy of the anchors z,

       E = - sum_{i,a} z_ia (gain_ia + joint_ia z_i,a-1) - sum_{i<j,a} coupling_ij span_a d_ia d_ja

3. Read z at temperature 1, and draw each line through its anchors.
4. Move the couplings back in a few steps of annealed importance sampling: the bridge.

This replaces the paper's Eqs. 15 to 19, whose reads are almost all invalid beyond three qubits.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from sklearn.utils import gen_batches

from skhsn._numerics.lanes import LANES, empty_lanes, from_lanes, stream_states
from skhsn.ising import Graph
from skhsn.samplers.auxiliary import anchor_kernels as kernels
from skhsn.samplers.auxiliary.binary import BinaryEnergy, Terms
from skhsn.samplers.auxiliary.lines import IMPOSSIBLE, Lines, sites_to_lanes
from skhsn.samplers.auxiliary.paths import Clamped, Counts, Estimate, effective_reads
from skhsn.samplers.base import Context

READS_PER_LANE = 16
# Gains are kept finite, for annealers and for float32. The weights make up the difference.
_GAIN_IF_IMPOSSIBLE = -20.0
_JOINT_RANGE = (-10.0, 140.0)
_MAX_RETRY_STEPS = 2048
_TERMS_PER_CALL = 2**24  # a kernel cannot be interrupted, so each call is kept short


@dataclass(frozen=True)
class AnchorEncoding:
    """Estimates from anchors read by `annealer`, or with none by `n_sweeps` of compiled code."""

    n_reads: int
    n_groups: int | None
    n_anchors: int
    n_bridge_steps: int
    n_sweeps: int
    annealer: Context | None
    rng: np.random.Generator

    max_retries = 4
    advice = (
        "The couplings are too strong for these settings. Raise n_anchors, n_sweeps or "
        'n_bridge_steps, or use sampler="exact" (ExactSampler) if the layer is small.'
    )

    @property
    def min_effective_reads(self) -> float:
        return max(8, self.n_reads / 4)

    def reads_at(self, retry: int) -> int:
        n_lanes = -(-self.n_reads // READS_PER_LANE)
        return READS_PER_LANE * min(n_lanes * 2**retry, max(4 * n_lanes, LANES))

    def values_per_read(self, graph: Graph, n_slices: int) -> int:
        return (graph.n_qubits + graph.n_edges // 4) * n_slices

    def bit_graph(self, clamped: Clamped) -> Graph:
        lines = Lines.from_clamped(clamped, self.n_groups, np.zeros(1, np.int64))
        return Anchors(lines, clamped.n_slices, self.n_anchors).energy(np.zeros(1, int)).graph

    def estimate(self, clamped: Clamped, retry: int) -> Estimate:
        n_reads = self.reads_at(retry)
        lanes_each = n_reads // READS_PER_LANE
        rows = np.arange(clamped.n_problems).repeat(lanes_each)
        lines = Lines.from_clamped(clamped, self.n_groups, rows).recentred()
        growth = 2**retry if self.annealer is None else 1  # an annealer has embedded one size
        anchors = Anchors(lines, clamped.n_slices, self.n_anchors * growth)
        n_lanes = len(lines.field) * LANES
        state = stream_states(self.rng.integers(2**64, size=n_lanes, dtype=np.uint64))
        if self.annealer is None:
            reads, log_weights = anchors.read(_steps_at(self.n_sweeps, retry), state)
        else:
            bits = anchors.energy(np.arange(0, len(rows), lanes_each)).draw(self.annealer, n_reads)
            reads = sites_to_lanes(
                bits.reshape(len(rows), READS_PER_LANE, lines.field.shape[1], -1)
            )
            log_weights = np.zeros((len(reads), READS_PER_LANE, LANES), np.float32)
        n_steps = _steps_at(self.n_bridge_steps, retry)
        tallies = from_lanes(anchors.bridge(reads, log_weights, n_steps, state), len(rows))
        return _pool(tallies.reshape(clamped.n_problems, lanes_each, -1), clamped.graph, n_reads)


class Anchors:
    """The anchors of centred `lines`: their energy, reads of it, and the way back to paths."""

    def __init__(self, lines: Lines, n_slices: int, n_anchors: int) -> None:
        n_anchors = min(n_anchors, n_slices - 1)
        slices = np.floor(np.arange(n_anchors + 2) * n_slices / (n_anchors + 1) + 0.5).astype(int)
        self.lines = lines
        self.sites = slices[1:-1] - 1
        self.span = (slices[2:] - slices[:-2]) / 2
        self.gains = self._gains()

    def _gains(self) -> np.ndarray:
        """Match each line's log-weight with no anchor flipped, with one, and with two in a row."""
        n_anchors = len(self.sites)
        single = np.eye(n_anchors)
        patterns = 2 * np.vstack([np.zeros(n_anchors), single, single[:-1] + single[1:]]) - 1
        weights = empty_lanes(*self.lines.field.shape[:2], len(patterns))
        kernels.weigh_patterns(self.lines, self.sites, patterns, weights, self.lines.scratch())
        relative = weights[:, :, 1:] - weights[:, :, :1]
        single, double = relative[:, :, :n_anchors], relative[:, :, n_anchors:]
        single = np.where(single > IMPOSSIBLE / 2, single, _GAIN_IF_IMPOSSIBLE)
        joint = np.clip(double - single[:, :, :-1] - single[:, :, 1:], *_JOINT_RANGE)
        gains = np.zeros((*single.shape[:3], 2, LANES), np.float32)
        gains[:, :, :, 0] = single
        gains[:, :, 1:, 1] = np.where(double > IMPOSSIBLE / 2, joint, 0)
        return gains

    def energy(self, lanes: np.ndarray) -> BinaryEnergy:
        """The energies in these lanes, counted across blocks. Bits go by qubit, then by anchor."""
        lines = self.lines
        gains, centre, coupling = (
            part[lanes // LANES, ..., lanes % LANES].astype(np.float64)
            for part in (self.gains, lines.centre[:, :, self.sites], lines.coupling)
        )
        bits = np.arange(centre[0].size).reshape(centre[0].shape)
        coupling = coupling[..., None] * self.span
        terms = Terms(len(lanes), bits.size)
        terms.add(-gains[..., 0], bits)
        terms.add(-gains[:, :, 1:, 1], bits[:, :-1], bits[:, 1:])
        terms.add(-coupling, bits[lines.first], bits[lines.second])
        terms.add(coupling * centre[:, lines.second], bits[lines.first])
        terms.add(coupling * centre[:, lines.first], bits[lines.second])
        return terms.total()

    def read(self, n_sweeps: int, state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Reads of the energy, and their log-weights.

        The anchors are sampled as short lines in their own right, so no read has to be discarded.
        Annealing from an exact draw, with weights, makes a trapped read show as a poor weight.
        """
        n_blocks, n_qubits, n_anchors = self.gains.shape[:3]
        half_joint = np.zeros((n_blocks, n_qubits, n_anchors + 1, LANES), np.float32)
        half_joint[:, :, :-1] = self.gains[:, :, :, 1] / 2
        group = np.cumsum(self.lines.opens)[self.sites]
        short = self.lines._replace(
            field=self.gains[:, :, :, 0] + half_joint[:, :, :-1] + half_joint[:, :, 1:],
            centre=self.lines.centre.take(self.sites, axis=2),
            kink=np.exp(-half_joint),
            opens=np.diff(group, prepend=0) > 0,
        )
        rise = (self.span / n_sweeps).astype(np.float32)
        schedule = np.arange(n_sweeps + 1, dtype=np.float32)[:, None] * rise
        log_weights = empty_lanes(n_blocks, READS_PER_LANE)
        reads = empty_lanes(n_blocks, READS_PER_LANE, n_qubits, n_anchors)
        work = (empty_lanes(2, n_qubits, n_anchors), short.scratch())
        for due in _short_runs(short, n_sweeps):
            kernels.read_anchors(short, schedule, rise, state, reads, log_weights, *work, due)
        return reads, log_weights

    def bridge(
        self, reads: np.ndarray, log_weights: np.ndarray, n_steps: int, state: np.ndarray
    ) -> np.ndarray:
        """Each lane's tally of its reads, weighted to follow the true model."""
        lines = self.lines
        n_blocks, n_qubits, n_sites, _ = lines.field.shape
        strengths = np.zeros(n_sites, np.float32)
        strengths[self.sites] = self.span
        rise = (1 - strengths) / max(n_steps, 1)
        schedule = strengths + np.arange(1, n_steps + 1, dtype=np.float32)[:, None] * rise
        tallies = empty_lanes(n_blocks, kernels.COUNTS + 2 * n_qubits + len(lines.first))
        tallies[:] = 0
        tallies[:, kernels.PEAK] = IMPOSSIBLE
        work = (empty_lanes(n_qubits, n_sites), lines.scratch())
        anchored = (self.sites, self.gains, reads, log_weights)
        for due in _short_runs(lines, n_steps):
            kernels.bridge(lines, *anchored, schedule, rise, state, tallies, *work, due)
        return tallies


def _steps_at(n_steps: int, retry: int) -> int:
    return max(n_steps, min(max(n_steps, 1) * 4**retry, _MAX_RETRY_STEPS)) if retry else n_steps


def _short_runs(lines: Lines, n_sweeps: int) -> Iterator[tuple[int, int]]:
    """Ranges of reads that take about as long as `_TERMS_PER_CALL` multiplications."""
    n_blocks, n_qubits, n_sites, _ = lines.field.shape
    terms = (n_sweeps + 2) * n_sites * (16 * n_qubits + 3 * len(lines.first))
    runs = gen_batches(n_blocks * READS_PER_LANE, max(1, _TERMS_PER_CALL // terms))
    return ((run.start, run.stop) for run in runs)


def _pool(tallies: np.ndarray, graph: Graph, n_reads: int) -> Estimate:
    """Join the tallies (n_problems, n_lanes, n_rows) of each problem's lanes."""
    peaks = tallies[..., kernels.PEAK].astype(np.float64)
    scale = np.exp(peaks - peaks.max(1, keepdims=True))
    sums = (scale[:, None] @ tallies)[:, 0]
    total, squares = sums[:, kernels.TOTAL], (scale**2 * tallies[..., kernels.SQUARES]).sum(1)
    means = sums[:, kernels.COUNTS :] / np.maximum(total, 1)[:, None]
    counts = Counts(*np.split(means, [graph.n_qubits, graph.n_qubits + graph.n_edges], axis=1))
    n_accepted = tallies[..., kernels.ACCEPTED].sum(1, dtype=np.float64)
    return Estimate(counts, n_reads, n_accepted, effective_reads(total, squares))
