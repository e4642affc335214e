"""How one machine's moments respond to its parameters: the Hessian of log Z, from paths.

Parameters and moments are flat vectors: b or z, then the edges, then gamma or x. In continuous time
the Hessian is the Kubo-Mori metric. It is the covariance of the paths' statistics, plus a term on
gamma's diagonal, as a path's log-weight is not linear in gamma.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve

from skhsn._numerics.lanes import from_lanes
from skhsn.ising.batch import IsingBatch
from skhsn.ising.chains import Chains
from skhsn.ising.kinks import kink_weight, transverse_moment
from skhsn.ising.pieces import ChainFactory
from skhsn.ising.population import anneal_populations

MAX_PARAMETERS = 5200  # 100 qubits with every pair; time grows with the cube
_LEAST_GAMMA = 0.25  # kinks are too rare below this, and the Hessian barely changes there
_CHAINS = 1024  # one population; fewer misjudge the weights of wells
_SWEEPS_APART = 2


@dataclass(frozen=True)
class Coordinates:
    """The free parameters of machines that are otherwise like `machine`."""

    machine: IsingBatch
    n_gammas: int  # one for each qubit, 1 if they are tied, or 0 if they are fixed

    def __post_init__(self) -> None:
        if self.size > MAX_PARAMETERS:
            raise ValueError(
                f"This takes at most {MAX_PARAMETERS} fields and couplings, got {self.size}. Give "
                "the model a sparser connectivity."
            )

    @property
    def n_classical(self) -> int:
        return self.machine.n_qubits + self.machine.graph.n_edges

    @property
    def size(self) -> int:
        return self.n_classical + self.n_gammas

    def vector(self) -> np.ndarray:
        """The parameters of `machine` itself."""
        own = self.machine
        return np.concatenate([own.b[0], own.couplings[0], own.gamma[0, : self.n_gammas]])

    def ising(self, vectors: np.ndarray) -> IsingBatch:
        """A machine for each row."""
        cuts = [self.machine.n_qubits, self.n_classical]
        b, couplings, gamma = (part.copy() for part in np.hsplit(np.atleast_2d(vectors), cuts))
        gamma = np.zeros(b.shape) + (gamma if self.n_gammas else self.machine.gamma)
        return replace(self.machine, b=b, couplings=couplings, gamma=gamma)

    def fold(self, z: np.ndarray, zz: np.ndarray, x: np.ndarray) -> np.ndarray:
        """Moments as derivatives in the free parameters, along the last axis."""
        x = x.sum(axis=-1, keepdims=True) if self.n_gammas == 1 else x[..., : self.n_gammas]
        return np.concatenate([z, zz, x], axis=-1)


class Response(NamedTuple):
    moments: np.ndarray
    hessian: np.ndarray
    x_variance: np.ndarray  # over paths, for each free gamma
    n_paths: int

    @property
    def gamma_noise(self) -> float:
        """The error of a curvature in gamma, which is a difference of two larger terms."""
        return self.x_variance.sum() / np.sqrt(max(1, len(self.x_variance)) * self.n_paths)

    def inverse(self, ridge: np.ndarray | float, least: float) -> np.ndarray:
        """Of the Hessian plus `ridge`. A curvature in gamma that is lost in noise is `least`."""
        hessian = self.hessian + ridge * np.eye(len(self.hessian))
        return block_inverse(hessian, len(hessian) - len(self.x_variance), self.gamma_noise, least)

    def squared_error(self, inverse: np.ndarray) -> float:
        """What to expect of `moments`, in the metric of the `inverse` Hessian."""
        n_classical = len(inverse) - len(self.x_variance)
        return (n_classical + inverse.diagonal()[n_classical:] @ self.x_variance) / self.n_paths


def measure_response(
    coordinates: Coordinates,
    vector: np.ndarray,
    n_paths: int,
    n_steps: int,
    rng: np.random.Generator,
) -> Response:
    """From about `n_paths` paths of a population that was annealed in `n_steps`."""
    first_gamma = coordinates.n_classical
    raised = np.append(vector[:first_gamma], np.maximum(vector[first_gamma:], _LEAST_GAMMA))
    ising, seeds = coordinates.ising(raised), rng.integers(2**64, size=_CHAINS, dtype=np.uint64)
    chains = ChainFactory(ising).chains(np.zeros(_CHAINS, np.int64), None, seeds)[0]
    anneal_populations(chains, np.array([_CHAINS]), n_steps, rng)
    n_rounds, size = -(-n_paths // _CHAINS), len(vector)
    total, products, kinks = np.zeros(size), np.zeros((size, size)), np.zeros(ising.n_qubits)
    for count in range(n_rounds):
        chains.settle(_SWEEPS_APART)
        statistics = coordinates.fold(*path_moments(chains))
        if not count:
            origin = statistics.mean(axis=0)  # or float32 would lose small variances
        statistics -= origin
        total += statistics.sum(axis=0)
        products += statistics.T @ statistics
        kinks += chains.count_kinks().mean(axis=(0, 2)) / n_rounds
    n_paths = n_rounds * _CHAINS
    mean = total / n_paths
    hessian = (products - n_paths * np.outer(mean, mean)) / (n_paths - size)  # unbiased inverse
    gammas = np.arange(first_gamma, size)
    x_variance = hessian[gammas, gammas]
    hessian[gammas, gammas] += coordinates.fold(np.empty(0), np.empty(0), _bend(kinks, ising))
    odd = vector[first_gamma:] / raised[first_gamma:]  # log Z is even in each gamma
    scale, diagonal = np.append(np.ones(first_gamma), odd), hessian.diagonal().copy()
    hessian *= np.outer(scale, scale)
    np.fill_diagonal(hessian, diagonal)
    return Response((origin + mean) * scale, hessian, x_variance, n_paths)


def path_moments(chains: Chains) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """z, zz and x of each chain's current path, in float32. The chains share one machine."""
    ising, parts = chains.ising, (*chains.overlaps(), chains.count_kinks())
    z, zz, kinks = (from_lanes(part, len(chains.machine)) for part in parts)
    x = transverse_moment(kinks, kink_weight(ising.gamma, ising.n_slices), ising.n_slices)
    return z, zz, x.astype(np.float32)


def block_inverse(matrix: np.ndarray, n_first: int, noise: float, least: float) -> np.ndarray:
    """The inverse of a matrix whose first block is positive definite. What the other block adds to
    it may be lost in `noise`, and in such directions is taken to be `least`."""
    first, cross, last = matrix[:n_first, :n_first], matrix[:n_first, n_first:], matrix[n_first:]
    inverse = np.zeros(matrix.shape)
    inverse[:n_first, :n_first] = solve(first, np.eye(n_first), assume_a="pos")
    regression = inverse[:n_first, :n_first] @ cross
    values, vectors = np.linalg.eigh(last[:, n_first:] - cross.T @ regression)
    directions = np.vstack([-regression @ vectors, vectors])
    return inverse + directions / np.where(values > noise, values, least) @ directions.T


def _bend(kinks: np.ndarray, ising: IsingBatch) -> np.ndarray:
    """The derivative in gamma of `transverse_moment`, at fixed kinks."""
    weight, n_slices = kink_weight(ising.gamma[0], ising.n_slices), ising.n_slices
    if n_slices is None:
        return -kinks / weight**2
    return (1 - weight**2) * (1 - kinks * (1 + weight**-2) / n_slices) / n_slices
