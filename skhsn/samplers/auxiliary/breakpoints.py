"""The paper's scheme: read the break-point energy, reject invalid reads and reweight the rest."""

from dataclasses import dataclass

import numpy as np

from skhsn.ising import Graph
from skhsn.samplers.auxiliary.binary import weighted_sum
from skhsn.samplers.auxiliary.breakpoint_code import BreakpointCode
from skhsn.samplers.auxiliary.lines import Lines, relax, sites_to_lanes
from skhsn.samplers.auxiliary.paths import Clamped, Counts, Estimate, effective_reads
from skhsn.samplers.base import Context
from skhsn.samplers.lanes import LANES, from_lanes

_TRIAL_OFFSETS = np.array([0.0, 1.0, 2.0, 4.0, 8.0])  # over the length of a group plus 1
# The drift that passes, beyond sampling noise: enough for the small errors of a real annealer.
_DRIFT_ALLOWED = 0.03


@dataclass(frozen=True)
class BreakpointEncoding:
    """Estimates from reads of E3 or E4 by `context`. An `offset` of None is tuned per problem."""

    n_reads: int
    n_groups: int
    offset: float | None
    penalty: float
    context: Context

    max_retries = 3
    advice = (
        "A read of the break-point energy is valid only if all of its auxiliary bits agree with "
        "its break-points, which is rare beyond two or three qubits or with many slices. "
        'Use encoding="anchors", the default.'
    )

    @property
    def min_effective_reads(self) -> float:
        return max(16, self.n_reads / 100)

    def reads_at(self, retry: int) -> int:
        return self.n_reads * 4**retry

    def values_per_read(self, graph: Graph, n_slices: int) -> int:
        n_terms = 8 * min(self.n_groups, n_slices) * n_slices.bit_length()
        return (graph.n_qubits + graph.n_edges) * (n_terms + n_slices)

    def bit_graph(self, clamped: Clamped) -> Graph:
        code = BreakpointCode(clamped.graph, clamped.n_slices, self.n_groups)
        return code.energy(clamped, np.zeros(1), self.penalty, _kept(clamped)).graph

    def estimate(self, clamped: Clamped, retry: int) -> Estimate:
        code = BreakpointCode(clamped.graph, clamped.n_slices, self.n_groups)
        n_reads = self.reads_at(retry)
        if self.offset is None:
            offset = self._tuned_offset(code, clamped, n_reads // 4)
        else:
            offset = np.full(clamped.n_problems, self.offset)
        return self._weigh(code, clamped, offset, n_reads)[0]

    def _tuned_offset(self, code: BreakpointCode, clamped: Clamped, n_reads: int) -> np.ndarray:
        """The trial offset with the least estimated error, on reads that are not used again."""
        trials = _TRIAL_OFFSETS / (1 + max(1, (clamped.n_slices - 1) / self.n_groups))
        copies = clamped.take(np.arange(clamped.n_problems).repeat(len(trials)))
        pilot, drift = self._weigh(code, copies, np.tile(trials, clamped.n_problems), n_reads)
        error = drift**2 + 0.25 / (pilot.n_effective + 1e-3)
        return trials[error.reshape(-1, len(trials)).argmin(1)]

    def _weigh(
        self, code: BreakpointCode, clamped: Clamped, offset: np.ndarray, n_reads: int
    ) -> tuple[Estimate, np.ndarray]:
        """Eq. 20, without its stray factor 1 / S; and each problem's drift."""
        kept = _kept(clamped)
        energy = code.energy(clamped, offset, self.penalty, kept)
        bits = energy.draw(self.context, n_reads)
        valid, flips = code.decode(bits, kept)
        counts = _count(flips, clamped.graph)
        valid &= weighted_sum(counts.kinks, clamped.kink_weight == 0) == 0
        log_weight = np.where(valid, _log_weight(clamped, counts) + energy.evaluate(bits), -np.inf)
        weight = np.exp(log_weight - log_weight.max(1, keepdims=True, initial=-1e300))
        total = weight.sum(1)
        n_effective = effective_reads(total, (weight**2).sum(1))
        weight /= np.maximum(total, 1)[:, None]

        drift = self._drift(clamped, flips, weight)
        noise = 0.5 / np.sqrt(np.maximum(n_effective, 1))  # the most that a mean of bits can have
        n_effective[drift > _DRIFT_ALLOWED + 3 * noise] = 0
        means = Counts(*((weight[:, None] @ part)[:, 0] for part in counts))
        return Estimate(means, n_reads, valid.sum(1), n_effective), drift

    def _drift(self, clamped: Clamped, flips: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """The most that a mean flip would move if its line were redrawn from the true model.

        It vanishes for a sound sample. The effective sample size cannot tell: an energy whose valid
        reads are all one path gives them equal weights, however unlikely that path is.
        """
        problem, read = np.nonzero(weight)
        moved = np.zeros((clamped.n_problems, flips[0, 0].size))
        if len(problem):
            lines = Lines.from_clamped(clamped, self.n_groups, problem)
            deviation = sites_to_lanes(flips[problem, read]) - lines.centre
            redrawn = np.empty_like(deviation)
            relax(lines, deviation, redrawn, 1, lines.scratch())
            change = (redrawn - deviation).reshape(len(redrawn), -1, LANES)
            np.add.at(moved, problem, weight[problem, read, None] * from_lanes(change, len(read)))
        return np.abs(moved).max(1)


def _kept(clamped: Clamped) -> np.ndarray:
    """The paper's dropping rule: of a1 to a4, keep those that the energy drives to be valid."""
    opposed, aligned = clamped.coupling < 0, clamped.coupling > 0
    return np.array([opposed, opposed, aligned, aligned])


def _count(flips: np.ndarray, graph: Graph) -> Counts:
    split = flips[..., graph.first, :] != flips[..., graph.second, :]
    kinks = np.diff(flips, prepend=False, append=False)
    return Counts(flips.sum(-1), split.sum(-1), kinks.sum(-1))


def _log_weight(clamped: Clamped, counts: Counts) -> np.ndarray:
    """-E2."""
    coefficients = (clamped.field, -clamped.coupling / 2, clamped.log_kink_weight)
    return np.sum([weighted_sum(*pair) for pair in zip(counts, coefficients, strict=True)], axis=0)
