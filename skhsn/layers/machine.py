"""A Boltzmann layer's distribution: network outputs as Hamiltonians, and gradients back to them.

The outputs are the fields on centred spins, then gamma's logits, then any conditional couplings.
Centring (s minus its mean in the data) lets a coupling change without moving the means.
"""

from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.special import expit, logit

from skhsn._numerics.resampling import thin
from skhsn.ising import Graph, IsingBatch, Moments, Problems
from skhsn.layers import measurement
from skhsn.layers.base import Accuracy, Distribution, Start, Training
from skhsn.layers.network import Outputs
from skhsn.layers.weights import Weight
from skhsn.samplers.base import Context

_CONTINUOUS_GAMMA_CEILING = 10
# Precisions of the priors on (the part common to all parents, the part that varies with them).
_FIELD_PRIOR = (10.0, 5.0)
_GAMMA_PRIOR = (1.0, 10.0)
_COUPLING_PRIOR = (50.0, 60.0)
# Initial field per unit of loading.
_OUTPUT_GAIN = 0.55
_LATENT_GAIN = 1.9
_LATENT_RATE = 0.2  # a latent layer that learns as fast as the output abandons states early


def gamma_ceiling(n_slices: int | None) -> int:
    """Beyond T, training exploits the discretisation, and the parameters are no longer a QBM's."""
    return n_slices or _CONTINUOUS_GAMMA_CEILING


class BoltzmannMachine(Distribution):
    def __init__(
        self,
        graph: Graph,
        shares_couplings: bool,
        is_output: bool,
        n_slices: int | None,
        gamma: float,
        learn_gamma: bool,
    ) -> None:
        n, n_edges = graph.n_qubits, graph.n_edges
        self.graph, self.shares_couplings, self.is_output = graph, shares_couplings, is_output
        self.n_slices, self.gamma, self.learn_gamma = n_slices, gamma, learn_gamma
        self.n_local = 2 * n if learn_gamma else n
        # A field sums over all of a qubit's couplings, so each must move less.
        rate = (8 / max(8, 2 * n_edges / n)) ** 0.5
        outputs = Outputs.of(
            (n, *_FIELD_PRIOR, 0, 1),
            (n * learn_gamma, *_GAMMA_PRIOR, 0, 1),
            (0 if shares_couplings else n_edges, *_COUPLING_PRIOR, is_output, rate),
        )
        if not is_output:
            outputs = outputs._replace(rate=outputs.rate * _LATENT_RATE)
        super().__init__(n, outputs)
        self.declared = {"centre": Weight((n,), rate=0)}
        if shares_couplings:
            self.declared["couplings"] = Weight((1, n_edges), _COUPLING_PRIOR[0], is_output, rate)

    def initialise(self, start: Start) -> tuple[np.ndarray, np.ndarray]:
        mean = start.mean * len(start.rows) / (len(start.rows) + 1)
        self.weights["centre"][:] = mean
        bias = np.zeros(len(self.outputs.rate))
        bias[: self.size] = np.arctanh(mean)
        if self.learn_gamma:
            bias[self.size : self.n_local] = logit(self.gamma / gamma_ceiling(self.n_slices))
        gain = _OUTPUT_GAIN if self.is_output else _LATENT_GAIN
        return bias, gain * start.loadings / np.maximum(1 - mean**2, 0.25)

    @cached_property
    def _pull(self) -> sparse.csr_array | np.ndarray:
        """The matrix (n_qubits, n_edges) that maps couplings to the centre's field W c."""
        graph, centre = self.graph, self.weights["centre"]
        start, neighbour, edge = graph.adjacency
        pull = sparse.csr_array((centre[neighbour], edge, start), (self.size, graph.n_edges))
        return pull.toarray() if self.size <= 32 else pull

    def ising(self, theta: np.ndarray) -> IsingBatch:
        n = self.size
        shared = self.shares_couplings
        couplings = self.weights["couplings"] if shared else theta[:, self.n_local :].copy()
        if self.learn_gamma:
            gamma = gamma_ceiling(self.n_slices) * expit(np.maximum(theta[:, n : 2 * n], -20))
        else:
            gamma = np.full((len(theta), n), float(self.gamma))
        b = np.subtract(theta[:, :n], (self._pull @ couplings.T).T, order="C")
        return IsingBatch(self.graph, b, couplings, gamma, self.n_slices, self.weights["centre"])

    def prepare(self, context: Context) -> None:
        context.prepare(self.graph, self.n_slices)

    def is_tabulated(self, n_machines: int, accuracy: Accuracy) -> bool:
        return measurement.is_tabulated(self.size, self.n_slices, n_machines, accuracy)

    def annealing_steps(self, theta: np.ndarray) -> int:
        variance = 1 - self.weights["centre"] ** 2
        squares = (self.ising(theta).couplings ** 2).mean(axis=0)
        spread = np.sqrt(squares @ (variance[self.graph.first] * variance[self.graph.second]))
        return int(min(12 + 8 * np.nan_to_num(spread), 256))

    def log_prob(
        self, theta: np.ndarray, values: np.ndarray, seeds: np.ndarray, accuracy: Accuracy
    ) -> np.ndarray:
        return measurement.log_prob(self.ising(theta), values, seeds, accuracy)

    def sample(
        self,
        theta: np.ndarray,
        machine: np.ndarray,
        given: np.ndarray | None,
        seeds: np.ndarray,
        accuracy: Accuracy,
    ) -> np.ndarray:
        clamp = np.zeros(self.size, np.int8) if given is None else given
        return measurement.sample(self.ising(theta), machine, clamp, seeds, accuracy)

    def mean(
        self, theta: np.ndarray, values: np.ndarray, seeds: np.ndarray, accuracy: Accuracy
    ) -> np.ndarray:
        return measurement.mean(self.ising(theta), values, seeds, accuracy)

    def gradient(
        self, theta: np.ndarray, values: np.ndarray, weight: np.ndarray, training: Training
    ) -> tuple[np.ndarray, None]:
        ising, problems = self.ising(theta), _problems(values, weight, training)
        if training.bound:
            z, zz, x = _bound_contrast(ising, problems, training.context)
        else:
            z, zz, x = training.context.contrast(ising, problems)
        parts = [z]
        if self.learn_gamma:
            parts.append(x * ising.gamma * (1 - ising.gamma / gamma_ceiling(self.n_slices)))
        if self.shares_couplings:
            self.gradients["couplings"][:] = zz - z.sum(axis=0) @ self._pull
        else:
            parts.append(zz - z @ self._pull)
        return np.concatenate(parts, axis=1), None

    def describe(self, theta: np.ndarray) -> dict[str, np.ndarray]:
        ising = self.ising(theta)
        return {"b": ising.b, "W": ising.couplings, "gamma": ising.gamma}

    def present(self, parameters: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return parameters | {"W": self.graph.to_dense(parameters["W"])}


def _problems(values: np.ndarray, weight: np.ndarray, training: Training) -> Problems:
    """The weighted (machine, value) pairs, thinned unless the sampler is exact."""
    flat = weight.ravel()
    if training.context.exact:
        kept = np.flatnonzero(flat)
        kept_weight = flat[kept]
    else:
        kept, kept_weight = thin(flat, training.n_draws, training.rng)
    machine, value = np.divmod(kept, weight.shape[1])
    return Problems(machine, values[machine if len(values) > 1 else 0, value], kept_weight)


def _bound_contrast(ising: IsingBatch, problems: Problems, context: Context) -> Moments:
    """The gradient of Eq. 7, where a clamp pins a qubit's whole world-line."""
    pinned = measurement.pin_clamped(ising, problems.machine, problems.clamp)
    z, zz, _ = context.moments(pinned, problems._replace(machine=np.arange(pinned.n_machines)))
    total = ising.zero_moments()
    np.add.at(total.z, problems.machine, z)
    np.add.at(total.zz, ising.coupling_rows(problems.machine)[: len(zz)], zz)
    return total.minus(context.moments(ising, problems.released()))
