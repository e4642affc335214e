"""Third-party samplers, driven through their fastest calls so that they target one fixed model.

Each is ``f(b, W, gamma, n_reads, n_sweeps, seed)`` in skhsn's convention, with one `gamma` for all
qubits, and runs one independent chain per read from a random start. It returns a function that
gives the world-lines, (n_reads, n_times, n_qubits), so that unpacking can be left out of a timing.

Checked with dwave-samplers 1.8.0 and openjij 0.12.3. openjij's continuous-time sampler is left
out: it carries b on an extra spin that feels the transverse field, and is right only for b = 0.
"""

from collections.abc import Callable

import numpy as np
from dwave.samplers.sa.simulated_annealing import simulated_annealing
from dwave.samplers.sqa.pimc_annealing import simulated_annealing as path_integral_annealing
from openjij import cxxjij

N_SLICES = 8
_PATH_INTEGRAL_TICKS = 2**16  # dwave-samplers keeps kink times as integers below this
_READOUT_TIMES = 16

WorldLines = Callable[[], np.ndarray]
Peer = Callable[[np.ndarray, np.ndarray, float, int, int, int], WorldLines]


def _energy_terms(b: np.ndarray, W: np.ndarray) -> tuple[np.ndarray, ...]:
    """(h, rows, columns, J) in the annealers' convention, E = h.s + sum J s s."""
    rows, columns = np.nonzero(np.triu(W, 1))
    return -b, rows, columns, -W[rows, columns]


def _random_start(seed: int, n_reads: int, n_qubits: int) -> tuple[np.ndarray, int]:
    """Random spins, and a seed above 0, which the path-integral code reads as 'unseeded'."""
    rng = np.random.default_rng(seed)
    spins = 2 * rng.integers(2, size=(n_reads, n_qubits), dtype=np.int8) - 1
    return spins, int(rng.integers(1, 2**31))


def dwave_path_integral(
    b: np.ndarray, W: np.ndarray, gamma: float, n_reads: int, n_sweeps: int, seed: int
) -> WorldLines:
    """The compiled core of PathIntegralAnnealingSampler: continuous time, in effect."""
    start, seed = _random_start(seed, n_reads, len(b))
    room = np.zeros(int(start.size * (2 * gamma + 2)) + 1000, np.intc)
    spins, _, _, n_kinks, ticks = path_integral_annealing(
        n_reads, *_energy_terms(b, W), n_sweeps, np.ones(1), np.full(1, gamma), 1.0, 1.0, 1, 1,
        seed, start, True, False, np.zeros(start.shape, np.intc), np.zeros(1, np.intc), room, 0,
    )  # fmt: skip
    if n_kinks.sum() > room.size:
        raise RuntimeError("The buffer for kinks was too small.")

    def world_lines() -> np.ndarray:
        line = np.repeat(np.arange(spins.size), n_kinks.ravel())
        next_readout = ticks[: len(line)] * _READOUT_TIMES // _PATH_INTEGRAL_TICKS + 1
        flips = np.ones((_READOUT_TIMES + 1, spins.size), np.int8)
        np.multiply.at(flips, (next_readout, line), -1)
        signs = np.cumprod(flips[:-1], axis=0, dtype=np.int8).reshape(-1, *spins.shape)
        return (signs * spins).swapaxes(0, 1)

    return world_lines


def dwave_trotter_lattice(
    b: np.ndarray, W: np.ndarray, gamma: float, n_reads: int, n_sweeps: int, seed: int
) -> WorldLines:
    """The compiled core of SimulatedAnnealingSampler, held at beta = 1 on the Trotter lattice."""
    n, T = len(b), N_SLICES
    h, rows, columns, J = _energy_terms(b, W)
    shift, site = n * np.arange(T)[:, None], np.arange(n * T)
    strengths = np.r_[np.tile(J / T, T), np.full(n * T, 0.5 * np.log(np.tanh(gamma / T)))]
    start, seed = _random_start(seed, n_reads, n)
    spins, _ = simulated_annealing(
        n_reads, np.tile(h / T, T), np.r_[(rows + shift).ravel(), site],
        np.r_[(columns + shift).ravel(), (site + n) % (n * T)], strengths,
        n_sweeps, np.ones(1), seed, np.tile(start, T), True, "Metropolis",
    )  # fmt: skip
    return lambda: spins.reshape(n_reads, T, n)


def openjij_trotter(
    b: np.ndarray, W: np.ndarray, gamma: float, n_reads: int, n_sweeps: int, seed: int
) -> WorldLines:
    """The compiled core of SQASampler, held at s = 1/2 and beta = 2."""
    h, rows, columns, J = _energy_terms(b, W)
    graph = cxxjij.graph.Sparse(len(b))
    for i, value in enumerate(h.tolist()):
        graph[i] = value
    for i, j, value in zip(rows.tolist(), columns.tolist(), J.tolist(), strict=True):
        graph[i, j] = value
    start, seed = _random_start(seed, n_reads, len(b))
    seeds = np.random.default_rng(seed).integers(2**31, size=n_reads).tolist()
    system = cxxjij.system.make_transverse_ising([start[0].tolist()] * N_SLICES, graph, gamma)
    lines = np.empty((n_reads, N_SLICES, len(b)), np.int8)
    for read, spins in enumerate(start.tolist()):
        system.reset_spins([spins] * N_SLICES)
        cxxjij.algorithm.Algorithm_SingleSpinFlip_run(system, seeds[read], [((2.0, 0.5), n_sweeps)])
        lines[read] = system.trotter_spins[:-1].T
    return lambda: lines


TROTTER_PEERS: dict[str, Peer] = {
    "openjij": openjij_trotter,
    "dwave-samplers": dwave_trotter_lattice,
}
CONTINUOUS_PEERS: dict[str, Peer] = {"dwave-samplers": dwave_path_integral}
