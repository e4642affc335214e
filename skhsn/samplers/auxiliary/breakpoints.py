"""The paper's scheme: read the break-point energy, reject invalid reads and reweight the rest."""

from dataclasses import dataclass

import numpy as np

from skhsn._numerics.lanes import LANES, from_lanes
from skhsn.ising import Graph
from skhsn.samplers.auxiliary.binary import weighted_sum
from skhsn.samplers.auxiliary.breakpoint_code import BreakpointCode
from skhsn.samplers.auxiliary.lines import Lines, relax, sites_to_lanes
from skhsn.samplers.auxiliary.paths import Clamped, Counts, Estimate, effective_reads
from skhsn.samplers.base import Context

_TRIAL_OFFSETS = np.array([0.0, 1.0, 2.0, 4.0, 8.0])  # over the length of a group plus 1
# The drift that passes, beyond sampling noise: enough for the small errors of a real annealer.
_DRIFT_ALLOWED = 0.02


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
        "its break-points, which is rare beyond two or three qubits, and valid reads count for "
        "nothing if they miss the likely paths, as they do when offset is too large. "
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
        """Eq. 20, without its stray factor 1 / S; and how far each problem's mean flips drift."""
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

        # The effective sample size is not enough: an energy whose valid reads are all one path
        # gives them equal weights, however unlikely that path is. But redrawing any one line from
        # the true model leaves the mean flips of a sound sample where they are.
        before, after = self._mean_flips(clamped, flips, weight)
        drift, chance = np.abs(after - before), np.clip((before + after) / 2, 0, 1)
        noise = np.sqrt(chance * (1 - chance) / np.maximum(n_effective, 1)[:, None])
        n_effective[(drift > _DRIFT_ALLOWED + 4 * noise).any(1)] = 0
        means = Counts(*((weight[:, None] @ part)[:, 0] for part in counts))
        return Estimate(means, n_reads, valid.sum(1), n_effective), drift.max(1)

    def _mean_flips(self, clamped: Clamped, flips: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """Weighted means (2, n_problems, n (T - 1)): as read, and as expected of a redrawn line."""
        problem, read = np.nonzero(weight)
        means = np.zeros((2, clamped.n_problems, flips[0, 0].size))
        if len(problem):
            lines = Lines.from_clamped(clamped, self.n_groups, problem)
            deviation = sites_to_lanes(flips[problem, read]) - lines.centre
            redrawn = np.empty_like(deviation)
            relax(lines, deviation, redrawn, 1, lines.scratch())
            for mean, part in zip(means, (deviation, redrawn), strict=True):
                each = from_lanes((part + lines.centre).reshape(len(part), -1, LANES), len(read))
                np.add.at(mean, problem, weight[problem, read, None] * each)
        return means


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
