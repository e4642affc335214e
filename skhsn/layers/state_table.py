"""Probabilities, draws and conditional means from the log-probability of every state of spins.

A table has a row per machine, in the order of `all_states`. `values` are as in `Distribution`.
"""

import numpy as np

from skhsn._numerics import noise
from skhsn.ising.tables import all_states, draw, state_index
from skhsn.layers.base import Accuracy, Distribution, SharedMachines, Statistic

_TINY = 1e-300


def ball(values: np.ndarray, radius: int = 0) -> np.ndarray:
    """1 for the states that differ from a value in at most `radius` of its clamped qubits."""
    agreement = values.astype(np.float64) @ all_states(values.shape[-1]).T
    return (np.abs(values).sum(axis=-1, keepdims=True) - agreement <= 2 * radius).astype(np.float64)


def log_prob(table: np.ndarray, values: np.ndarray, radius: int = 0) -> np.ndarray:
    """Of each value's `ball`."""
    index = state_index(values)
    one_state = table[:, index[0]] if len(values) == 1 else np.take_along_axis(table, index, 1)
    if not radius and values.all():
        return one_state
    inside = _sum_over(np.exp(table), ball(values, radius))
    return np.log(inside, out=one_state, where=inside > _TINY)  # or one state, if all underflow


def log_prob_slope(chances: np.ndarray, values: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """The derivative of ``(weight * log_prob).sum()`` in each state's positive probability."""
    if values.all():
        cell = state_index(values) + chances.shape[1] * np.arange(len(chances))[:, None]
        return (
            np.bincount(cell.ravel(), weight.ravel(), chances.size).reshape(chances.shape) / chances
        )
    inside = ball(values)
    return _sum_over(weight / _sum_over(chances, inside), inside.mT)


def sample(table: np.ndarray, given: np.ndarray | None, seeds: np.ndarray) -> np.ndarray:
    """A draw from each row of the table, agreeing with the same row of `given`."""
    clamp = np.zeros_like(_states(table)[:1]) if given is None else given
    return draw(table, clamp, noise.uniforms(seeds, 1))[:, 0]


def expectation(table: np.ndarray, values: np.ndarray, statistic: Statistic) -> np.ndarray:
    chances, inside = np.maximum(np.exp(table), _TINY), ball(values).mT
    each = statistic(_states(table)).T
    return (((chances[:, None] * each) @ inside) / (chances[:, None] @ inside)).mT


class SharedTable(SharedMachines):
    """Shared machines whose table is made once."""

    def __init__(
        self, layer: Distribution, theta: np.ndarray, accuracy: Accuracy, table: np.ndarray
    ) -> None:
        super().__init__(layer, theta, accuracy)
        self.table, self.chances = table, np.maximum(np.exp(table), _TINY)

    def log_prob(self, values: np.ndarray, seeds: np.ndarray, log_prior: np.ndarray) -> np.ndarray:
        if not self.accuracy.blur and values.all():
            return log_prob(self.table, values[None])
        return np.log(self.chances @ ball(values, int(self.accuracy.blur)).T)

    def expectation(
        self, values: np.ndarray, seeds: np.ndarray, weight: np.ndarray, statistic: Statistic
    ) -> np.ndarray:
        inside = ball(values)
        posterior = (weight / (self.chances @ inside.T)).T @ self.chances * inside
        return posterior @ statistic(_states(self.table))

    def sample(
        self, machine: np.ndarray, given: np.ndarray | None, seeds: np.ndarray
    ) -> np.ndarray:
        return sample(self.table[machine], given, seeds)

    def floats_per_value(self) -> int:
        return sum(self.table.shape)


def _states(table: np.ndarray) -> np.ndarray:
    return all_states(table.shape[1].bit_length() - 1)


def _sum_over(terms: np.ndarray, subsets: np.ndarray) -> np.ndarray:
    """(M, K) and (M or 1, V, K) to (M, V). Subsets that machines share take one matrix product."""
    return terms @ subsets[0].T if len(subsets) == 1 else (subsets @ terms[..., None])[..., 0]
