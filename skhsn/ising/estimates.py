"""Traces, probabilities and draws of machines too large to enumerate, for any sampler's model.

Every function runs one chain per entry of `machine`, from that entry's own seed.
"""

from collections.abc import Callable

import numpy as np

from skhsn.ising.ball import log_ball_ratio
from skhsn.ising.batch import IsingBatch
from skhsn.ising.chains import Chains, schedule
from skhsn.ising.pieces import ChainFactory

_SWEEPS_PER_MEAN = 8

Work = Callable[[Chains, np.ndarray], np.ndarray]


def log_trace(
    ising: IsingBatch,
    machine: np.ndarray,
    clamp: np.ndarray,
    seeds: np.ndarray,
    n_steps: int,
    rough: bool = False,
) -> np.ndarray:
    """The log of an unbiased estimate of each clamped trace; or, if `rough`, a mean-field
    value wherever the clamp is complete."""

    def work(chains: Chains, rows: np.ndarray) -> np.ndarray:
        steps = _forward_steps(ising, clamp[rows[0]], n_steps)
        if steps == 0 or (rough and clamp[rows[0]].all()):
            return chains.log_base_trace()
        return chains.log_trace(steps)

    return _in_pieces(ising, machine, clamp, seeds, work)


def log_prob(
    ising: IsingBatch,
    machine: np.ndarray,
    clamp: np.ndarray,
    seeds: np.ndarray,
    n_steps: int,
    radius: int = 0,
) -> np.ndarray:
    """The log of an unbiased estimate of the chance that `draw` agrees with each clamp.

    The couplings are annealed forward under the clamp, then in reverse without it (Burda, Grosse
    and Salakhutdinov, 2015). Dividing by a forward estimate of Z instead would flatter the model.
    With a `radius`, that many of the clamped qubits may disagree.
    """

    def work(chains: Chains, rows: np.ndarray) -> np.ndarray:
        total = chains.log_trace(_forward_steps(ising, clamp[rows[0]], n_steps))
        if radius:
            total += log_ball_ratio(
                chains.ising, chains.machine, clamp[rows], chains.overlaps(), seeds[rows], radius
            )
        chains.set_clamp(None)
        return total + chains.anneal(schedule(n_steps), reverse=True) - chains.log_base_trace()

    return _in_pieces(ising, machine, clamp, seeds, work, 4 * ising.graph.n_edges * (radius > 0))


def draw(
    ising: IsingBatch, machine: np.ndarray, clamp: np.ndarray, seeds: np.ndarray, n_steps: int
) -> np.ndarray:
    """Slice 0 at the end of a forward anneal: int8 spins."""

    def work(chains: Chains, rows: np.ndarray) -> np.ndarray:
        chains.restart()
        chains.anneal(schedule(n_steps))
        return chains.spins()

    return _in_pieces(ising, machine, clamp, seeds, work)


def mean_spins(
    ising: IsingBatch, machine: np.ndarray, clamp: np.ndarray, seeds: np.ndarray, n_steps: int
) -> np.ndarray:
    """Slice 0 averaged over a few sweeps after a forward anneal."""

    def work(chains: Chains, rows: np.ndarray) -> np.ndarray:
        chains.restart()
        chains.anneal(schedule(n_steps))
        total = np.zeros((len(rows), ising.n_qubits), np.int8)
        for _sweep in range(_SWEEPS_PER_MEAN):
            chains.settle(1)
            total += chains.spins()
        return total / _SWEEPS_PER_MEAN

    return _in_pieces(ising, machine, clamp, seeds, work)


def _forward_steps(ising: IsingBatch, clamp: np.ndarray, n_steps: int) -> int:
    """A complete clamp leaves little to anneal, and in a classical machine nothing."""
    if not clamp.all():
        return n_steps
    return 0 if ising.n_slices == 1 else max(2, n_steps // 8)


def _in_pieces(
    ising: IsingBatch,
    machine: np.ndarray,
    clamp: np.ndarray,
    seeds: np.ndarray,
    work: Work,
    extra_bytes: int = 0,
) -> np.ndarray:
    """Run `work` on pieces whose clamps are all complete or all partial."""
    factory = ChainFactory(ising)
    size, complete = factory.piece_size(extra_bytes), clamp.all(axis=1)
    groups = np.flatnonzero(complete), np.flatnonzero(~complete)
    pieces = [rows for group in groups for rows in np.split(group, range(size, len(group), size))]
    grouped = np.concatenate(
        [
            work(factory.chains(machine[rows], clamp[rows], seeds[rows])[0], rows)
            for rows in pieces
            if len(rows)
        ]
    )
    ordered = np.empty_like(grouped)
    ordered[np.concatenate(groups)] = grouped
    return ordered
