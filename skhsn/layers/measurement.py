"""Probabilities, draws and conditional means of machines: by table if small, else by annealing.

The choice never depends on how many rows are asked about, so neither does any row's result.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from skhsn._numerics import noise
from skhsn._numerics.logs import log_sum_exp, normalise
from skhsn._numerics.resampling import systematic
from skhsn.ising import IsingBatch, estimates, tables
from skhsn.layers import state_table
from skhsn.layers.base import Accuracy, Distribution, SharedMachines, Statistic

TABLE_BUDGET = 2.0**26  # work allowed for exact tables: machines * states^2
_TRAINING_EFFORT = 1 / 16
_MACHINES_IF_NOT_SHARED = 2**14
_ALWAYS_TABULATED_QUBITS = 6
_MEAN_FIELD_STEPS = 4
_PARTITION_CHAINS = 256
_PILOT_TRUST = 0.5  # tempers a mean-field estimate
_TRAINING_SLICES = 8  # stand in for continuous time where values only weigh latent states


class Measurement:
    """Measures a batch of machines. `shared` says that they are the same for every row."""

    def __init__(self, ising: IsingBatch, accuracy: Accuracy, n_steps: int, shared: bool) -> None:
        self.ising, self.accuracy, self.shared = ising, accuracy, shared
        self.n_steps = max(2, round(n_steps * min(accuracy.effort, 1024) ** 0.5))
        count = ising.n_machines if shared else _MACHINES_IF_NOT_SHARED
        self.is_tabulated = is_tabulated(ising.n_qubits, ising.n_slices, count, accuracy.effort)

    @cached_property
    def table(self) -> np.ndarray:
        return tables.log_tables(self.ising)

    def log_prob(
        self, values: np.ndarray, seeds: np.ndarray, counts: np.ndarray | None = None
    ) -> np.ndarray:
        radius = int(self.accuracy.blur)
        if self.is_tabulated:
            return state_table.log_prob(self.table, values, radius)
        counts = np.full(seeds.shape, self.accuracy.n_draws) if counts is None else counts
        chains = _spread(values, seeds, counts)
        if self.accuracy.optimistic:
            traces = estimates.log_trace(self.ising, *chains, self.n_steps)
            return _log_means(traces, counts) - self._log_partition(seeds)
        return _log_means(estimates.log_prob(self.ising, *chains, self.n_steps, radius), counts)

    def weigh(self, values: np.ndarray, seeds: np.ndarray, bound: bool = False) -> np.ndarray:
        """A cheap estimate, or with `bound` the Golden-Thompson bound of the Q-ELBO."""
        if self.is_tabulated and not bound:
            return state_table.log_prob(self.table, values)
        machine, clamp, chain_seeds = _spread(values, seeds, np.ones(seeds.shape, np.int64))
        clamped = self.ising
        if bound:
            clamped, machine = pin_clamped(clamped, machine, clamp), np.arange(len(machine))
        traces = estimates.log_trace(clamped, machine, clamp, chain_seeds, _MEAN_FIELD_STEPS, True)
        return traces.reshape(seeds.shape) - self._log_partition(seeds)

    def sample(
        self, machine: np.ndarray, given: np.ndarray | None, seeds: np.ndarray
    ) -> np.ndarray:
        if self.is_tabulated:
            return state_table.sample(self.table[machine], given, seeds)
        clamp = np.zeros((len(seeds), self.ising.n_qubits), np.int8) if given is None else given
        return estimates.draw(self.ising, machine, clamp, seeds, self.n_steps)

    def expectation(
        self, values: np.ndarray, seeds: np.ndarray, statistic: Statistic
    ) -> np.ndarray:
        if self.is_tabulated:
            return state_table.expectation(self.table, values, statistic)
        counts = np.full(seeds.shape, self.accuracy.n_draws)
        machine, clamp, chain_seeds = _spread(values, seeds, counts)
        each = statistic(self.sample(machine, clamp, chain_seeds))
        return each.reshape(*seeds.shape, self.accuracy.n_draws, -1).mean(axis=2)

    def _log_partition(self, seeds: np.ndarray) -> np.ndarray:
        """log Z of shape (M, 1); when annealed, its exponential is unbiased."""
        if self.shared:
            return self._shared_log_partition
        return self._anneal_partition(noise.salted(seeds[:, :1], 0), self.accuracy.n_draws)

    @cached_property
    def _shared_log_partition(self) -> np.ndarray:
        if self.is_tabulated:
            return log_sum_exp(tables.log_traces(self.ising), 1, keepdims=True)
        seeds = noise.content_seeds(self.ising.b, 0)[:, None]
        least = max(1, self.accuracy.n_draws // 16)
        return self._anneal_partition(seeds, max(least, _PARTITION_CHAINS // len(seeds)))

    def _anneal_partition(self, seeds: np.ndarray, n_chains: int) -> np.ndarray:
        counts = np.full(seeds.shape, n_chains)
        chains = _spread(np.zeros((1, 1, self.ising.n_qubits), np.int8), seeds, counts)
        return _log_means(estimates.log_trace(self.ising, *chains, self.n_steps), counts)


class SharedMeasurement(SharedMachines):
    """Shared machines that are too large for tables."""

    def __init__(self, layer: Distribution, theta: np.ndarray, measurement: Measurement) -> None:
        super().__init__(layer, theta, measurement.accuracy)
        self.measurement = measurement

    def log_prob(self, values: np.ndarray, seeds: np.ndarray, log_prior: np.ndarray) -> np.ndarray:
        own, n_draws = self.measurement, self.accuracy.n_draws
        each = noise.spawn(seeds, len(self.theta)).T
        if len(self.theta) == 1:
            return own.log_prob(values[None], each)
        # Chains go to the machines that suit the value, and the others count as zero.
        pilot = _PILOT_TRUST * own.weigh(values[None], noise.salted(each, 1)) + log_prior
        expected = n_draws * (0.9 * normalise(pilot, 0)[1] + 0.1 / len(pilot))
        marks = (expected.cumsum(axis=0) + noise.uniforms(seeds, 1).T).astype(np.int64)
        counts = np.diff(marks, axis=0, prepend=0)
        machine, value = np.nonzero(counts)
        pair = np.arange(len(machine)).repeat(counts[machine, value])
        chains = _spread(values[None], each, counts)
        if self.accuracy.optimistic:
            logs = estimates.log_trace(own.ising, *chains, own.n_steps)
            logs -= own._shared_log_partition[chains[0], 0]
        else:
            logs = estimates.log_prob(own.ising, *chains, own.n_steps, int(self.accuracy.blur))
        total = np.full(counts.shape, -1e30)
        np.logaddexp.at(total, (machine[pair], value[pair]), logs)
        return total - np.log(expected)

    def expectation(
        self, values: np.ndarray, seeds: np.ndarray, weight: np.ndarray, statistic: Statistic
    ) -> np.ndarray:
        own, count = self.measurement, self.accuracy.n_draws
        machine = systematic(weight.T, count, noise.uniforms(seeds, 1)[:, 0]).ravel()
        draws = own.sample(machine, values.repeat(count, axis=0), noise.spawn(seeds, count).ravel())
        return statistic(draws).reshape(len(values), count, -1).mean(axis=1)

    def sample(
        self, machine: np.ndarray, given: np.ndarray | None, seeds: np.ndarray
    ) -> np.ndarray:
        return self.measurement.sample(machine, given, seeds)

    def floats_per_value(self) -> int:
        return len(self.theta) * self.layer.size // 4


def for_training(ising: IsingBatch, is_exact: bool) -> Measurement:
    if not is_exact and ising.n_slices is None:
        ising = replace(ising, n_slices=_TRAINING_SLICES)
    accuracy = Accuracy(np.inf if is_exact else _TRAINING_EFFORT)
    return Measurement(ising, accuracy, 2 * annealing_steps(ising), shared=True)


def is_tabulated(n_qubits: int, n_slices: int | None, n_machines: int, effort: float) -> bool:
    if n_qubits > (tables.MAX_CLASSICAL_QUBITS if n_slices == 1 else tables.MAX_EXACT_QUBITS):
        return False
    work = n_machines * 2**n_qubits * (16 if n_slices == 1 else 2**n_qubits)
    return bool(TABLE_BUDGET) and (
        n_qubits <= _ALWAYS_TABULATED_QUBITS or work <= TABLE_BUDGET * effort
    )


def floats_per_machine(n_qubits: int, n_slices: int | None) -> int:
    return n_qubits * (2**n_qubits if is_tabulated(n_qubits, n_slices, 2**14, 1) else 1)


def annealing_steps(ising: IsingBatch) -> int:
    """More where the couplings' energy varies more."""
    graph, variance = ising.graph, 1 - ising.centre**2
    squares = (ising.couplings**2).mean(axis=0)
    spread = np.sqrt(squares @ (variance[graph.first] * variance[graph.second]))
    return int(min(12 + 8 * np.nan_to_num(spread), 256))


def pin_clamped(ising: IsingBatch, machine: np.ndarray, clamp: np.ndarray) -> IsingBatch:
    """A machine per clamp, with no transverse field on the clamped qubits."""
    pinned = ising.take(machine)
    n_slices = 1 if clamp.all() else ising.n_slices
    return replace(pinned, gamma=pinned.gamma * (clamp == 0), n_slices=n_slices)


def _spread(
    values: np.ndarray, seeds: np.ndarray, counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The machine, clamp and seed of every chain."""
    pair = np.arange(counts.size).repeat(counts.ravel())
    rank = np.arange(len(pair)) - (counts.cumsum() - counts.ravel())[pair]
    machine, value = np.divmod(pair, counts.shape[1])
    clamp = values[machine if len(values) > 1 else 0, value]
    return machine, clamp, noise.nth(seeds.ravel()[pair], rank)


def _log_means(logs: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The log of the mean of exp(logs) over consecutive runs of `counts` entries."""
    if len(logs) > counts.size:
        starts = counts.cumsum() - counts.ravel()
        peak = np.maximum.reduceat(logs, starts)
        total = np.add.reduceat(np.exp(logs - peak.repeat(counts.ravel())), starts)
        logs = peak + np.log(total / counts.ravel())
    return logs.reshape(counts.shape)
