"""Moments, draws and traces of given machines, each from a population of annealed chains."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from joblib import effective_n_jobs

from skhsn.ising import IsingBatch, Moments, Problems
from skhsn.ising.chains import Chains, schedule
from skhsn.ising.moves import coupled_sets, find_wells
from skhsn.ising.pieces import ChainFactory
from skhsn.ising.pilot import traps_chains
from skhsn.ising.population import anneal_populations
from skhsn.samplers.base import Context

# Defaults, which trade time against an error of about 0.02.
_READS, _SWEEPS = 1000, 64
_READS_IF_TRAPPED = 4000  # a trapped chain's own sweeps do not average its noise out
_MILD_FIELD = 1.5
_SWEEPS_PER_DEPTH, _MAX_SWEEPS = 40, 512
_FEW_QUBITS = 50  # beyond, the sweeps also grow with the spread of the energy
# Resampling fewer chains, or after fewer steps, adds more noise than it removes bias.
_MIN_POPULATION, _MIN_POPULATION_STEPS = 16, 8
_WELL_POPULATION = 1000  # a smaller one misjudges the weights of wells
_MAX_PIECE_BYTES = 1 << 26


class Workload(NamedTuple):
    """The work to spend on some of the problems."""

    problem: np.ndarray  # their indices, in order
    n_reads: np.ndarray  # for each of them
    n_sweeps: int
    is_trapped: bool = False  # then populations are tempered, and get moves of their own


class _Piece(NamedTuple):
    """Chains that are run together. Those of one problem form a population."""

    chains: Chains
    machines: np.ndarray  # those of the batch that the chains run
    problem: np.ndarray  # per chain, in order
    share: np.ndarray  # 1 over the number of chains that its problem has
    workload: Workload
    seed: int

    def anneal(self, n_steps: int) -> np.ndarray:
        """Restart and anneal the populations, and return the log trace of each chain's."""
        sizes = np.unique(self.problem, return_counts=True)[1]
        rng, tempered = np.random.default_rng(self.seed), self.workload.is_trapped
        return anneal_populations(self.chains, sizes, n_steps, rng, tempered).repeat(sizes)

    def equilibrate(self, n_sweeps: int) -> None:
        """Raise the couplings over half of the sweeps, and rest for the others."""
        n_steps = n_sweeps // 2
        has_populations = self.workload.n_reads.mean() >= _MIN_POPULATION
        if has_populations and self.workload.is_trapped:
            n_steps = n_sweeps * 7 // 8  # resting does not move chains between wells
        if has_populations and n_steps >= _MIN_POPULATION_STEPS:
            self.anneal(n_steps)
        else:
            self.chains.restart()
            if n_steps > 0:
                self.chains.anneal(schedule(n_steps))
        if n_sweeps > 0:
            self.chains.settle(n_sweeps - n_steps)


class PopulationContext(Context):
    is_local = True

    def __init__(
        self,
        n_reads: int | None,
        n_sweeps: int | None,
        n_jobs: int | None,
        rng: np.random.Generator,
    ) -> None:
        self.n_reads, self.n_sweeps, self.rng = n_reads, n_sweeps, rng
        n_threads = effective_n_jobs(n_jobs)
        # joblib polls for results, which would add 10 ms to every training step.
        self.pool = ThreadPoolExecutor(n_threads) if n_threads > 1 else None

    def close(self) -> None:
        if self.pool:
            self.pool.shutdown(cancel_futures=True)

    def moments(self, ising: IsingBatch, problems: Problems) -> Moments:
        def measure(piece: _Piece) -> tuple[np.ndarray, Moments]:
            n_sweeps, part = piece.workload.n_sweeps, piece.chains.ising.zero_moments()
            n_measured = -(-n_sweeps // (4 if piece.workload.is_trapped else 2))
            piece.equilibrate(n_sweeps - n_measured)
            piece.chains.measure(problems.weight[piece.problem] * piece.share, n_measured, part)
            return piece.machines, part

        factory = ChainFactory(ising)
        return sum_pieces(
            ising, self._run(factory, problems, self.plan(factory, problems), measure)
        )

    def sample(self, ising: IsingBatch, problems: Problems, n_samples: int) -> np.ndarray:
        def draw(piece: _Piece) -> np.ndarray:
            piece.equilibrate(piece.workload.n_sweeps)
            return piece.chains.spins()

        factory = ChainFactory(ising)
        spins = np.empty((len(problems.machine), n_samples, ising.n_qubits), np.int8)
        for workload in self.plan(factory, problems):
            n_chains, kept = n_samples, np.arange(n_samples)
            if workload.is_trapped:  # only a population weighs wells, however few draws are wanted
                n_chains = max(n_samples, self.n_reads or _WELL_POPULATION)
                kept = self.rng.choice(n_chains, n_samples, replace=False)
            workload = workload._replace(n_reads=np.full(len(workload.problem), n_chains))
            drawn = np.concatenate(list(self._run(factory, problems, [workload], draw)))
            spins[workload.problem] = drawn.reshape(-1, n_chains, ising.n_qubits)[:, kept]
        return spins

    def log_traces(self, ising: IsingBatch, problems: Problems) -> np.ndarray:
        """The log of an unbiased estimate of each problem's clamped trace."""

        def estimate(piece: _Piece) -> tuple[np.ndarray, np.ndarray]:
            n_steps = piece.workload.n_sweeps
            if not (self.n_sweeps or piece.workload.is_trapped):  # log Z sums every qubit's noise
                n_steps *= max(1, round(ising.n_qubits**0.5 / 4))
            return piece.problem, piece.anneal(n_steps) + np.log(piece.share)

        factory, total = ChainFactory(ising), np.full(len(problems.machine), -np.inf)
        for problem, logs in self._run(factory, problems, self.plan(factory, problems), estimate):
            np.logaddexp.at(total, problem, logs)
        return total

    def plan(self, factory: ChainFactory, problems: Problems) -> list[Workload]:
        """Work harder where a pilot run finds chains trapped, unless there is no time for one."""
        ising, every = factory.ising, np.arange(len(problems.machine))
        is_trapped = np.zeros(len(every), bool)
        if (self.n_sweeps or _SWEEPS) >= _SWEEPS:
            is_trapped = traps_chains(factory, problems, self.rng)
        free, trapped, plan = every[~is_trapped], every[is_trapped], []
        if len(free):
            n_reads = np.full(len(free), self.n_reads or _reads(ising))
            plan.append(Workload(free, n_reads, self.n_sweeps or _SWEEPS))
        if len(trapped):
            n_reads = np.full(len(trapped), self.n_reads or _READS_IF_TRAPPED)
            n_sweeps = self.n_sweeps or _tempering_sweeps(ising.take(problems.machine[trapped]))
            plan.append(Workload(trapped, n_reads, n_sweeps, is_trapped=True))
        return plan

    def in_threads(self, work: Callable[[slice], Any], n_chains: int, size: int) -> Iterator[Any]:
        """Apply `work` to runs of `size` chains, which do not depend on the number of threads."""
        pieces = [slice(start, start + size) for start in range(0, n_chains, size)]
        return (self.pool.map if self.pool and len(pieces) > 1 else map)(work, pieces)

    def _run(
        self,
        factory: ChainFactory,
        problems: Problems,
        plan: list[Workload],
        work: Callable[[_Piece], Any],
    ) -> Iterator[Any]:
        for workload in plan:
            ends = np.cumsum(workload.n_reads)
            seeds = self.rng.integers(2**64, size=ends[-1], dtype=np.uint64)

            def run_piece(
                rows: slice, workload: Workload = workload, ends: Any = ends, seeds: Any = seeds
            ) -> Any:
                own = ends.searchsorted(rows.start + np.arange(len(seeds[rows])), "right")
                problem, share = workload.problem[own], 1 / workload.n_reads[own]
                machine, clamp, _ = problems.take(problem)
                chains, machines = factory.chains(machine, clamp, seeds[rows])
                if workload.is_trapped and problem[0] == problem[-1]:
                    _add_own_moves(chains, clamp[0])
                return work(_Piece(chains, machines, problem, share, workload, int(seeds[rows][0])))

            yield from self.in_threads(run_piece, len(seeds), _piece_size(factory, workload))


def sum_pieces(ising: IsingBatch, pieces: Iterable[tuple[np.ndarray, Moments]]) -> Moments:
    """The total of moments that each cover some of the machines."""
    total = ising.zero_moments()
    for machines, part in pieces:
        is_range = machines[-1] - machines[0] < len(machines)
        rows = slice(machines[0], machines[-1] + 1) if is_range else machines  # slices copy less
        total.z[rows] += part.z
        total.x[rows] += part.x
        total.zz[slice(None) if ising.shares_couplings else rows] += part.zz
    return total


def _add_own_moves(chains: Chains, clamp: np.ndarray) -> None:
    ising = chains.ising
    wells = find_wells(ising.b[0], chains.links, ising.centre, clamp)
    chains.set_moves(coupled_sets(ising.graph, chains.links)._replace(wells=wells))


def _reads(ising: IsingBatch) -> int:
    """More where random neighbours exert stronger fields, as a chain's sweeps then average less."""
    field = np.sqrt(2 * np.square(ising.couplings).sum(axis=1).max() / ising.n_qubits)
    return int(np.clip(_READS * field / _MILD_FIELD, _READS, _READS_IF_TRAPPED))


def _tempering_sweeps(ising: IsingBatch) -> int:
    """More for a larger top eigenvalue of W. A ferromagnet orders at 1, and a spin glass at 2."""
    depth = np.linalg.eigvalsh(ising.graph.to_dense(ising.couplings)).max()
    depth *= max(1, ising.n_qubits / _FEW_QUBITS) ** 0.5
    return int(np.clip(_SWEEPS_PER_DEPTH * depth, 2 * _SWEEPS, _MAX_SWEEPS))


def _piece_size(factory: ChainFactory, workload: Workload) -> int:
    """A trapped problem's chains stay together, in as few populations as memory allows."""
    size, n_reads = factory.piece_size(), int(workload.n_reads[0])
    if not workload.is_trapped:
        return size
    size = max(size, min(_WELL_POPULATION, _MAX_PIECE_BYTES // factory.bytes_per_chain))
    if size >= n_reads:
        return size - size % n_reads
    return -(-n_reads // -(-n_reads // size))
