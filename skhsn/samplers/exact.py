"""Exact moments and samples of small machines."""

import numpy as np

from skhsn._numerics.compile import kernel
from skhsn._numerics.lanes import LANES, empty_lanes, load, splat, store
from skhsn._storage import stored
from skhsn.ising import Graph, IsingBatch, Moments, Problems, tables
from skhsn.ising.tables import evolve, start_states
from skhsn.samplers.base import Context, Sampler

_LEAST_WEIGHT = 1e-100


@stored
class ExactSampler(Sampler):
    """Sums over every state: no noise, for T slices or continuous time, up to 12 qubits.

    Time grows fourfold with each qubit. Classical machines (``n_slices=1``) may have 16.

    Examples
    --------
    >>> from skhsn import TransverseIsing
    >>> from skhsn.samplers import ExactSampler
    >>> ExactSampler().moments(TransverseIsing([0.0], [[0.0]], gamma=1.0)).x.round(4)  # tanh(1)
    array([0.7616])
    """

    def model_slices(self, n_slices: int | None) -> int | None:
        return n_slices

    def open(self, rng: np.random.Generator, *, training: bool) -> Context:
        return _ExactContext(rng)


class _ExactContext(Context):
    exact = True

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng

    def prepare(self, graph: Graph, n_slices: int | None) -> None:
        tables.check_size(graph.n_qubits, n_slices)

    def moments(self, ising: IsingBatch, problems: Problems) -> Moments:
        return _moments(ising, _mass(tables.log_tables(ising), problems))

    def contrast(self, ising: IsingBatch, problems: Problems) -> Moments:
        log_prob = tables.log_tables(ising)
        mass = _mass(log_prob, problems)
        return _moments(ising, mass - mass.sum(axis=1, keepdims=True) * np.exp(log_prob))

    def sample(self, ising: IsingBatch, problems: Problems, n_samples: int) -> np.ndarray:
        log_prob = tables.log_tables(ising)
        uniform = self.rng.random((len(problems.machine), n_samples))
        return tables.draw(log_prob[problems.machine], problems.clamp, uniform)


def _mass(log_prob: np.ndarray, problems: Problems) -> np.ndarray:
    """How much of the problems' weight each machine has on each state of slice 0."""
    mass = np.zeros(log_prob.shape)
    complete = np.asarray(problems.clamp.all(axis=1))
    machine, clamp, weight = problems.take(complete)
    np.add.at(mass, (machine, tables.state_index(clamp)), weight)
    for machine, clamp, weight in zip(*problems.take(~complete), strict=True):
        mass[machine] += weight * tables.condition(log_prob[machine], clamp)[1]
    return mass


def _moments(ising: IsingBatch, mass: np.ndarray) -> Moments:
    """Sum, with weights `mass`, the moments of the paths that start in each state."""
    if ising.n_slices == 1:
        occupancy, x = mass, mass.sum(axis=1, keepdims=True) * np.tanh(ising.gamma)
    else:
        occupancy, x = np.zeros(mass.shape), np.zeros(ising.gamma.shape)
        diagonal, transverse = tables.evolution_terms(ising, tables.classical_exponents(ising))
        if ising.n_slices:
            _check_range(diagonal, transverse)
        times, node_weights = _nodes(ising.n_slices, diagonal, transverse)
        n_states = mass.shape[1]
        work = empty_lanes(len(times) + 3, n_states, dtype=np.float64)
        padded = np.pad(mass, ((0, 0), (0, -n_states % LANES)))
        in_use = padded.reshape(len(mass), -1, LANES).any(axis=2)
        for m, block in zip(*np.nonzero(in_use), strict=True):
            terms, first = (diagonal[m], transverse[m], times, node_weights), block * LANES
            _add_paths(*terms, first, padded[m, first : first + LANES], work, occupancy[m], x[m])
    spins, graph = tables.all_states(ising.n_qubits), ising.graph
    pooled = occupancy.sum(axis=0, keepdims=True) if ising.shares_couplings else occupancy
    return Moments(occupancy @ spins, pooled @ (spins[:, graph.first] * spins[:, graph.second]), x)


def _check_range(diagonal: np.ndarray, kink: np.ndarray) -> None:
    """A path can stay or flip to the best state, and one of the two must have a usable weight."""
    flipping = np.where(kink > 0, kink, 1).prod(axis=1)
    if (np.maximum(diagonal.min(axis=1), flipping) < _LEAST_WEIGHT).any():
        raise ValueError(
            "b or W is so large, and gamma so small, that the exact moments underflow. "
            "Scale b and W down, or set the negligible gammas to exactly 0."
        )


def _nodes(
    n_slices: int | None, diagonal: np.ndarray, transverse: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The time from each node to the next (0 for a slice), and the nodes' quadrature weights."""
    if n_slices is not None:
        return np.zeros(n_slices), np.full(n_slices, 1 / n_slices)
    # The integrand is a sum of exponentials whose rates are gaps in the spectrum.
    widest_gap = diagonal.max() + 2 * transverse.sum(axis=1).max()
    nodes, weights = np.polynomial.legendre.leggauss(4 + int(2.5 * np.sqrt(widest_gap)))
    return np.diff(nodes, prepend=-1) / 2, weights / 2


@kernel
def _add_paths(
    diagonal: np.ndarray,
    transverse: np.ndarray,
    times: np.ndarray,
    node_weights: np.ndarray,
    first_state: int,
    mass: np.ndarray,
    work: np.ndarray,
    occupancy: np.ndarray,
    x: np.ndarray,
) -> None:
    """Add the moments of 16 starting states, from the vectors before and after each node."""
    n_nodes, n_states, sliced = len(times), len(diagonal), times[0] == 0
    rest, log_scale = work[n_nodes + 1 :], np.zeros(LANES)
    ones = np.ones(n_states)  # for slice 0, whose own factor cancels, and might underflow
    start_states(work[0], first_state)
    for node in range(n_nodes):
        for state in range(n_states):
            store(work, (node + 1) * n_states + state, load(work, node * n_states + state))
        factors = ones if sliced and node == 0 else diagonal
        evolve(work[node + 1], factors, transverse, times[node], rest, log_scale)
    for node in range(n_nodes):
        right, left = work[node + 1], work[n_nodes - node - sliced]
        factors = diagonal if sliced and node < n_nodes - 1 else ones
        total = splat(0.0)
        for state in range(n_states):
            bra = load(left, state) * factors[state]
            store(rest, state, bra)
            total += bra * load(right, state)
        share = load(mass, 0) * node_weights[node] / (total + 1e-300)
        for state in range(n_states):
            store(rest, n_states, load(rest, state) * load(right, state) * share)
            occupancy[state] += rest[1, 0].sum()
        for qubit in range(len(x)):
            flipped = splat(0.0)
            for state in range(n_states):
                flipped += load(rest, state) * load(right, state ^ (1 << qubit))
            store(rest, n_states, flipped * share)
            x[qubit] += rest[1, 0].sum()
