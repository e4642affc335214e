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
# Of machines * states^2 on five slices, which is about a millisecond. A classical table is shorter,
# and one in continuous time is like this many slices.
_TABLE_BUDGET, _CLASSICAL_COST, _CONTINUOUS_SLICES = 2**20, 256, 40
_HOLE_COST = 4  # for each state, of a row that lacks some qubits
_DRAWS = 1024  # with fewer, noise still starves some states of a latent layer
_TINY = 1e-100


def applies(values: np.ndarray, n_slices: int | None, n_machines: int, training: Training) -> bool:
    """An annealer is never spared the free phase, which is what it is used for."""
    context = training.context
    if context.exact or not context.is_local or training.bound:
        return False
    n_states = 2.0 ** min(values.shape[2], 64)
    if training.n_rows < _ROWS_PER_STATE * n_states:
        return False
    cost = n_states * (n_slices or _CONTINUOUS_SLICES) / 5
    cost = n_machines * (min(cost, _CLASSICAL_COST) if n_slices == 1 else cost)
    cost += 0 if values.all() else _HOLE_COST * values[..., 0].size
    return n_states * cost <= _TABLE_BUDGET


def contrast(
    ising: IsingBatch, table: np.ndarray, values: np.ndarray, weight: np.ndarray, training: Training
) -> Moments:
    """`Context.contrast` of the weighted `values`, for machines with this `table` of log p(s)."""
    chances = np.maximum(np.exp(table), _TINY)
    slope = state_table.log_prob_slope(chances, values, weight)
    surplus = (chances * (slope - weight.sum(axis=1, keepdims=True))).ravel()
    kept, size = thin(np.abs(surplus) + _TINY, _DRAWS, training.rng)
    machine, state = np.divmod(kept, chances.shape[1])
    clamp = tables.all_states(ising.n_qubits)[state]
    problems = Problems(machine, clamp, np.copysign(size, surplus[kept]))
    return training.context.moments(ising, problems)
