"""Moments and samples from any kind of `Chains`."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from joblib import effective_n_jobs

from skhsn._checks import Seed, check_count, make_rng
from skhsn.ising import IsingBatch, Moments, Problems, TransverseIsing
from skhsn.samplers.base import Context, Sampler
from skhsn.samplers.chains import Chains, schedule
from skhsn.samplers.population import anneal_populations

_READS_ALONE = 1000
_SWEEPS_ALONE = 64
_CHAINS_PER_STEP = 128  # in training, shared among the problems by weight
_SWEEPS_PER_STEP = 4
_PIECE_BYTES = 1 << 20  # about a core's own cache
_PIECE_CHAINS = 64
# Resampling fewer chains, or after fewer steps, adds more noise than it removes bias.
_MIN_POPULATION = 16
_MIN_POPULATION_STEPS = 8
_STRONG_FIELD = 3.0
_MAX_ANNEALED_QUBITS = 16  # beyond this a training step's population is too small to stay diverse


class ChainSampler(Sampler):
    """The settings of a sampler that runs many Markov chains side by side."""

    def __init__(
        self, n_reads: int | None = None, n_sweeps: int | None = None, n_jobs: int | None = None
    ) -> None:
        self.n_reads = n_reads
        self.n_sweeps = n_sweeps
        self.n_jobs = n_jobs

    def _chains(self, ising: IsingBatch) -> type[Chains]:
        raise NotImplementedError

    def open(self, rng: np.random.Generator, *, training: bool) -> "ChainContext":
        for name in ("n_reads", "n_sweeps"):
            if getattr(self, name) is not None:
                check_count(getattr(self, name), name)
        return ChainContext(self, rng, training)

    def log_partition(self, ising: TransverseIsing, random_state: Seed = None) -> np.ndarray:
        """Estimate log Z = log Tr exp(-H) by population annealing.

        The estimate of Z is unbiased, so its log errs low. If it moves when `n_sweeps` (the number
        of annealing steps) or `n_reads` is raised, raise them further.

        Parameters
        ----------
        ising : TransverseIsing
            One machine or a batch.
        random_state : int, RandomState, Generator or None, default=None
            Seeds the chains.

        Returns
        -------
        ndarray
            The batch's shape.
        """
        shape, batch, problems = self._flatten(ising, None)
        with self.open(make_rng(random_state), training=False) as context:
            return context.log_traces(batch, problems).reshape(shape)


class _Piece(NamedTuple):
    """Chains that are run together. Those of one problem form a population."""

    chains: Chains
    ising: IsingBatch  # the batch's `machines`
    machines: slice
    problem: np.ndarray  # per chain, in order
    weight: np.ndarray  # each chain's share of its problem's weight
    seed: int

    def anneal(self, n_steps: int) -> np.ndarray:
        sizes = np.bincount(self.problem - self.problem[0])
        rng = np.random.default_rng(self.seed)
        return anneal_populations(self.chains, sizes, schedule(n_steps), rng)

    def equilibrate(self, n_sweeps: int) -> None:
        """Raise the couplings over half of the sweeps, and rest for the others."""
        n_steps, n_problems = n_sweeps // 2, self.problem[-1] - self.problem[0] + 1
        self.chains.restart()
        if n_steps >= _MIN_POPULATION_STEPS and len(self.problem) >= _MIN_POPULATION * n_problems:
            self.anneal(n_steps)
        elif n_steps > 0:
            self.chains.anneal(schedule(n_steps))
        if n_sweeps > 0:
            self.chains.settle(n_sweeps - n_steps)


class ChainContext(Context):
    def __init__(self, sampler: ChainSampler, rng: np.random.Generator, training: bool) -> None:
        self.sampler, self.rng, self.training = sampler, rng, training
        n_threads = effective_n_jobs(sampler.n_jobs)
        # joblib polls for results, which would add 10 ms to every training step.
        self.pool = ThreadPoolExecutor(n_threads) if n_threads > 1 else None

    def close(self) -> None:
        if self.pool:
            self.pool.shutdown(cancel_futures=True)

    def moments(self, ising: IsingBatch, problems: Problems) -> Moments:
        n_sweeps = self._n_sweeps(ising)
        n_measured = -(-n_sweeps // 2)

        def measure(piece: _Piece, total: Moments) -> None:
            piece.equilibrate(n_sweeps - n_measured)
            piece.chains.measure(piece.weight, n_measured, total)

        return self._total(ising, problems, measure)

    def contrast(self, ising: IsingBatch, problems: Problems) -> Moments:
        """Each free chain goes on from a clamped one.

        Where the model fits the data, those paths are already in equilibrium, so a few sweeps are
        enough, and the noise of the two phases partly cancels.
        """
        has_populations = ising.n_machines * _MIN_POPULATION <= _CHAINS_PER_STEP
        if has_populations and self.sampler.n_sweeps is None and _is_strongly_coupled(ising):
            return super().contrast(ising, problems)
        n_sweeps = self.sampler.n_sweeps or _SWEEPS_PER_STEP
        # The mean field of a complete clamp is close to exact.
        n_clamped = n_sweeps // 4 if problems.clamp.all() else n_sweeps
        n_measured = -(-n_sweeps // 4)

        def measure(piece: _Piece, total: Moments) -> None:
            chains = piece.chains
            piece.equilibrate(n_clamped - n_measured)
            chains.measure(piece.weight, n_measured, total)
            chains.set_clamp(None)
            chains.settle(n_sweeps - n_measured)
            chains.measure(-piece.weight, n_measured, total)

        return self._total(ising, problems, measure)

    def sample(self, ising: IsingBatch, problems: Problems, n_samples: int) -> np.ndarray:
        n_sweeps = self._n_sweeps(ising)

        def draw(piece: _Piece) -> np.ndarray:
            piece.equilibrate(n_sweeps)
            return piece.chains.spins()

        counts = np.full(len(problems.machine), n_samples)
        spins = np.concatenate(list(self._run(ising, problems, counts, draw)))
        return spins.reshape(-1, n_samples, ising.n_qubits)

    def log_traces(self, ising: IsingBatch, problems: Problems) -> np.ndarray:
        """The log of an unbiased estimate of each problem's clamped trace."""

        def estimate(piece: _Piece) -> tuple[np.ndarray, np.ndarray]:
            piece.chains.restart()
            log_ratio = piece.anneal(self._n_sweeps(ising))[piece.problem - piece.problem[0]]
            return piece.problem, piece.chains.log_base_trace() + log_ratio

        counts = self._n_reads(problems.weight)
        total = np.full(len(counts), -np.inf)
        for problem, log_trace in self._run(ising, problems, counts, estimate):
            np.logaddexp.at(total, problem, log_trace)
        return total - np.log(counts)

    def _n_sweeps(self, ising: IsingBatch) -> int:
        brief = self.training and not _is_strongly_coupled(ising)
        return self.sampler.n_sweeps or (4 * _SWEEPS_PER_STEP if brief else _SWEEPS_ALONE)

    def _n_reads(self, weight: np.ndarray) -> np.ndarray:
        if self.sampler.n_reads is None and self.training:
            return np.maximum(1, (weight * (_CHAINS_PER_STEP / weight.sum()) + 0.01).astype(int))
        return np.full(len(weight), self.sampler.n_reads or _READS_ALONE)

    def _total(
        self,
        ising: IsingBatch,
        problems: Problems,
        measure: Callable[[_Piece, Moments], None],
    ) -> Moments:
        def tally(piece: _Piece) -> tuple[slice, Moments]:
            part = piece.ising.zero_moments()
            measure(piece, part)
            return piece.machines, part

        total = ising.zero_moments()
        for machines, part in self._run(ising, problems, self._n_reads(problems.weight), tally):
            total.z[machines] += part.z
            total.x[machines] += part.x
            total.zz[slice(None) if ising.shares_couplings else machines] += part.zz
        return total

    def _run(
        self,
        ising: IsingBatch,
        problems: Problems,
        counts: np.ndarray,
        work: Callable[[_Piece], Any],
    ) -> Iterator[Any]:
        """Apply `work` to `counts` chains per problem, in pieces that do not depend on n_jobs."""
        kind = self.sampler._chains(ising)
        size = max(_PIECE_CHAINS, _PIECE_BYTES // kind.bytes_per_chain(ising) // 16 * 16)
        ends = np.cumsum(counts)
        seeds = self.rng.integers(2**64, size=ends[-1], dtype=np.uint64)
        shares = problems._replace(weight=problems.weight / counts)

        def run_piece(start: int) -> Any:
            own_seeds = seeds[start : start + size]
            problem = ends.searchsorted(start + np.arange(len(own_seeds)), "right")
            reads = shares.take(problem)
            first = reads.machine[0]
            machines = slice(first, reads.machine[-1] + 1)
            part = ising.take(machines)
            chains = kind(part, reads.machine - first, own_seeds)
            chains.set_clamp(reads.clamp)
            return work(_Piece(chains, part, machines, problem, reads.weight, int(own_seeds[0])))

        starts = range(0, len(seeds), size)
        return (self.pool.map if self.pool and len(starts) > 1 else map)(run_piece, starts)


def _is_strongly_coupled(ising: IsingBatch) -> bool:
    """Whether random neighbours exert fields that a few sweeps cannot overcome."""
    if ising.n_qubits > _MAX_ANNEALED_QUBITS:
        return False
    mean_square_field = 2 * np.square(ising.couplings).sum(axis=1).max() / ising.n_qubits
    return bool(mean_square_field > _STRONG_FIELD**2)
