"""The gradient of small machines on long tables, from clamped paths alone.

Free moments are the clamped ones, averaged over the machine's own p(s). So the gradient is the sum
of the clamped moments over states, each weighted by what the data have there less what p gives it.
That surplus shrinks as the fit improves, and the sampler's noise with it. Two separate phases keep
their noise, which swamps the little that ordinary rows say about gamma.
"""

import numpy as np

from skhsn._numerics.resampling import thin
from skhsn.ising import IsingBatch, Moments, Problems, tables
from skhsn.layers import state_table
from skhsn.layers.base import Training

_ROWS_PER_STATE = 4  # with fewer, the surplus is nearly as large as the data
_TABLE_BUDGET = 2**20
_TABLE_COST_OF_STATE = 64
_DRAWS = 256


def has_small_surplus(ising: IsingBatch, training: Training) -> bool:
    """A device is never spared its free phase, which is what it is used for."""
    n, context = ising.n_qubits, training.context
    if context.exact or not context.is_local or training.n_rows < _ROWS_PER_STATE * 2 ** min(n, 64):
        return False
    cost = _TABLE_COST_OF_STATE if ising.n_slices == 1 else 2**n * (ising.n_slices or 40) / 5
    return ising.n_machines * 2**n * cost <= _TABLE_BUDGET


def surplus_contrast(
    ising: IsingBatch, values: np.ndarray, weight: np.ndarray, training: Training
) -> Moments:
    chances = np.maximum(np.exp(tables.log_tables(ising)), 1e-100)
    slope = state_table.log_prob_slope(chances, values, weight)
    surplus = (chances * (slope - weight.sum(axis=1, keepdims=True))).ravel()
    kept, size = thin(np.abs(surplus) + 1e-300, _DRAWS, training.rng)
    machine, state = np.divmod(kept, chances.shape[1])
    clamp = tables.all_states(ising.n_qubits)[state]
    return training.context.moments(
        ising, Problems(machine, clamp, np.copysign(size, surplus[kept]))
    )
