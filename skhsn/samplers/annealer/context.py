"""What every annealer shares: from a batch of problems to reads, and from reads to moments."""

from collections.abc import Iterator

import numpy as np

from skhsn.ising import IsingBatch, Moments, Problems
from skhsn.samplers.annealer.lattice import Lattice
from skhsn.samplers.annealer.paths import measure
from skhsn.samplers.base import Context

_ACCURATE_READS = 1000
_TERMS_PER_PIECE = 2**21  # bonds and read spins held at once


class AnnealerContext(Context):
    """A subclass supplies `read`, `n_spare` and `training_reads`."""

    #: Reads per problem in training, unless the user sets them.
    training_reads: int

    def __init__(self, n_reads: int | None, training: bool) -> None:
        self.n_reads = n_reads or (self.training_reads if training else _ACCURATE_READS)
        self.repeats_heavy_problems = training and n_reads is None

    def n_spare(self, ising: IsingBatch, n_problems: int) -> int:
        """How many more problems a call with `n_problems` can take at little cost."""
        raise NotImplementedError

    def read(
        self, ising: IsingBatch, problems: Problems, n_reads: int, allow_fewer: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Paths (n_problems, n_reads, n_spins), and how many of each problem's are filled in.

        Every problem gets `n_reads`, or at least one if `allow_fewer`.
        """
        raise NotImplementedError

    def moments(self, ising: IsingBatch, problems: Problems) -> Moments:
        if self.repeats_heavy_problems:
            problems = self._repeat_heavy(ising, problems)
        total = ising.zero_moments()
        for piece in _pieces(ising, problems, self.n_reads):
            part = problems.take(piece)
            reads, counts = self.read(ising, part, self.n_reads, allow_fewer=True)
            sums = ising.sum_moments(part, measure(reads, counts, ising, part))
            for running, addition in zip(total, sums, strict=True):
                running += addition
        return total

    def contrast(self, ising: IsingBatch, problems: Problems) -> Moments:
        return self.difference(ising, problems, problems.released())

    def difference(self, ising: IsingBatch, clamped: Problems, free: Problems) -> Moments:
        """As one batch with signed weights, the two phases share the annealer's jobs."""
        both = zip(clamped, free._replace(weight=-free.weight), strict=True)
        return self.moments(ising, Problems(*map(np.concatenate, both)))

    def sample(self, ising: IsingBatch, problems: Problems, n_samples: int) -> np.ndarray:
        spins = np.repeat(problems.clamp[:, None], n_samples, axis=1)
        undecided = np.flatnonzero((problems.clamp == 0).any(axis=1))
        for piece in _pieces(ising, problems.take(undecided), n_samples):
            index = undecided[piece]
            reads, _ = self.read(ising, problems.take(index), n_samples, allow_fewer=False)
            spins[index] = reads[..., : ising.n_qubits]
        return spins

    def _repeat_heavy(self, ising: IsingBatch, problems: Problems) -> Problems:
        """Share spare room out by weight: one free problem may stand for a whole minibatch."""
        need = np.abs(problems.weight) * needs_reads(ising, problems)
        if not need.any():
            return problems
        n_spare = self.n_spare(ising, int(np.count_nonzero(need)))
        copies = 1 + (n_spare * need / need.sum()).astype(np.int64)
        shared = problems._replace(weight=problems.weight / copies)
        return shared.take(np.repeat(np.arange(len(copies)), copies))


def needs_reads(ising: IsingBatch, problems: Problems) -> np.ndarray:
    """Which problems have a free spin: all but classical machines that are wholly clamped."""
    return (problems.clamp == 0).any(axis=1) | (ising.n_slices != 1)


def _pieces(ising: IsingBatch, problems: Problems, n_reads: int) -> Iterator[slice]:
    lattice = Lattice.of(ising.graph, ising.n_slices)
    size = max(1, _TERMS_PER_PIECE // (len(lattice.first) + n_reads * lattice.n_spins))
    return (slice(start, start + size) for start in range(0, len(problems.machine), size))
