"""Probabilities, draws and conditional means of machines: by table if small, else by annealing.

The choice never depends on how many rows are asked about, so neither does any row's result.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from skhsn.ising import IsingBatch
from skhsn.layers.base import Accuracy
from skhsn.samplers import annealing, noise, tables
from skhsn.samplers.exact import conditionals
from skhsn.samplers.tables import log_sum_exp

_MACHINES_IF_NOT_SHARED = 2**14
_ALWAYS_TABULATED_QUBITS = 6
_ROUGH_CLAMPED_STEPS = 4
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
    radius, n_steps = int(accuracy.blur), accuracy.n_steps
    if _uses_tables(ising, accuracy) and not accuracy.bound:
        table = _tables(ising, accuracy)
        index = tables.state_index(values)
        result = table[:, index[0]] if len(values) == 1 else np.take_along_axis(table, index, 1)
        if radius or not values.all():
            inside = (np.exp(table)[:, None] @ _ball(values, radius).mT)[:, 0]
            result = np.maximum(
                result, np.log(inside, np.full_like(inside, -np.inf), where=inside > 0)
            )
        return result

    n_chains = _n_chains(ising, accuracy)
    machine, clamp, chain_seeds = _spread(ising, values, seeds, n_chains)
    if accuracy.conservative and not accuracy.bound:
        each = annealing.log_prob(ising, machine, clamp, chain_seeds, n_steps, radius)
        return _log_mean(each.reshape(ising.n_machines, -1, n_chains))
    clamped = ising
    if accuracy.bound:
        clamped, machine = pin_clamped(ising, machine, clamp), np.arange(len(machine))
    n_steps = min(n_steps, _ROUGH_CLAMPED_STEPS) if accuracy.rough else n_steps
    each = annealing.log_trace(clamped, machine, clamp, chain_seeds, n_steps, accuracy.rough)
    log_partition = _remembered("log_partition", accuracy, _log_partition, ising, seeds, accuracy)
    return _log_mean(each.reshape(ising.n_machines, -1, n_chains)) - log_partition


def sample(
    ising: IsingBatch, machine: np.ndarray, clamp: np.ndarray, seeds: np.ndarray, accuracy: Accuracy
) -> np.ndarray:
    """A draw per seed, all under one clamp."""
    if not _uses_tables(ising, accuracy):
        clamps = np.tile(clamp, (len(machine), 1))
        return annealing.draw(ising, machine, clamps, seeds, accuracy.n_steps)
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
    n_chains = _n_chains(ising, accuracy)
    each = annealing.mean_spins(ising, *_spread(ising, values, seeds, n_chains), accuracy.n_steps)
    return each.reshape(ising.n_machines, -1, n_chains, ising.n_qubits).mean(axis=2)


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


def _n_chains(ising: IsingBatch, accuracy: Accuracy) -> int:
    return max(1, accuracy.n_chains // (ising.n_machines if accuracy.shared else 1))


def _spread(
    ising: IsingBatch, values: np.ndarray, seeds: np.ndarray, n_chains: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The machine, clamp and seed of `n_chains` chains for each (machine, value)."""
    shape = (ising.n_machines, values.shape[1], n_chains)
    machine = np.arange(shape[0]).repeat(shape[1] * n_chains)
    clamp = np.broadcast_to(values[:, :, None], (*shape, ising.n_qubits)).reshape(len(machine), -1)
    return machine, clamp, noise.spawn(seeds, n_chains).ravel()


def _log_partition(ising: IsingBatch, seeds: np.ndarray, accuracy: Accuracy) -> np.ndarray:
    """log Z of shape (M, 1); when annealed, its exponential is unbiased."""
    if _uses_tables(ising, accuracy):
        return log_sum_exp(tables.log_traces(ising), 1, keepdims=True)
    n_chains, seeds = 1, noise.salted(seeds[:, :1], 0)
    if accuracy.shared:
        n_chains = 16 if accuracy.rough else max(256, accuracy.n_chains)
        if not accuracy.rough:  # every row must see the same estimate
            seeds = noise.spawn(np.zeros(1, np.uint64), ising.n_machines).T
    free = np.zeros((1, 1, ising.n_qubits), np.int8)
    each = annealing.log_trace(ising, *_spread(ising, free, seeds, n_chains), accuracy.n_steps)
    return _log_mean(each.reshape(-1, 1, n_chains))


def _log_mean(logs: np.ndarray) -> np.ndarray:
    n_chains = logs.shape[-1]
    return logs[..., 0] if n_chains == 1 else log_sum_exp(logs, -1) - np.log(n_chains)
