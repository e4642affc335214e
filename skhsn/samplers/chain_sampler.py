"""Moments and samples from any kind of `Chains`."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from joblib import effective_n_jobs

from skhsn._checks import Seed, check_count, make_rng
from skhsn.ising import IsingBatch, Moments, Problems, TransverseIsing
from skhsn.ising.chains import Chains, schedule
from skhsn.ising.pieces import bytes_per_chain, make_chains, piece_size
from skhsn.ising.population import anneal_populations
from skhsn.samplers.base import Context, Sampler
from skhsn.samplers.workload import (
    CHAINS_PER_STEP,
    SWEEPS_PER_STEP,
    Workload,
    fresh_share,
    is_strongly_coupled,
    workload_alone,
    workload_in_training,
)

# Resampling fewer chains, or after fewer steps, adds more noise than it removes bias.
_MIN_POPULATION = 16
_MIN_POPULATION_STEPS = 8
# Small populations misjudge the weights of wells.
_WELL_POPULATION = 1000
_MAX_PIECE_BYTES = 1 << 26


class ChainSampler(Sampler):
    """The settings of a sampler that runs many Markov chains side by side."""

    def __init__(
        self, n_reads: int | None = None, n_sweeps: int | None = None, n_jobs: int | None = None
    ) -> None:
        self.n_reads = n_reads
        self.n_sweeps = n_sweeps
        self.n_jobs = n_jobs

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
        shape, batch, problems = self.flatten(ising, None)
        with self.open(make_rng(random_state), training=False) as context:
            return context.log_traces(batch, problems).reshape(shape)


class _Piece(NamedTuple):
    """Chains that are run together. Those of one problem form a population."""

    chains: Chains
    machines: np.ndarray  # those of the batch that the chains run
    problem: np.ndarray  # per chain, in order
    weight: np.ndarray  # each chain's share of its problem's weight
    seed: int

    def anneal(self, n_steps: int, tempered: bool = False) -> np.ndarray:
        """Restart and anneal the populations, and return the log of each one's trace."""
        sizes = np.bincount(self.problem - self.problem[0])
        rng = np.random.default_rng(self.seed)
        return anneal_populations(self.chains, sizes, n_steps, rng, tempered)

    def equilibrate(self, n_sweeps: int, has_wells: bool = False) -> None:
        """Raise the couplings over half of the sweeps, and rest for the others."""
        n_steps, n_problems = n_sweeps // 2, self.problem[-1] - self.problem[0] + 1
        has_populations = len(self.problem) >= _MIN_POPULATION * n_problems
        if has_populations and has_wells:
            n_steps = n_sweeps * 7 // 8  # resting does not move chains between wells
            self.anneal(n_steps, tempered=True)
        elif has_populations and n_steps >= _MIN_POPULATION_STEPS:
            self.anneal(n_steps)
        else:
            self.chains.restart()
            if n_steps > 0:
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
        workload = self._workload(ising)
        n_measured = -(-workload.n_sweeps // (4 if workload.has_wells else 2))

        def measure(piece: _Piece, total: Moments) -> None:
            piece.equilibrate(workload.n_sweeps - n_measured, workload.has_wells)
            piece.chains.measure(piece.weight, n_measured, total)

        return self._total(ising, problems, workload, measure)

    def contrast(self, ising: IsingBatch, problems: Problems) -> Moments:
        """Each free chain goes on from a clamped one.

        Where the model fits the data, those paths are already in equilibrium, so a few sweeps are
        enough, and the noise of the two phases partly cancels. Such chains never visit a false mode
        far from the data, so on some steps those of a wide machine are annealed afresh instead.
        """
        if not self.training:
            return super().contrast(ising, problems)
        has_populations = ising.n_machines * _MIN_POPULATION <= CHAINS_PER_STEP
        if has_populations and self.sampler.n_sweeps is None and is_strongly_coupled(ising):
            return super().contrast(ising, problems)
        n_sweeps = self.sampler.n_sweeps or SWEEPS_PER_STEP
        # The mean field of a complete clamp is close to exact.
        n_clamped = n_sweeps // 4 if problems.clamp.all() else n_sweeps
        n_measured = -(-n_sweeps // 4)
        starts_afresh = self.rng.random() < fresh_share(ising)

        def measure(piece: _Piece, total: Moments) -> None:
            chains = piece.chains
            piece.equilibrate(n_clamped - n_measured)
            chains.measure(piece.weight, n_measured, total)
            chains.set_clamp(None)
            if starts_afresh:
                chains.restart()
                chains.anneal(schedule(n_sweeps + 1))
            else:
                chains.settle(n_sweeps - n_measured)
            chains.measure(-piece.weight, n_measured, total)

        workload = workload_in_training(ising, self.sampler.n_reads, n_sweeps)
        return self._total(ising, problems, workload, measure)

    def sample(self, ising: IsingBatch, problems: Problems, n_samples: int) -> np.ndarray:
        workload = self._workload(ising)

        def draw(piece: _Piece) -> np.ndarray:
            piece.equilibrate(workload.n_sweeps, workload.has_wells)
            return piece.chains.spins()

        n_chains = n_samples
        if workload.has_wells:  # only a population can weigh them, however few draws are wanted
            n_chains = max(n_samples, self.sampler.n_reads or _WELL_POPULATION)
        pieces = self._run(ising, problems, workload._replace(n_reads=n_chains), draw)
        spins = np.concatenate(list(pieces))
        spins = spins.reshape(-1, n_chains, ising.n_qubits)
        if n_chains > n_samples:
            return spins[:, self.rng.choice(n_chains, n_samples, replace=False)]
        return spins

    def log_traces(self, ising: IsingBatch, problems: Problems) -> np.ndarray:
        """The log of an unbiased estimate of each problem's clamped trace."""
        workload = self._workload(ising)

        def estimate(piece: _Piece) -> tuple[np.ndarray, np.ndarray]:
            return piece.problem, piece.anneal(workload.n_sweeps)[piece.problem - piece.problem[0]]

        counts = workload.counts(problems.weight)
        total = np.full(len(counts), -np.inf)
        for problem, log_trace in self._run(ising, problems, workload, estimate):
            np.logaddexp.at(total, problem, log_trace)
        return total - np.log(counts)

    def _workload(self, ising: IsingBatch) -> Workload:
        choose = workload_in_training if self.training else workload_alone
        return choose(ising, self.sampler.n_reads, self.sampler.n_sweeps)

    def _total(
        self,
        ising: IsingBatch,
        problems: Problems,
        workload: Workload,
        measure: Callable[[_Piece, Moments], None],
    ) -> Moments:
        def tally(piece: _Piece) -> tuple[np.ndarray, Moments]:
            part = piece.chains.ising.zero_moments()
            measure(piece, part)
            return piece.machines, part

        total = ising.zero_moments()
        for machines, part in self._run(ising, problems, workload, tally):
            total.z[machines] += part.z
            total.x[machines] += part.x
            total.zz[slice(None) if ising.shares_couplings else machines] += part.zz
        return total

    def _run(
        self,
        ising: IsingBatch,
        problems: Problems,
        workload: Workload,
        work: Callable[[_Piece], Any],
    ) -> Iterator[Any]:
        """Apply `work` to every problem's chains, in pieces that do not depend on n_jobs."""
        counts = workload.counts(problems.weight)
        size = _piece_size(ising, workload)
        ends = np.cumsum(counts)
        seeds = self.rng.integers(2**64, size=ends[-1], dtype=np.uint64)
        shares = problems._replace(weight=problems.weight / counts)

        def run_piece(start: int) -> Any:
            own_seeds = seeds[start : start + size]
            problem = ends.searchsorted(start + np.arange(len(own_seeds)), "right")
            reads = shares.take(problem)
            chains, machines = make_chains(ising, reads.machine, reads.clamp, own_seeds)
            return work(_Piece(chains, machines, problem, reads.weight, int(own_seeds[0])))

        starts = range(0, len(seeds), size)
        return (self.pool.map if self.pool and len(starts) > 1 else map)(run_piece, starts)


def _piece_size(ising: IsingBatch, workload: Workload) -> int:
    size = piece_size(ising)
    if not (workload.has_wells and workload.n_reads):
        return size
    size = max(size, min(_WELL_POPULATION, _MAX_PIECE_BYTES // bytes_per_chain(ising)))
    if size >= workload.n_reads:
        return size - size % workload.n_reads
    n_parts = -(-workload.n_reads // size)
    return -(-workload.n_reads // n_parts)
