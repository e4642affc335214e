"""Probabilities, draws and conditional means of machines: by table if small, else by annealing.

The choice never depends on how many rows are asked about, so neither does any row's result.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from skhsn._numerics import noise
from skhsn._numerics.logs import log_mean_exp, log_sum_exp
from skhsn.ising import IsingBatch, mean_field, partition, tables
from skhsn.ising.estimates import Annealer, Runs, Steps, free_share
from skhsn.ising.mixture import Mixture
from skhsn.ising.pieces import ChainFactory
from skhsn.layers import state_table
from skhsn.layers.base import Accuracy, Distribution, SharedMachines, Statistic

TABLE_BUDGET = 2.0**26  # work allowed for exact tables: machines * states^2
_MACHINES_IF_NOT_SHARED = 2**14
_ALWAYS_TABULATED_QUBITS = 6

# Shared machines, at an effort of 1. More of each is less noise, for more time.
_PARTITION_SWEEPS = 2**17  # once, over all machines
_CHAINS = 32  # for each row that has free qubits
_SEPARATE_CHAINS = 16  # with fewer, a row's posterior leans towards the pilot's
_COMPLETE_CHAINS = (4, 48)  # the range for others, to meet:
_VARIANCE_PER_QUBIT = 2.5e-5  # of a score: 0.02 nats at 16 qubits
_BALL_CHAINS = 64  # under an ABC tolerance, which the pilot knows little of
_NARROW_QUBITS = 16  # rows with fewer known qubits repeat and share their noise, so they get more
_DRAWING_STEPS = (24, 128)  # the range of a draw's anneal; longer weighs wells better

# Training and validation, where values only weigh latent states or rank weights.
_TRAINING_EFFORT = 1 / 16
_TRAINING_CHAINS, _RANKING_CHAINS = 128, 384  # for log Z, over all machines
_TRAINING_SLICES = 8  # stand in for more, and for continuous time


class OwnMachines:
    """Machines that each serve one row, and so anneal their normalisers along with it."""

    def __init__(self, ising: IsingBatch, accuracy: Accuracy, typical: IsingBatch) -> None:
        self.ising, self.accuracy, self.typical = ising, accuracy, typical
        self.is_tabulated = is_tabulated(
            ising.n_qubits, ising.n_slices, _MACHINES_IF_NOT_SHARED, accuracy.effort
        )

    @cached_property
    def annealer(self) -> Annealer:
        # Typical machines stand for all, so that a row's steps do not depend on its batch.
        n_steps = partition.guess_steps(self.typical) * min(self.accuracy.effort, 1024) ** 0.5
        return Annealer(ChainFactory(self.ising), _steps(self.ising, n_steps))

    def log_prob(self, values: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        radius, count = int(self.accuracy.blur), self.accuracy.n_draws
        if self.is_tabulated:
            return state_table.log_prob(tables.log_tables(self.ising), values, radius)
        runs = Runs.of_pairs(values, seeds, count)
        if not self.accuracy.optimistic:
            return _log_means(self.annealer.log_prob(runs, radius), seeds.shape)
        free = Runs.of_pairs(0 * values[:1, :1], noise.salted(seeds[:, :1], 0), count)
        log_partition = _log_means(self.annealer.log_trace(free), (len(seeds), 1))
        return _log_means(self.annealer.log_trace(runs, radius), seeds.shape) - log_partition

    def sample(
        self, machine: np.ndarray, given: np.ndarray | None, seeds: np.ndarray
    ) -> np.ndarray:
        if self.is_tabulated:
            return state_table.sample(tables.log_tables(self.ising)[machine], given, seeds)
        return self.annealer.draw(_runs(self.ising, machine, given, seeds))

    def expectation(
        self, values: np.ndarray, seeds: np.ndarray, statistic: Statistic
    ) -> np.ndarray:
        if self.is_tabulated:
            return state_table.expectation(tables.log_tables(self.ising), values, statistic)
        runs = Runs.of_pairs(values, seeds, self.accuracy.n_draws)
        pair = np.arange(seeds.size).repeat(self.accuracy.n_draws)
        means = self.annealer.expectation(runs, pair, np.ones(len(pair)), statistic)
        return means.reshape(*seeds.shape, -1)


class SharedAnnealed(SharedMachines):
    """Shared machines that are too large for tables. Their log Z is annealed once, for all rows."""

    def __init__(
        self, layer: Distribution, theta: np.ndarray, accuracy: Accuracy, ising: IsingBatch
    ) -> None:
        super().__init__(layer, theta, accuracy)
        self.ising, self.factory = ising, ChainFactory(ising)
        self.effort = min(accuracy.effort, 1024)
        self.scale = self.effort * _repetition(ising.n_qubits)

    def log_prob(self, values: np.ndarray, seeds: np.ndarray, log_prior: np.ndarray) -> np.ndarray:
        mixture, logs = self._mixture, np.empty((len(values), len(self.theta)))
        log_prior, radius = np.broadcast_to(log_prior.T, logs.shape), int(self.accuracy.blur)
        for rows, count in self._groups(values):
            method = mixture.log_prob if values[rows].all() else mixture.log_marginal
            if self.accuracy.separate and self.ising.n_slices != 1:
                method, count = mixture.log_marginal, max(count, _SEPARATE_CHAINS)
            logs[rows] = method(values[rows], seeds[rows], log_prior[rows], count, radius)
        return logs.T

    def expectation(
        self, values: np.ndarray, seeds: np.ndarray, weight: np.ndarray, statistic: Statistic
    ) -> np.ndarray:
        means = statistic(values.astype(np.float64)).copy()
        for rows, count in self._groups(values):
            if not values[rows].all():
                part = values[rows], seeds[rows], weight.T[rows]
                means[rows] = self._mixture.expectation(self._drawer, *part, count, statistic)
        return means

    def sample(
        self, machine: np.ndarray, given: np.ndarray | None, seeds: np.ndarray
    ) -> np.ndarray:
        return self._drawer.draw(_runs(self.ising, machine, given, seeds))

    def floats_per_value(self) -> int:
        return len(self.theta) + int(_CHAINS * self.scale * self.layer.size)

    def _groups(self, values: np.ndarray) -> Iterator[tuple[np.ndarray, int]]:
        """The complete rows, and the others by their number of chains; each with that number."""
        n_known = np.count_nonzero(values, axis=1)
        counts = np.where(n_known < values.shape[1], self._n_partial(n_known), 0)
        for count in np.unique(counts).tolist():
            rows = np.flatnonzero(counts == count)
            # A row's many particles share its draws.
            yield rows, min(count or self._n_complete, self.accuracy.n_draws)

    def _n_partial(self, n_known: Any) -> Any:
        base = _BALL_CHAINS if self.accuracy.blur else _CHAINS
        return np.ceil(base * self.effort * _repetition(n_known)).astype(np.int64)

    @cached_property
    def _n_complete(self) -> int:
        """Few chains are enough where the transverse field is weak."""
        least, most = _COMPLETE_CHAINS
        if self.accuracy.blur:
            return int(self._n_partial(self.ising.n_qubits))
        if self.accuracy.ranking:
            return 1
        variance = 2 * least * np.nan_to_num(self._mixture.variance(2 * least))  # of one chain
        enough = variance / (_VARIANCE_PER_QUBIT * max(self.ising.n_qubits, _NARROW_QUBITS))
        return max(1, round(np.clip(enough, least, most) * self.scale))

    @cached_property
    def _annealer(self) -> Annealer:
        if self.accuracy.ranking:
            return _hasty_annealer(self.factory)
        return partition.calibrate(self.factory, max(1, self.effort))

    @cached_property
    def _mixture(self) -> Mixture:
        annealer, accuracy = self._annealer, self.accuracy
        if accuracy.ranking and len(self.theta) > 1:
            count = max(1, _RANKING_CHAINS // len(self.theta))
            log_z = partition.log_partition_midpoint(annealer, count, accuracy.seed)
        else:
            n_sweeps = _PARTITION_SWEEPS * self.scale
            log_z = partition.log_partition(annealer, n_sweeps, accuracy.seed, accuracy.optimistic)
        steps = annealer.steps
        if len(annealer.factory.moves.wells) < 2:  # a row's many chains can each be shorter
            steps = steps._replace(free=-(-steps.free // 2))
        return Mixture(Annealer(annealer.factory, steps, annealer.hot), log_z)

    @cached_property
    def _drawer(self) -> Annealer:
        """A draw has no weight to say that it missed a well, so it starts hot."""
        if self.accuracy.ranking:
            return self._annealer
        steps, (least, most) = self._annealer.steps, _DRAWING_STEPS
        n_steps = int(np.clip(steps.free, least, most * max(1, self.effort) ** 0.5))
        return Annealer(self._annealer.factory, Steps(n_steps, max(2, steps.clamped)), hot=True)


class TrainingMachines:
    """Cheap values that weigh latent states: mean-field traces over a hasty log Z."""

    def __init__(self, ising: IsingBatch, is_exact: bool) -> None:
        if not is_exact:
            ising = replace(
                ising, n_slices=min(ising.n_slices or _TRAINING_SLICES, _TRAINING_SLICES)
            )
        self.ising, self.table = ising, None
        effort = np.inf if is_exact else _TRAINING_EFFORT
        if is_tabulated(ising.n_qubits, ising.n_slices, ising.n_machines, effort):
            traces = tables.log_traces(ising)
            self.log_partition = log_sum_exp(traces, 1, keepdims=True)
            self.table = traces - self.log_partition
        else:
            count = max(1, _TRAINING_CHAINS // ising.n_machines)
            seed = int(noise.content_seeds(ising.b[:1], 0)[0])  # fresh, so that errors average out
            midpoint = partition.log_partition_midpoint(self.annealer, count, seed)
            self.log_partition = midpoint[:, None]

    @cached_property
    def annealer(self) -> Annealer:
        return _hasty_annealer(ChainFactory(self.ising))

    @cached_property
    def mixture(self) -> Mixture:
        return Mixture(self.annealer, self.log_partition[:, 0])

    def weigh(self, values: np.ndarray, seeds: np.ndarray, bound: bool) -> np.ndarray:
        """With `bound`, the Golden-Thompson bound of the Q-ELBO."""
        if bound:
            return self._pinned_traces(values, seeds) - self.log_partition
        if self.table is not None:
            return state_table.log_prob(self.table, values)
        free = free_share(values)
        if len(values) == 1:
            centres = self.mixture.centres if free.any() else self.ising.b
            traces = mean_field.log_traces(self.ising, centres, values[0])
        else:
            runs = Runs.of_pairs(values, seeds, 1)
            traces = self.annealer.log_mean_field_trace(runs).reshape(seeds.shape)
        if free.any():
            traces += free**2 * self.mixture.correlation[:, None]
        return traces - self.log_partition

    def _pinned_traces(self, values: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        runs = Runs.of_pairs(values, seeds, 1)
        pinned = pin_clamped(self.ising, runs.machine, runs.clamp)
        annealer = Annealer(ChainFactory(pinned), Steps(self.annealer.steps.free, 0))
        return annealer.log_trace(runs._replace(machine=np.arange(seeds.size))).reshape(seeds.shape)


def share(
    layer: Distribution, theta: np.ndarray, accuracy: Accuracy, ising: IsingBatch
) -> SharedMachines:
    if is_tabulated(ising.n_qubits, ising.n_slices, ising.n_machines, accuracy.effort):
        return state_table.SharedTable(layer, theta, accuracy, tables.log_tables(ising))
    return SharedAnnealed(layer, theta, accuracy, ising)


def is_tabulated(n_qubits: int, n_slices: int | None, n_machines: int, effort: float) -> bool:
    if n_qubits > (tables.MAX_CLASSICAL_QUBITS if n_slices == 1 else tables.MAX_EXACT_QUBITS):
        return False
    work = n_machines * 2**n_qubits * (16 if n_slices == 1 else 2**n_qubits)
    return bool(TABLE_BUDGET) and (
        n_qubits <= _ALWAYS_TABULATED_QUBITS or work <= TABLE_BUDGET * effort
    )


def floats_per_machine(n_qubits: int, n_slices: int | None) -> int:
    is_small = is_tabulated(n_qubits, n_slices, _MACHINES_IF_NOT_SHARED, 1)
    return n_qubits * (2**n_qubits if is_small else 1)


def pin_clamped(ising: IsingBatch, machine: np.ndarray, clamp: np.ndarray) -> IsingBatch:
    """A machine per clamp, with no transverse field on the clamped qubits."""
    pinned = ising.take(machine)
    n_slices = 1 if clamp.all() else ising.n_slices
    return replace(pinned, gamma=pinned.gamma * (clamp == 0), n_slices=n_slices)


def _repetition(n_known: Any) -> Any:
    return np.where(n_known > _NARROW_QUBITS / 2, np.where(n_known < _NARROW_QUBITS, 2, 1), 4)


def _steps(ising: IsingBatch, n_steps: float) -> Steps:
    """A complete clamp leaves little to anneal, and in a classical machine nothing."""
    return Steps(max(2, round(n_steps)), 0 if ising.n_slices == 1 else max(2, round(n_steps / 8)))


def _hasty_annealer(factory: ChainFactory) -> Annealer:
    ising = factory.ising
    n_steps = partition.guess_steps(ising) // 2
    return Annealer(factory, Steps(max(2, n_steps), partition.guess_clamped_steps(ising)))


def _runs(
    ising: IsingBatch, machine: np.ndarray, given: np.ndarray | None, seeds: np.ndarray
) -> Runs:
    return Runs.free(ising, machine, seeds) if given is None else Runs(machine, given, seeds)


def _log_means(logs: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Of exp(logs), over the adjacent entries that make up each cell of `shape`."""
    return log_mean_exp(logs.reshape(*shape, -1), -1)
