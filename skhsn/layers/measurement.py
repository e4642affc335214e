"""Probabilities, draws and conditional means of machines: by table if small, else by annealing.

The choice never depends on how many rows are asked about, so neither does any row's result.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from skhsn._numerics import noise
from skhsn._numerics.logs import log_sum_exp
from skhsn.ising import IsingBatch, estimates, tables
from skhsn.layers.base import Accuracy
from skhsn.samplers.exact import conditionals

_MACHINES_IF_NOT_SHARED = 2**14
_ALWAYS_TABULATED_QUBITS = 6
_ROUGH_CLAMPED_STEPS = 4
_ROUGH_PARTITION_CHAINS = 16
_PILOT_TRUST = 0.5  # tempers a rough estimate that knows nothing of the machines' priors
_ROUGH_SLICES = 8  # stand in for continuous time where values only weigh latent states


def is_tabulated(n_qubits: int, n_slices: int | None, n_machines: int, accuracy: Accuracy) -> bool:
    if n_qubits > (tables.MAX_CLASSICAL_QUBITS if n_slices == 1 else tables.MAX_EXACT_QUBITS):
        return False
    if n_qubits <= _ALWAYS_TABULATED_QUBITS and accuracy.table_budget:
        return True
    work = 2**n_qubits * (16 if n_slices == 1 else 2**n_qubits)
    count = n_machines if accuracy.shared else _MACHINES_IF_NOT_SHARED
    return count * work <= accuracy.table_budget


def pin_clamped(ising: IsingBatch, machine: np.ndarray, clamp: np.ndarray) -> IsingBatch:
    """A machine per clamp, with no transverse field on the clamped qubits."""
    pinned = ising.take(machine)
    n_slices = 1 if clamp.all() else ising.n_slices
    return replace(pinned, gamma=pinned.gamma * (clamp == 0), n_slices=n_slices)


def log_prob(
    ising: IsingBatch, values: np.ndarray, seeds: np.ndarray, accuracy: Accuracy
) -> np.ndarray:
    if accuracy.rough and ising.n_slices is None:
        ising = replace(ising, n_slices=_ROUGH_SLICES)
    if _uses_tables(ising, accuracy) and not accuracy.bound:
        return _look_up(_tables(ising, accuracy), values, int(accuracy.blur))
    counts = _chain_counts(ising, values, seeds, accuracy)
    if accuracy.conservative and not accuracy.bound:
        chains = _spread(values, seeds, counts)
        each = estimates.log_prob(ising, *chains, accuracy.n_steps, int(accuracy.blur))
        return _log_means(each, counts)
    return _forward_estimate(ising, values, seeds, counts, accuracy)


def sample(
    ising: IsingBatch, machine: np.ndarray, clamp: np.ndarray, seeds: np.ndarray, accuracy: Accuracy
) -> np.ndarray:
    """A draw per seed, all under one clamp."""
    if not _uses_tables(ising, accuracy):
        clamps = np.tile(clamp, (len(machine), 1))
        return estimates.draw(ising, machine, clamps, seeds, accuracy.n_steps)
    # With machine m's cumulative probabilities running from m to m + 1, one search serves all.
    used, row = np.unique(machine, return_inverse=True)
    chances = conditionals(_tables(ising, accuracy)[used], clamp)
    cumulative = chances.cumsum(axis=1)
    ladder = (cumulative / cumulative[:, -1:] + np.arange(len(used))[:, None]).ravel()
    height = row + noise.uniforms(seeds, 1)[:, 0].clip(1e-10, 1 - 1e-10)
    return tables.all_states(ising.n_qubits)[ladder.searchsorted(height) % chances.shape[1]]


def mean(
    ising: IsingBatch, values: np.ndarray, seeds: np.ndarray, accuracy: Accuracy
) -> np.ndarray:
    if _uses_tables(ising, accuracy):
        chances, inside = np.maximum(np.exp(_tables(ising, accuracy)), 1e-300), _ball(values, 0).mT
        weighted = chances[:, None] * tables.all_states(ising.n_qubits).T
        return ((weighted @ inside) / (chances[:, None] @ inside)).mT
    counts = _chain_counts(ising, values, seeds, accuracy)
    each = estimates.mean_spins(ising, *_spread(values, seeds, counts), accuracy.n_steps)
    sums = np.add.reduceat(each, counts.cumsum() - counts.ravel())
    return sums.reshape(*counts.shape, -1) / counts[..., None]


def _uses_tables(ising: IsingBatch, accuracy: Accuracy) -> bool:
    return is_tabulated(ising.n_qubits, ising.n_slices, ising.n_machines, accuracy)


def _tables(ising: IsingBatch, accuracy: Accuracy) -> np.ndarray:
    return _remembered("tables", accuracy, tables.log_tables, ising)


def _remembered(
    name: str, accuracy: Accuracy, compute: Callable[..., np.ndarray], *args: object
) -> np.ndarray:
    if not accuracy.shared:
        return compute(*args)
    if name not in accuracy.memo:
        accuracy.memo[name] = compute(*args)
    return accuracy.memo[name]


def _ball(values: np.ndarray, radius: int) -> np.ndarray:
    """1 for the states that differ from a value in at most `radius` of its clamped qubits."""
    agreement = values.astype(np.float64) @ tables.all_states(values.shape[-1]).T
    return (np.abs(values).sum(axis=-1, keepdims=True) - agreement <= 2 * radius).astype(np.float64)


def _look_up(table: np.ndarray, values: np.ndarray, radius: int) -> np.ndarray:
    index = tables.state_index(values)
    one_state = table[:, index[0]] if len(values) == 1 else np.take_along_axis(table, index, 1)
    if not radius and values.all():
        return one_state
    inside = (np.exp(table)[:, None] @ _ball(values, radius).mT)[:, 0]
    return np.log(inside, out=one_state, where=inside > 1e-300)  # or one state, if all underflow


def _chain_counts(
    ising: IsingBatch, values: np.ndarray, seeds: np.ndarray, accuracy: Accuracy
) -> np.ndarray:
    """Chains per (machine, value). Among shared machines they go to those that suit the value."""
    if not accuracy.shared or ising.n_machines == 1:
        return np.full(seeds.shape, accuracy.n_chains)
    single, spare = np.ones(seeds.shape, np.int64), accuracy.n_chains - ising.n_machines
    if spare <= 0:
        return single
    pilot = _forward_estimate(ising, values, noise.salted(seeds, 1), single, accuracy, rough=True)
    share = np.exp(_PILOT_TRUST * pilot - log_sum_exp(_PILOT_TRUST * pilot, 0))
    return single + np.nan_to_num(spare * share).astype(np.int64)


def _spread(
    values: np.ndarray, seeds: np.ndarray, counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The machine, clamp and seed of every chain."""
    pair = np.arange(counts.size).repeat(counts.ravel())
    rank = np.arange(len(pair)) - (counts.cumsum() - counts.ravel())[pair]
    machine, value = np.divmod(pair, counts.shape[1])
    clamp = values[machine if len(values) > 1 else 0, value]
    return machine, clamp, noise.nth(seeds.ravel()[pair], rank)


def _forward_estimate(
    ising: IsingBatch,
    values: np.ndarray,
    seeds: np.ndarray,
    counts: np.ndarray,
    accuracy: Accuracy,
    rough: bool = False,
) -> np.ndarray:
    """The clamped trace over Z, each annealed on its own."""
    machine, clamp, chain_seeds = _spread(values, seeds, counts)
    clamped, rough = ising, rough or accuracy.rough
    if accuracy.bound:
        clamped, machine = pin_clamped(ising, machine, clamp), np.arange(len(machine))
    n_steps = min(accuracy.n_steps, _ROUGH_CLAMPED_STEPS) if rough else accuracy.n_steps
    each = estimates.log_trace(clamped, machine, clamp, chain_seeds, n_steps, rough)
    log_partition = _remembered("log_partition", accuracy, _log_partition, ising, seeds, accuracy)
    if accuracy.rough:  # the clamped traces are always fresh, and an old Z would not match them
        accuracy.memo.clear()
    return _log_means(each, counts) - log_partition


def _log_partition(ising: IsingBatch, seeds: np.ndarray, accuracy: Accuracy) -> np.ndarray:
    """log Z of shape (M, 1); when annealed, its exponential is unbiased."""
    if _uses_tables(ising, accuracy):
        return log_sum_exp(tables.log_traces(ising), 1, keepdims=True)
    n_chains, seeds = accuracy.n_chains, noise.salted(seeds[:, :1], 0)
    if accuracy.shared and accuracy.rough:
        n_chains = _ROUGH_PARTITION_CHAINS
    elif accuracy.shared:  # every row must see the same estimate
        seeds = noise.spawn(np.zeros(1, np.uint64), ising.n_machines).T
    counts = np.full(seeds.shape, n_chains)
    chains = _spread(np.zeros((1, 1, ising.n_qubits), np.int8), seeds, counts)
    return _log_means(estimates.log_trace(ising, *chains, accuracy.n_steps), counts)


def _log_means(logs: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The log of the mean of exp(logs) over consecutive runs of `counts` entries."""
    if len(logs) > counts.size:
        starts = counts.cumsum() - counts.ravel()
        peak = np.maximum.reduceat(logs, starts)
        total = np.add.reduceat(np.exp(logs - peak.repeat(counts.ravel())), starts)
        logs = peak + np.log(total / counts.ravel())
    return logs.reshape(counts.shape)
