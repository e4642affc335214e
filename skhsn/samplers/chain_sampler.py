"""Moments and samples from any kind of `Chains`."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from joblib import effective_n_jobs

from skhsn._checks import check_count
from skhsn.ising import IsingBatch, Moments, Problems
from skhsn.samplers.base import Context, Sampler
from skhsn.samplers.chains import Chains, schedule

_READS_ALONE = 1000
_CHAINS_PER_STEP = 128  # in training, shared among the problems by weight
_SWEEPS_PER_STEP = 4
_PIECE_BYTES = 1 << 20  # about a core's own cache
_PIECE_CHAINS = 64


class ChainSampler(Sampler):
    """The settings of a sampler that runs independent Markov chains."""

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

        def measure(chains: Chains, reads: Problems, total: Moments) -> None:
            _equilibrate(chains, n_sweeps - n_measured)
            chains.measure(reads.weight, n_measured, total)

        return self._total(ising, problems, measure)

    def contrast(self, ising: IsingBatch, problems: Problems) -> Moments:
        """Each free chain goes on from a clamped one.

        Where the model fits the data, those paths are already in equilibrium, so a few sweeps are
        enough, and the noise of the two phases partly cancels.
        """
        n_sweeps = self.sampler.n_sweeps or _SWEEPS_PER_STEP
        # The mean field of a complete clamp is close to exact.
        n_clamped = n_sweeps // 4 if problems.clamp.all() else n_sweeps
        n_measured = -(-n_sweeps // 4)

        def measure(chains: Chains, reads: Problems, total: Moments) -> None:
            _equilibrate(chains, n_clamped - n_measured)
            chains.measure(reads.weight, n_measured, total)
            chains.set_clamp(None)
            chains.settle(n_sweeps - n_measured)
            chains.measure(-reads.weight, n_measured, total)

        return self._total(ising, problems, measure)

    def sample(self, ising: IsingBatch, problems: Problems, n_samples: int) -> np.ndarray:
        n_sweeps = self._n_sweeps(ising)

        def draw(chains: Chains, reads: Problems, machines: slice) -> np.ndarray:
            _equilibrate(chains, n_sweeps)
            return chains.spins()

        counts = np.full(len(problems.machine), n_samples)
        spins = np.concatenate(list(self._run(ising, problems, counts, draw)))
        return spins.reshape(-1, n_samples, ising.n_qubits)

    def _n_sweeps(self, ising: IsingBatch) -> int:
        return self.sampler.n_sweeps or (4 * _SWEEPS_PER_STEP if self.training else 64)

    def _n_reads(self, weight: np.ndarray) -> np.ndarray:
        if self.sampler.n_reads is None and self.training:
            return np.maximum(1, (weight * (_CHAINS_PER_STEP / weight.sum()) + 0.01).astype(int))
        return np.full(len(weight), self.sampler.n_reads or _READS_ALONE)

    def _total(
        self,
        ising: IsingBatch,
        problems: Problems,
        measure: Callable[[Chains, Problems, Moments], None],
    ) -> Moments:
        def tally(chains: Any, reads: Problems, machines: slice) -> tuple[slice, Moments]:
            part = chains.ising.zero_moments()
            measure(chains, reads, part)
            return machines, part

        total = ising.zero_moments()
        for machines, part in self._run(ising, problems, self._n_reads(problems.weight), tally):
            total.z[machines] += part.z
            total.x[machines] += part.x
            total.zz[slice(None) if ising.shares_couplings else machines] += part.zz
        return total

    def _run(
        self, ising: IsingBatch, problems: Problems, counts: np.ndarray, work: Callable[..., Any]
    ) -> Iterator[Any]:
        """Apply `work` to `counts` chains per problem, in pieces that do not depend on n_jobs."""
        kind = self.sampler._chains(ising)
        size = max(_PIECE_CHAINS, _PIECE_BYTES // kind.bytes_per_chain(ising) // 16 * 16)
        ends = np.cumsum(counts)
        seeds = self.rng.integers(2**64, size=ends[-1], dtype=np.uint64)
        shares = problems._replace(weight=problems.weight / counts)

        def run_piece(start: int) -> Any:
            own_seeds = seeds[start : start + size]
            reads = shares.take(ends.searchsorted(start + np.arange(len(own_seeds)), "right"))
            first = reads.machine[0]
            machines = slice(first, reads.machine[-1] + 1)
            chains = kind(ising.take(machines), reads.machine - first, own_seeds)
            chains.set_clamp(reads.clamp)
            return work(chains, reads, machines)

        starts = range(0, len(seeds), size)
        return (self.pool.map if self.pool and len(starts) > 1 else map)(run_piece, starts)


def _equilibrate(chains: Chains, n_sweeps: int) -> None:
    """Raise the couplings over half of the sweeps, and rest for the others."""
    chains.restart()
    if n_sweeps > 1:
        chains.anneal(schedule(n_sweeps // 2))
    if n_sweeps > 0:
        chains.settle(n_sweeps - n_sweeps // 2)
