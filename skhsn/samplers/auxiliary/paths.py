"""Fully clamped paths, described by where they differ from the clamp x.

Line i is *flipped* at slice k = 1..T-1 where it differs from x_i. Against the path with no flips,

    -E2 = sum_i (kinks_i log t_i + field_i flipped_i) - sum_{i<j} coupling_ij split_ij / 2

    t_i = tanh(gamma_i / T)      field_i = -2 b_i x_i / T      coupling_ij = 4 W_ij x_i x_j / T

where `flipped` counts a line's flipped slices and `split` the slices where just one of two lines is
flipped. Eq. 8 of the paper halves log t and Eq. 13 reverses its sign; neither gives the QBM.
"""

from typing import NamedTuple

import numpy as np

from skhsn.ising import Graph, IsingBatch, Moments, Problems
from skhsn.ising.kinks import MIN_KINK_WEIGHT, kink_weight, transverse_moment


class Counts(NamedTuple):
    """What the weight and the moments of a path depend on. The last axis is lines or edges."""

    flipped: np.ndarray
    split: np.ndarray
    kinks: np.ndarray


class Estimate(NamedTuple):
    """Importance-weighted mean counts with a row per problem, and how far to trust each row."""

    counts: Counts
    n_reads: int
    n_accepted: np.ndarray
    n_effective: np.ndarray  # (sum w)^2 / sum w^2, or 0 for weights known to be wrong


class Clamped(NamedTuple):
    """Fully clamped problems on one graph. Arrays have a row per problem."""

    graph: Graph
    n_slices: int
    clamp: np.ndarray
    kink_weight: np.ndarray  # t
    field: np.ndarray
    coupling: np.ndarray

    @classmethod
    def from_problems(cls, ising: IsingBatch, problems: Problems) -> "Clamped":
        graph, n_slices, clamp = ising.graph, ising.n_slices, problems.clamp
        assert n_slices is not None
        couplings = ising.couplings[ising.coupling_rows(problems.machine)]
        return cls(
            graph,
            n_slices,
            clamp,
            kink_weight(ising.gamma[problems.machine], n_slices),
            ising.b[problems.machine] * clamp * (-2 / n_slices),
            couplings * (clamp[:, graph.first] * clamp[:, graph.second]) * (4 / n_slices),
        )

    @property
    def n_problems(self) -> int:
        return len(self.clamp)

    @property
    def log_kink_weight(self) -> np.ndarray:
        return np.log(np.maximum(self.kink_weight, MIN_KINK_WEIGHT))

    def take(self, index: np.ndarray | slice) -> "Clamped":
        return Clamped(self.graph, self.n_slices, *(part[index] for part in self[2:]))

    def moments(self, counts: Counts) -> Moments:
        """Each problem's moments, from its mean counts."""
        clamp, n_slices = self.clamp, self.n_slices
        pairs = clamp[:, self.graph.first] * clamp[:, self.graph.second]
        return Moments(
            clamp * (1 - 2 * counts.flipped / n_slices),
            pairs * (1 - 2 * counts.split / n_slices),
            transverse_moment(counts.kinks, self.kink_weight, n_slices),
        )


def group_bounds(n_slices: int, n_groups: int | None) -> np.ndarray:
    """Cut slices 1..T-1 evenly: group m holds bounds[m] < k <= bounds[m + 1].

    A line may be flipped on one interval per group, so None, a group per slice, restricts nothing.
    """
    n_groups = n_slices - 1 if n_groups is None else min(n_groups, n_slices - 1)
    return np.arange(n_groups + 1) * (n_slices - 1) // n_groups


def effective_reads(total: np.ndarray, total_of_squares: np.ndarray) -> np.ndarray:
    """Kish's effective sample size from sums of weights whose largest is 1; 0 with no weight."""
    return total**2 / np.maximum(total_of_squares, 1)
