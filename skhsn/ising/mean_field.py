"""Mean-field theory: independent world-lines, each in the average field of the others.

It only steers. Anneals start from it, and it says which machines are worth annealing.
"""

import numpy as np

from skhsn._numerics.compile import inline, kernel
from skhsn._numerics.lanes import (
    Vector,
    absolute,
    any_lane,
    empty_lanes,
    exp,
    from_lanes,
    item,
    load,
    log,
    sqrt,
    store,
    to_lanes,
    where,
    zeros,
)
from skhsn.ising.batch import IsingBatch
from skhsn.ising.blocks import Links, coupling_at, neighbour_sum, site
from skhsn.ising.chains import Chains
from skhsn.ising.kinks import kink_weight

_SWEEPS = 4  # each costs a fifth of a transition; more shorten an anneal only a little


def relax(chains: Chains) -> None:
    """Centre each chain's next anneal on the mean field of its own machine and clamp."""
    ising = chains.ising
    _relax(chains.sites, chains.links, ising.centre, ising.n_slices or 1, chains.means)
    chains.means_are_current = True


def heat(chains: Chains, is_hot: np.ndarray) -> None:
    """Start the free lines of these relaxed chains in no field at all, and so in no well."""
    is_heated = (chains.sites[2] == 0) & (to_lanes(is_hot[:, None]) > 0)
    np.negative(chains.sites[0], out=chains.means[1], where=is_heated)


def log_traces(ising: IsingBatch, centres: np.ndarray, clamp: np.ndarray) -> np.ndarray:
    """Of every T-slice machine under every clamp, (M, V), with no chains to set up.

    Free qubits start at their machine's `centres`, and respond to the clamp in one sweep.
    """
    assert ising.n_slices is not None
    kink, lanes = kink_weight(ising.gamma, ising.n_slices), to_lanes(clamp)
    machines = np.array([ising.b, kink, centres], np.float32)
    start, neighbour, edge = ising.graph.adjacency
    links = start, neighbour, ising.couplings.astype(np.float32).take(edge, axis=1)
    out = empty_lanes(len(lanes), ising.n_machines)
    _log_traces(machines, links, ising.n_slices, lanes, empty_lanes(2, ising.n_qubits), out)
    flat_lines = -0.5 * ising.n_slices * np.log1p(-(kink**2)).sum(axis=1, keepdims=True)
    return from_lanes(out, len(clamp)).T + flat_lines


def expected_spins(chains: Chains) -> np.ndarray:
    """Slice 0, with each free line that has no kink at its mean given all the other lines.

    Each entry has the mean of its spin, and far less noise. The result is (n_chains, n_qubits).
    """
    spins = np.array(chains.spins_at(np.zeros(chains.n_blocks)), np.float32, order="C")
    _expect(chains.sites, chains.links, np.ascontiguousarray(chains.averages(), np.float32), spins)
    return from_lanes(spins, len(chains.machine))


@inline
def _tanh(value: Vector) -> Vector:
    return 2.0 / (1.0 + exp(-2.0 * value)) - 1.0


@inline
def _magnetisation(field: Vector, gamma: Vector) -> Vector:
    energy = sqrt(field * field + gamma * gamma + 1e-6)
    return field / energy * _tanh(energy)


@kernel
def _relax(
    sites: np.ndarray, links: Links, centre: np.ndarray, n_slices: int, means: np.ndarray
) -> None:
    _, n_blocks, n_qubits, _ = sites.shape
    start, neighbour = links[0], links[1]
    for block in range(n_blocks):
        origin = block * n_qubits
        for qubit in range(n_qubits):
            clamp = site(sites, block, qubit)[2]
            store(means, origin + qubit, where(clamp == 0.0, centre[qubit], clamp))
        for _sweep in range(_SWEEPS):
            for qubit in range(n_qubits):
                b, kink, clamp = site(sites, block, qubit)
                if not any_lane(clamp == 0.0):
                    continue
                field = reaction = zeros()
                for slot in range(np.int64(item(start, qubit)), item(start, qubit + 1)):
                    coupling = coupling_at(links, block, slot)
                    term = coupling * load(means, origin + item(neighbour, slot))
                    field += term
                    reaction += coupling * coupling - term * term
                # Onsager's reaction, capped because it diverges under strong couplings.
                field += b - load(means, origin + qubit) * reaction / (1.0 + reaction)
                mean = _magnetisation(field, kink * n_slices)
                store(means, origin + qubit, where(clamp == 0.0, mean, clamp))
        for qubit in range(n_qubits):
            field = neighbour_sum(links, block, qubit, means, origin)
            store(means, n_blocks * n_qubits + origin + qubit, field)


@inline
def _field(links: tuple[np.ndarray, ...], row: int, qubit: int, means: np.ndarray) -> Vector:
    start, neighbour, couplings = links
    slot, stop, origin = np.int64(item(start, qubit)), item(start, qubit + 1), row * len(neighbour)
    even = odd = zeros()
    while slot + 2 <= stop:
        even += item(couplings, origin + slot) * load(means, item(neighbour, slot))
        odd += item(couplings, origin + slot + 1) * load(means, item(neighbour, slot + 1))
        slot += 2
    if slot < stop:
        even += item(couplings, origin + slot) * load(means, item(neighbour, slot))
    return even + odd


@inline
def _log_line(field: Vector, n_slices: int, kink: float, clamp: Vector) -> Vector:
    """A line's log-trace by its transfer matrix: for few slices, faster than the closed form."""
    size = absolute(field)
    against = exp(size * np.float32(-2 / n_slices))  # the weight of a slice against the field
    along_along, along_against, against_against = zeros() + 1.0, zeros(), zeros() + 1.0
    against_along = zeros()
    for _ in range(n_slices):
        along_along, along_against = (
            along_along + kink * along_against,
            against * (along_against + kink * along_along),
        )
        against_along, against_against = (
            against_along + kink * against_against,
            against * (against_against + kink * against_along),
        )
    agrees = clamp * where(field < 0.0, -1.0, 1.0)
    trace = where(agrees < 0.0, 0.0, along_along) + where(agrees > 0.0, 0.0, against_against)
    return size + log(trace)


@kernel
def _log_traces(
    machines: np.ndarray,
    links: tuple[np.ndarray, ...],
    n_slices: int,
    clamps: np.ndarray,
    work: np.ndarray,
    out: np.ndarray,
) -> None:
    _, n_machines, n = machines.shape
    b, kink, centres, means, fields = machines[0], machines[1], machines[2], work[0], work[1]
    is_shared = len(links[2]) == 1
    for block in range(len(clamps)):
        is_complete = np.abs(clamps[block]).min() > 0
        for m in range(n_machines):
            row = 0 if is_shared else m
            if m == 0 or not (is_shared and is_complete):
                for qubit in range(n):
                    clamp = load(clamps, block * n + qubit)
                    store(means, qubit, where(clamp == 0.0, centres[m, qubit], clamp))
                for qubit in range(n):
                    clamp = load(clamps, block * n + qubit)
                    if any_lane(clamp == 0.0):
                        field = b[m, qubit] + _field(links, row, qubit, means)
                        mean = _magnetisation(field, zeros() + kink[m, qubit] * n_slices)
                        store(means, qubit, where(clamp == 0.0, mean, clamp))
                for qubit in range(n):
                    store(fields, qubit, _field(links, row, qubit, means))
            total = zeros()
            for qubit in range(n):
                field, clamp = load(fields, qubit), load(clamps, block * n + qubit)
                total += _log_line(b[m, qubit] + field, n_slices, kink[m, qubit], clamp)
                total -= 0.5 * field * load(means, qubit)
            store(out, block * n_machines + m, total)


@kernel
def _expect(sites: np.ndarray, links: Links, averages: np.ndarray, spins: np.ndarray) -> None:
    _, n_blocks, n_qubits, _ = sites.shape
    for block in range(n_blocks):
        for qubit in range(n_qubits):
            b, _, clamp = site(sites, block, qubit)
            row = block * n_qubits + qubit
            may_flip = (load(averages, row) * load(spins, row) > 0.999999) & (clamp == 0.0)
            if any_lane(may_flip):
                field = b + neighbour_sum(links, block, qubit, averages, block * n_qubits)
                store(spins, row, where(may_flip, _tanh(field), load(spins, row)))
