"""Random machines of a layer's shape, on which an annealer's moments meet local ones."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from skhsn.ising import Graph, IsingBatch, Moments, Problems
from skhsn.samplers.annealer.paths import measure
from skhsn.samplers.trotter import TrotterSampler

# Terms as large as a trained layer's, and small enough for local chains to mix.
_FIELD = 0.5
_COUPLED_FIELD = 1.1  # that random neighbours exert on a qubit
_GAMMA_RANGE = (0.4, 2.0)
_LOCAL_READS = 256


class Error(NamedTuple):
    """By what share an annealer's moments exceed the local ones, and the standard error of that."""

    value: float
    noise: float


class Probes(NamedTuple):
    """A problem per machine. Every other one is clamped, unless that leaves nothing to read."""

    ising: IsingBatch
    problems: Problems
    local: Moments

    @staticmethod
    def draw(graph: Graph, n_slices: int, count: int, rng: np.random.Generator) -> "Probes":
        n = graph.n_qubits

        def signs(size: int) -> np.ndarray:
            return rng.choice(np.array([-1, 1], np.int8), (count, size))

        couplings = signs(graph.n_edges) * _COUPLED_FIELD / np.sqrt(max(2, 2 * graph.n_edges / n))
        low, high = np.log(_GAMMA_RANGE)
        gamma = np.exp(rng.uniform(low, high, (count, n))) * (n_slices > 1)
        ising = IsingBatch(graph, _FIELD * signs(n), couplings, gamma, n_slices, np.zeros(n))
        clamp = signs(n) * (n_slices > 1)
        clamp[::2] = 0
        problems = Problems(np.arange(count), clamp, np.ones(count))
        with TrotterSampler(_LOCAL_READS).open(rng, training=False) as context:
            return Probes(ising, problems, context.moments(ising, problems))

    def compare(self, probe: np.ndarray, spins: np.ndarray) -> np.ndarray:
        """Sums over reads of found * local and of local * local moments, for `errors`.

        `probe` has an entry per row of `spins`. The axes of the result are the probe, whether it
        is clamped, the moment (z, zz, x), and which of the two sums it is.
        """
        problems = self.problems.take(probe)
        each = measure(spins[:, None], np.ones(len(probe), int), self.ising, problems)
        count = len(self.problems.machine)
        n_reads, clamped = np.bincount(probe, minlength=count), self.problems.clamp.any(axis=1)
        sums = np.zeros((count, 2, 3, 2))
        for moment, (found, local) in enumerate(zip(each, self.local, strict=True)):
            products = np.bincount(probe, (found * local[probe]).sum(axis=1), count)
            squares = n_reads * np.square(local).sum(axis=1)
            sums[np.arange(count), clamped.astype(int), moment] = np.c_[products, squares]
        return sums


def errors(comparisons: Sequence[np.ndarray]) -> dict[tuple[str, str], Error]:
    """The slope of found on local moments, less 1, by phase and moment, where there are reads.

    The noise is the spread between probes, so it includes the errors of programming them.
    """
    sums, result = np.concatenate(comparisons), {}
    for phase, moment in np.ndindex(sums.shape[1:3]):
        products, squares = sums[:, phase, moment].T
        if (count := np.count_nonzero(squares)) > 1:
            slope = products.sum() / squares.sum()
            spread = np.linalg.norm(products - slope * squares) * np.sqrt(count / (count - 1))
            key = ("free", "clamped")[phase], Moments._fields[moment]
            result[key] = Error(float(slope - 1), float(spread / squares.sum()))
    return result
