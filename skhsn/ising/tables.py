"""Exact probabilities of every state of small machines, without a dense matrix.

State k has qubit i down where bit i of k is set. Sixteen basis states are evolved at once, one per
lane, and the transverse field acts on them as a butterfly over the qubits. Every term is positive,
so an improbable state is as accurate as a probable one, which diagonalising would not give.

Imaginary time is cut at nodes that are symmetric about 1/2: the T slices, or in continuous time
the nodes of a Gauss-Legendre rule, with a Taylor series from each to the next.
"""

from functools import lru_cache

import numpy as np

from skhsn._numerics.compile import inline, kernel
from skhsn._numerics.lanes import LANES, Vector, empty_lanes, item, load, splat, store
from skhsn._numerics.logs import log_sum_exp, normalise
from skhsn.ising.batch import IsingBatch

MAX_EXACT_QUBITS = 12
MAX_CLASSICAL_QUBITS = 16
_LONGEST_TAYLOR_STEP = 200.0  # exp of this is far from overflow


def check_size(n_qubits: int, n_slices: int | None) -> None:
    limit = MAX_CLASSICAL_QUBITS if n_slices == 1 else MAX_EXACT_QUBITS
    if n_qubits > limit:
        raise ValueError(
            f"Exact computation takes at most {limit} qubits, got {n_qubits}. "
            'Use sampler="trotter" or "ctqmc".'
        )


@lru_cache
def all_states(n_qubits: int) -> np.ndarray:
    """The spins of every state, int8 of shape (2**n, n). Do not write to it."""
    return (1 - 2 * (np.arange(1 << n_qubits)[:, None] >> np.arange(n_qubits) & 1)).astype(np.int8)


def state_index(spins: np.ndarray) -> np.ndarray:
    return (spins < 0) @ (1 << np.arange(spins.shape[-1]))


def agreeing_states(clamp: np.ndarray) -> np.ndarray:
    """Which states each clamp allows: bool of shape (..., 2**n)."""
    n_qubits = clamp.shape[-1]
    fixed = (clamp != 0) @ (1 << np.arange(n_qubits))
    return np.arange(1 << n_qubits) & fixed[..., None] == state_index(clamp)[..., None]


def classical_exponents(ising: IsingBatch) -> np.ndarray:
    """b.s + sum_{i<j} W_ij s_i s_j for every machine and state."""
    spins, graph = all_states(ising.n_qubits), ising.graph
    pairs = spins[:, graph.first] * spins[:, graph.second]
    return ising.b @ spins.T + ising.couplings @ pairs.T


def log_traces(ising: IsingBatch) -> np.ndarray:
    """log <s|exp(-H)|s>, or its T-slice form, for every machine and state."""
    check_size(ising.n_qubits, ising.n_slices)
    exponents = classical_exponents(ising)
    n_slices = ising.n_slices or 0
    flat_path = exponents
    if n_slices:
        step = ising.gamma / n_slices
        log_flat = n_slices * (np.logaddexp(step, -step) - np.log(2)).sum(axis=1, keepdims=True)
        flat_path = exponents + log_flat
    if n_slices == 1 or not ising.gamma.any():
        return flat_path
    diagonal, transverse = evolution_terms(ising, exponents)
    n_states = exponents.shape[1]
    traces = np.empty((ising.n_machines, max(n_states, LANES)))
    work = empty_lanes(4, n_states, dtype=np.float64)
    per_call = max(1, (1 << 22) // n_states**2)  # short calls, so that Ctrl-C is heard
    for start in range(0, ising.n_machines, per_call):
        part = slice(start, start + per_call)
        _log_diagonals(diagonal[part], transverse[part], n_slices, work, traces[part])
    traces = traces[:, :n_states]
    if n_slices:
        peak = _reachable_peak(ising, exponents)
        traces += log_flat + peak + (exponents - peak) / n_slices
    else:
        traces += exponents.min(axis=1, keepdims=True)
    # The flat path alone, where the rest left the range of float64.
    return np.where(np.isfinite(traces), np.maximum(traces, flat_path), flat_path)


def log_tables(ising: IsingBatch) -> np.ndarray:
    """log p(s) for every machine and state."""
    traces = log_traces(ising)
    return traces - log_sum_exp(traces, 1, keepdims=True)


def log_marginals(tables: np.ndarray, machine: np.ndarray, clamp: np.ndarray) -> np.ndarray:
    """The log-probability of each clamp under its machine; free qubits are summed over."""
    result = tables[machine, state_index(clamp)]
    partial = np.flatnonzero(~clamp.all(axis=1))
    size = max(1, (1 << 20) // tables.shape[1])
    for start in range(0, len(partial), size):
        rows = partial[start : start + size]
        result[rows] = condition(tables[machine[rows]], clamp[rows])[0]
    return result


def condition(table: np.ndarray, clamp: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """log p(clamp) and p(s | clamp), from log p(s) on the last axis."""
    return normalise(np.where(agreeing_states(clamp), table, -np.inf), -1)


def draw(table: np.ndarray, clamp: np.ndarray, uniform: np.ndarray) -> np.ndarray:
    """Spins (N, K, n) from each of N rows of log p(s) under its clamp, by (N, K) uniforms."""
    below = condition(table, clamp)[1].cumsum(axis=1)
    # With row k's cumulative probabilities running from k to k + 1, one search serves all rows.
    row = np.arange(len(table))[:, None]
    index = (below / below[:, -1:] + row).ravel().searchsorted(row + uniform.clip(1e-9, 1 - 1e-9))
    return all_states(clamp.shape[1])[index % table.shape[1]]


def evolution_terms(ising: IsingBatch, exponents: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(diagonal, transverse) for `evolve`: a slice's factors, or the terms of -H made positive."""
    if ising.n_slices is None:
        return exponents - exponents.min(axis=1, keepdims=True), ising.gamma
    below_peak = (exponents - _reachable_peak(ising, exponents)) / ising.n_slices
    return np.exp(np.maximum(below_peak, -690.0)), np.tanh(ising.gamma / ising.n_slices)


def _reachable_peak(ising: IsingBatch, exponents: np.ndarray) -> np.ndarray:
    """The largest exponent that a path from each state can visit: without gamma, no qubit flips."""
    if ising.gamma.all():
        return exponents.max(axis=1, keepdims=True)
    peak, states = exponents, np.arange(exponents.shape[1])
    for qubit, gamma in enumerate(ising.gamma.T):
        peak = np.where(gamma[:, None] > 0, np.maximum(peak, peak[:, states ^ 1 << qubit]), peak)
    return peak


@inline
def start_states(vectors: np.ndarray, first_state: int) -> None:
    """Put basis state `first_state + lane` in each lane; spare lanes wrap around."""
    for state in range(len(vectors)):
        store(vectors, state, 0.0)
    for lane in range(LANES):
        vectors[(first_state + lane) % len(vectors), lane] = 1.0


@inline
def _rescale(vectors: np.ndarray, total: Vector, log_scale: np.ndarray, spare: np.ndarray) -> None:
    store(spare, 0, total)
    for lane in range(LANES):
        log_scale[lane] += np.log(spare[0, lane])
    scale = 1.0 / total
    for state in range(len(vectors)):
        store(vectors, state, load(vectors, state) * scale)


@inline
def _slice(vectors: np.ndarray, diagonal: np.ndarray, kink: np.ndarray) -> Vector:
    """Apply the diagonal factor, then prod_i (1 + kink_i X_i). Return the sum in between."""
    total = splat(0.0)
    for state in range(len(vectors)):
        value = load(vectors, state) * diagonal[state]
        store(vectors, state, value)
        total += value
    qubit = 0
    while qubit + 1 < len(kink):  # two qubits per pass halve the memory traffic
        low, high, gap = kink[qubit], kink[qubit + 1], 1 << qubit
        for group in range(0, len(vectors), 4 * gap):
            for state in range(group, group + gap):
                a, b = load(vectors, state), load(vectors, state + gap)
                c, d = load(vectors, state + 2 * gap), load(vectors, state + 3 * gap)
                a, b, c, d = a + low * b, b + low * a, c + low * d, d + low * c
                store(vectors, state, a + high * c)
                store(vectors, state + gap, b + high * d)
                store(vectors, state + 2 * gap, c + high * a)
                store(vectors, state + 3 * gap, d + high * b)
        qubit += 2
    if qubit < len(kink):
        for state in range(1 << qubit):
            a, b = load(vectors, state), load(vectors, state + (1 << qubit))
            store(vectors, state, a + kink[qubit] * b)
            store(vectors, state + (1 << qubit), b + kink[qubit] * a)
    return total


@inline
def _taylor(
    vectors: np.ndarray, diagonal: np.ndarray, gamma: np.ndarray, time: float, work: np.ndarray
) -> Vector:
    """Apply exp(time (diagonal + sum_i gamma_i X_i)), and return the sums of the result."""
    n_states = len(vectors)
    old, new = 0, n_states
    total = splat(0.0)
    for state in range(n_states):
        store(work, state, load(vectors, state))
        total += load(vectors, state)
    order, unsettled = 0, True
    while unsettled:
        order += 1
        added = splat(0.0)
        for state in range(n_states):
            term = load(work, old + state) * diagonal[state]
            for qubit in range(len(gamma)):
                term += load(work, old + (state ^ (1 << qubit))) * gamma[qubit]
            term *= time / order
            store(work, new + state, term)
            store(vectors, state, load(vectors, state) + term)
            added += term
        total += added
        old, new = new, old
        store(work, new, added / total)
        unsettled = order < 4
        for lane in range(LANES):
            unsettled |= item(work, new * LANES + lane) > 1e-11
    return total


@kernel
def evolve(
    vectors: np.ndarray,
    diagonal: np.ndarray,
    transverse: np.ndarray,
    time: float,
    work: np.ndarray,
    log_scale: np.ndarray,
) -> None:
    """Advance by one slice if `time` is 0, else by that much continuous time.

    Any factor taken out of a lane to keep it in range goes to `log_scale`.
    """
    spare = work[0]
    if time == 0:
        total = _slice(vectors, diagonal, transverse)
        store(spare, 0, total)
        if not 1e-20 < spare[0].min() <= spare[0].max() < 1e20:
            _rescale(vectors, total, log_scale, spare)
        return
    n_steps = 1 + int(time * (diagonal.max() + transverse.sum()) / _LONGEST_TAYLOR_STEP)
    for _ in range(n_steps):
        total = _taylor(vectors, diagonal, transverse, time / n_steps, work)
        _rescale(vectors, total, log_scale, spare)


@kernel
def _log_diagonals(
    diagonal: np.ndarray, transverse: np.ndarray, n_slices: int, work: np.ndarray, out: np.ndarray
) -> None:
    """Evolve halfway and close the trace by symmetry. For T slices, one factor D[s] is left out."""
    n_states = diagonal.shape[1]
    right, left, rest = work[0], work[1], work[2:]
    log_right, log_left = np.empty(LANES), np.empty(LANES)
    for machine in range(len(diagonal)):
        weights, fields = diagonal[machine], transverse[machine]
        for first in range(0, n_states, LANES):
            log_right[:] = 0.0
            if n_slices:
                _first_slice(right, fields, first, rest)
                for _ in range(n_slices // 2 - 1):
                    evolve(right, weights, fields, 0.0, rest, log_right)
            else:
                start_states(right, first)
                evolve(right, weights, fields, 0.5, rest, log_right)
            for lane in range(LANES):
                log_left[lane] = log_right[lane]
            other = right
            if n_slices % 2:
                other = left
                for state in range(n_states):
                    store(left, state, load(right, state))
                evolve(left, weights, fields, 0.0, rest, log_left)
            total = splat(0.0)
            for state in range(n_states):
                weight = weights[state] if n_slices else 1.0
                total += load(other, state) * weight * load(right, state)
            store(rest, 0, total)
            for lane in range(LANES):
                log_scale = log_left[lane] + log_right[lane]
                out[machine, first + lane] = np.log(rest[0, 0, lane]) + log_scale


@inline
def _first_slice(vectors: np.ndarray, kink: np.ndarray, first_state: int, work: np.ndarray) -> None:
    """prod_i (1 + kink_i X_i) on basis states is a product state, built a qubit at a time."""
    store(vectors, 0, 1.0)
    for qubit in range(len(kink)):
        for lane in range(LANES):
            is_down = (first_state + lane) >> qubit & 1
            work[0, 0, lane] = kink[qubit] if is_down else 1.0
            work[0, 1, lane] = 1.0 if is_down else kink[qubit]
        up, down = load(work, 0), load(work, 1)
        for state in range(1 << qubit):
            store(vectors, state + (1 << qubit), load(vectors, state) * down)
            store(vectors, state, load(vectors, state) * up)
