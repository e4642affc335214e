"""Traces, probabilities, draws and means of machines too large to enumerate, by annealing.

Every method runs one chain per entry of `machine`, from that entry's own seed, so that no result
depends on what else is asked.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from skhsn._numerics import noise
from skhsn._numerics.lanes import from_lanes
from skhsn.ising import mean_field
from skhsn.ising.ball import log_ball_ratio
from skhsn.ising.batch import IsingBatch
from skhsn.ising.chains import Chains, schedule
from skhsn.ising.pieces import ChainFactory

Statistic = Callable[[np.ndarray], np.ndarray]
_SWEEPS_PER_MEAN = 2  # more average a chain's own noise, but not that of its machine
_SWEEPS_PER_JOINT_MEAN = 6
_PIECES_AT_ONCE = 4  # these anneals are short, so set-up counts for more than the cache


def free_share(clamp: np.ndarray) -> np.ndarray:
    return 1 - np.count_nonzero(clamp, axis=-1) / clamp.shape[-1]


class Steps(NamedTuple):
    """The length of an anneal with every qubit free, and with every qubit clamped."""

    free: int
    clamped: int

    def under(self, clamp: np.ndarray) -> np.ndarray:
        """The steps for each clamp. They follow the number of free pairs, in a few grades."""
        share = free_share(clamp)
        grade = 2 ** np.ceil(np.log2(np.maximum(share**2, 1 / 256)))
        graded = np.maximum(np.ceil(self.free * grade).astype(np.int64), max(2, self.clamped))
        return np.where(share > 0, graded, self.clamped)


class Runs(NamedTuple):
    """The machine, clamp and seed of each of some chains."""

    machine: np.ndarray
    clamp: np.ndarray
    seeds: np.ndarray

    @classmethod
    def free(cls, ising: IsingBatch, machine: np.ndarray, seeds: np.ndarray) -> "Runs":
        return cls(machine, np.zeros((len(machine), ising.n_qubits), np.int8), seeds)

    @classmethod
    def of_pairs(cls, values: np.ndarray, seeds: np.ndarray, count: int) -> "Runs":
        """`count` adjacent chains for each of the (M, V) seeds. `values` is (M or 1, V, n)."""
        machine, value = np.divmod(np.arange(seeds.size).repeat(count), seeds.shape[1])
        clamp = values[machine if len(values) > 1 else 0, value]
        return cls(machine, clamp, noise.spawn(seeds, count).ravel())

    def take(self, index: np.ndarray) -> "Runs":
        return Runs(self.machine[index], self.clamp[index], self.seeds[index])


class Annealer:
    """Anneals the machines of a batch, each from its mean field under the chain's clamp.

    That start is near, but may lie in the wrong well. With `hot`, chains whose qubits are mostly
    free start from no field instead, which finds every well and takes longer.
    """

    def __init__(self, factory: ChainFactory, steps: Steps, hot: bool = False) -> None:
        self.factory, self.steps, self.hot = factory, steps, hot

    def centres(self, runs: Runs) -> np.ndarray:
        """The mean-field spins."""
        return self._each(runs, lambda chains, part, _: from_lanes(chains.means[0], len(part[0])))

    def log_mean_field_trace(self, runs: Runs) -> np.ndarray:
        cold = Annealer(self.factory, self.steps)
        return cold._each(runs, lambda chains, *_: chains.log_base_trace())

    def log_trace(self, runs: Runs, radius: int = 0) -> np.ndarray:
        """The log of an unbiased estimate of each clamped trace.

        With a `radius`, that many of the clamped qubits may disagree.
        """
        return self._each(runs, partial(_log_trace, radius=radius), radius)

    def log_prob(self, runs: Runs, radius: int = 0) -> np.ndarray:
        """The log of an unbiased estimate of the chance that `draw` agrees with each clamp.

        The couplings are annealed forward under the clamp, then in reverse without it (Burda,
        Grosse and Salakhutdinov, 2015). Dividing by a forward estimate of Z would flatter.
        """

        def work(chains: Chains, part: Runs, n_steps: int) -> np.ndarray:
            total = _log_trace(chains, part, n_steps, radius)
            chains.set_clamp(None)
            self._start(chains, 0 * part.clamp)
            return total - _log_reverse_trace(chains, self.steps.free)

        return self._each(runs, work, radius)

    def round_trips(self, runs: Runs, hot_outward: bool = False) -> np.ndarray:
        """Two estimates of each log-trace, (n_chains, 2): forward, and back from where that ends.

        The first is unbiased for the trace, so its log errs low. The second, from equilibrium, is
        unbiased for 1 over the trace, so its log errs high (Grosse, Ghahramani and Adams, 2015).
        It counts only the wells that the way out found, hence `hot_outward`.
        """

        def work(chains: Chains, part: Runs, n_steps: int) -> np.ndarray:
            forward = chains.log_trace(n_steps)
            self._start(chains, part.clamp)
            return np.column_stack([forward, _log_reverse_trace(chains, n_steps)])

        return Annealer(self.factory, self.steps, self.hot or hot_outward)._each(runs, work)

    def draw(self, runs: Runs) -> np.ndarray:
        """Slice 0 at the end of a forward anneal: int8 spins."""
        return self._each(runs, lambda chains, _, n_steps: _annealed(chains, n_steps).spins())

    def expectation(
        self, runs: Runs, group: np.ndarray, weight: np.ndarray, statistic: Statistic
    ) -> np.ndarray:
        """The weighted mean of a statistic of slice 0 over each `group` of adjacent chains.

        The statistic must be linear in each spin, and take the means of independent ones.
        """
        n, is_linear = runs.clamp.shape[1], _is_linear(statistic, runs.clamp.shape[1])

        def work(chains: Chains, part: Runs, n_steps: int) -> np.ndarray:
            _annealed(chains, n_steps)
            sweeps = range(_SWEEPS_PER_MEAN if is_linear else _SWEEPS_PER_JOINT_MEAN)
            return np.mean([observe(chains) for _ in sweeps], axis=0)

        def observe(chains: Chains) -> np.ndarray:
            chains.settle(1)
            means = mean_field.expected_spins(chains)
            if is_linear:
                return means
            return np.hstack([means, spins := chains.spins(), statistic(spins)])

        each = self._each(runs, work)
        weight = weight / np.bincount(group, weight)[group]
        mean = sparse.csr_array((weight, (group, np.arange(len(group))))) @ each
        smooth = statistic(mean[:, :n])
        if is_linear:
            return smooth
        # Only the dependence between spins comes from the draws, and their means from the fields.
        drawn, starts = each[:, 2 * n :], np.flatnonzero(np.diff(group, prepend=-1))
        low, high = (end(end.reduceat(drawn, starts), smooth) for end in (np.minimum, np.maximum))
        return np.clip(smooth + mean[:, 2 * n :] - statistic(mean[:, n : 2 * n]), low, high)

    def _start(self, chains: Chains, clamp: np.ndarray) -> None:
        mean_field.relax(chains)
        if self.hot:
            mean_field.heat(chains, free_share(clamp) > 0.5)

    def _each(
        self, runs: Runs, work: Callable[[Chains, Runs, int], np.ndarray], radius: int = 0
    ) -> np.ndarray:
        """Run `work` on pieces of chains that take the same number of steps."""
        factory, steps = self.factory, self.steps.under(runs.clamp)
        size = _PIECES_AT_ONCE * factory.piece_size(4 * factory.ising.graph.n_edges * (radius > 0))
        order, results = np.argsort(steps, kind="stable"), []
        for group in np.split(order, np.flatnonzero(np.diff(steps[order])) + 1):
            for start in range(0, len(group), size):
                part = runs.take(group[start : start + size])
                chains = factory.chains(*part)[0]
                self._start(chains, part.clamp)
                results.append(work(chains, part, int(steps[group[0]])))
        return np.concatenate(results)[order.argsort(kind="stable")]


def _is_linear(statistic: Statistic, n_qubits: int) -> bool:
    """Any product of spins would bend it between two points in general position."""
    ends = 2 * noise.uniforms(np.arange(2, dtype=np.uint64), n_qubits) - 1
    first, second, middle = statistic(np.vstack([ends, ends.mean(axis=0)]))
    return bool((np.abs(first + second - 2 * middle) <= 1e-12 * (abs(first) + abs(second))).all())


def _annealed(chains: Chains, n_steps: int) -> Chains:
    chains.restart()
    if n_steps:
        chains.anneal(schedule(n_steps))
    return chains


def _log_trace(chains: Chains, runs: Runs, n_steps: int, radius: int) -> np.ndarray:
    total = chains.log_trace(n_steps)
    if radius:
        total += log_ball_ratio(
            chains.ising, chains.machine, runs.clamp, chains.overlaps(), runs.seeds, radius
        )
    return total


def _log_reverse_trace(chains: Chains, n_steps: int) -> np.ndarray:
    return chains.log_base_trace() - chains.anneal(schedule(n_steps), reverse=True)
