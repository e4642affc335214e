"""A Boltzmann layer's distribution: network outputs as Hamiltonians, and gradients back to them.

The outputs are the fields on centred spins, then gamma's logits, then any conditional couplings.
Centring (s minus its mean in the data) lets a coupling change without moving the means.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import logit

from skhsn._numerics.resampling import systematic, thin
from skhsn.ising import Graph, IsingBatch, Moments, Problems, tables
from skhsn.ising.batch import Family
from skhsn.layers import gamma_prior, measurement, surplus
from skhsn.layers.balance import settled, stiff_directions
from skhsn.layers.base import Accuracy, Distribution, SharedMachines, Start, Statistic, Training
from skhsn.layers.measurement import OwnMachines, TrainingMachines
from skhsn.layers.network import Outputs
from skhsn.layers.sparsity import CouplingPenalty, constrained_pairs, residual_variances
from skhsn.layers.weights import Weight
from skhsn.samplers.base import Context

_CONTINUOUS_GAMMA_CEILING = 10
# Precisions of the priors on (the part common to all parents, the part that varies with them).
_FIELD_PRIOR = (10.0, 5.0)
_GAMMA_PRIOR = (0.0, 30.0)  # nothing holds gamma at its start
_COUPLING_PRIOR = (50.0, 60.0)
_CONDITIONAL_PENALTY = 0.4  # in standard errors, on a crowded graph; more shrinks real couplings
_CHEAP_EDGES = 400  # with more of its own, a machine's couplings take most of a step's time
_LEAST_LONE_PACE = 0.2  # less is steadier, and needs more steps
_LEAST_SPREAD = 0.15  # less lets the couplings of the rarest qubits jump about
# Initial field per unit of loading.
_OUTPUT_GAIN = 0.55
_LATENT_GAIN = 1.9
_GAMMA_RATE = 3.0  # under a network; slower, a short fit ends before an unsupported field fades
_SUREST_START = 2048  # rows; a larger field would be slow to undo
_LATENT_RATE = 0.2  # a latent layer that learns as fast as the output abandons states early


def gamma_ceiling(n_slices: int | None) -> int:
    """Beyond T, training exploits the discretisation, and the parameters are no longer a QBM's."""
    return n_slices or _CONTINUOUS_GAMMA_CEILING


class BoltzmannMachine(Distribution):
    closed_form = False

    def __init__(
        self,
        graph: Graph,
        shares_couplings: bool,
        is_output: bool,
        n_slices: int | None,
        gamma: float,
        learn_gamma: bool,
        has_parent: bool,
        variances: np.ndarray,
        n_hidden: int = 0,
        tie_gamma: bool = False,
    ) -> None:
        n, n_edges = graph.n_qubits, graph.n_edges
        self.graph, self.shares_couplings, self.is_output = graph, shares_couplings, is_output
        self.n_slices, self.gamma, self.learn_gamma = n_slices, gamma, learn_gamma
        self.family = Family(shares_couplings, shares_fields=not has_parent)
        self.n_hidden, self.tie_gamma = n_hidden, tie_gamma
        self.n_local = n + learn_gamma * (1 if tie_gamma else n)
        outputs, couplings = _declarations(
            graph, variances, self.n_local - n, has_parent, is_output
        )
        if not shares_couplings:
            # Each of these couplings moves with a whole row of weights.
            couplings.rate[:] *= _crowding(graph)
            outputs = Outputs(*map(np.concatenate, zip(outputs, couplings, strict=True)))
        if not is_output:
            outputs = outputs._replace(rate=outputs.rate * _LATENT_RATE)
        super().__init__(n, outputs)
        self.row_cost = 1 if shares_couplings else max(1, n_edges / _CHEAP_EDGES)
        self._recent: TrainingMachines | None = None
        self._age, self._weighed = 0, np.empty(0)
        self._penalty: CouplingPenalty | None = None
        self._centring: tuple[np.ndarray, Any] | None = None
        self.declared = {"centre": Weight((n,), rate=0)}
        if shares_couplings:
            precision, _, sparsity, rate = couplings
            self.declared["couplings"] = Weight((1, n_edges), precision, sparsity, rate)

    def initialise(self, start: Start) -> tuple[np.ndarray, np.ndarray]:
        mean = start.mean / (1 + 1 / min(start.n_rows, _SUREST_START))
        self.weights["centre"][:] = mean
        if self.is_output:
            exempt = constrained_pairs(self.graph, start.rows)
            self._penalty = CouplingPenalty(self.graph, exempt, self.n_hidden)
        bias = np.zeros(len(self.outputs.rate))
        bias[: self.size] = np.arctanh(mean)
        if self.learn_gamma:
            bias[self.size : self.n_local] = logit(self.gamma / gamma_ceiling(self.n_slices))
        gain = _OUTPUT_GAIN if self.is_output else _LATENT_GAIN
        return bias, gain * start.loadings / np.maximum(1 - mean**2, 0.25)

    @property
    def _centre_field(self) -> Any:
        """The matrix (n_qubits, n_edges) that maps couplings to the centre's field W c."""
        graph, centre = self.graph, self.weights["centre"]
        if self._centring is None or (self._centring[0] != centre).any():
            start, neighbour, edge = graph.adjacency
            matrix = sparse.csr_array((centre[neighbour], edge, start), (self.size, graph.n_edges))
            self._centring = centre.copy(), matrix.toarray() if self.size <= 32 else matrix
        return self._centring[1]

    def ising(self, theta: np.ndarray) -> IsingBatch:
        n = self.size
        shared = self.shares_couplings
        couplings = self.weights["couplings"] if shared else theta[:, self.n_local :].copy()
        if self.learn_gamma:
            logits = theta[:, n : self.n_local].repeat(n if self.tie_gamma else 1, axis=1)
            gamma = gamma_ceiling(self.n_slices) / (1 + np.exp(-np.maximum(logits, -20)))
        else:
            gamma = np.full((len(theta), n), float(self.gamma))
        b = np.subtract(theta[:, :n], (self._centre_field @ couplings.T).T, order="C")
        centre = self.weights["centre"]
        return IsingBatch(self.graph, b, couplings, gamma, self.n_slices, centre, self.family)

    def adopt(self, ising: IsingBatch) -> np.ndarray:
        """Take a machine's couplings as the shared ones, and return the `theta` that gives it."""
        self.weights["couplings"][:] = ising.couplings
        logits = logit(ising.gamma[0, : self.n_local - self.size] / gamma_ceiling(self.n_slices))
        return np.append(ising.b[0] + self._centre_field @ ising.couplings[0], logits)

    def prepare(self, context: Context) -> None:
        """Let the sampler refuse this layer before training starts."""
        context.prepare(self.graph, self.n_slices)

    def log_prob(
        self, theta: np.ndarray, values: np.ndarray, seeds: np.ndarray, accuracy: Accuracy
    ) -> np.ndarray:
        return self._measure(theta, accuracy).log_prob(values, seeds)

    def sample(
        self,
        theta: np.ndarray,
        machine: np.ndarray,
        given: np.ndarray | None,
        seeds: np.ndarray,
        accuracy: Accuracy,
    ) -> np.ndarray:
        return self._measure(theta, accuracy).sample(machine, given, seeds)

    def mean(
        self, theta: np.ndarray, values: np.ndarray, seeds: np.ndarray, accuracy: Accuracy
    ) -> np.ndarray:
        return self.expectation(theta, values, seeds, accuracy, np.positive)

    def expectation(
        self,
        theta: np.ndarray,
        values: np.ndarray,
        seeds: np.ndarray,
        accuracy: Accuracy,
        statistic: Statistic,
    ) -> np.ndarray:
        return self._measure(theta, accuracy).expectation(values, seeds, statistic)

    def share(self, theta: np.ndarray, accuracy: Accuracy) -> SharedMachines:
        return measurement.share(self, theta, accuracy, self.ising(theta))

    def weigh(
        self, theta: np.ndarray, values: np.ndarray, seeds: np.ndarray, training: Training
    ) -> np.ndarray:
        is_exact = training.context.exact or surplus.applies(
            values, self.n_slices, len(theta), training
        )
        if self._recent is None or is_exact or self._age % training.lifetime == 0:
            ising = self.ising(theta)
            ising = replace(ising, couplings=ising.couplings.copy())  # the weights will move on
            self._recent, self._weighed = TrainingMachines(ising, is_exact), theta
        self._age += 1
        return self._recent.weigh(values, seeds, training.bound)

    def slope(self, theta: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Of the classical pseudolikelihood, in the fields alone."""
        ising, spins = self.ising(theta), values[:, 0]
        filled = np.where(spins, spins, ising.centre)
        if self.shares_couplings:
            fields = ising.b + filled @ self.graph.to_dense(ising.couplings[0])
        else:
            fields = ising.b + (self.graph.to_dense(ising.couplings) @ filled[..., None])[..., 0]
        slope = spins - np.abs(spins) * np.tanh(fields)
        return np.pad(slope, ((0, 0), (0, theta.shape[1] - self.size)))

    def floats_per_machine(self) -> int:
        return measurement.floats_per_machine(self.size, self.n_slices)

    def _measure(self, theta: np.ndarray, accuracy: Accuracy) -> OwnMachines:
        return OwnMachines(self.ising(theta), accuracy, self.ising(self.typical_theta()))

    def gradient(
        self, theta: np.ndarray, values: np.ndarray, weight: np.ndarray, training: Training
    ) -> tuple[np.ndarray, None]:
        ising = self.ising(theta)
        has_surplus = surplus.applies(values, self.n_slices, len(theta), training)
        is_penalised = self.shares_couplings and self.is_output and training.chooses_penalty
        if is_penalised or not has_surplus:
            problems = _problems(values, weight, training)
        if has_surplus:
            table = self._recent.table if self._recent and theta is self._weighed else None
            table = tables.log_tables(ising) if table is None else table
            z, zz, x = surplus.contrast(ising, table, values, weight, training)
        elif training.bound:
            z, zz, x = _bound_contrast(ising, problems, training.context)
        else:
            z, zz, x = training.context.contrast(ising, problems)
        parts = [z]
        if self.learn_gamma:
            gamma, mass = ising.gamma, weight.sum(axis=1, keepdims=True)
            is_noisy = not (has_surplus or training.context.exact)
            pull = gamma_prior.pull(gamma, training.n_rows, self.family.shares_fields, is_noisy)
            slope = (x - training.alpha * mass * pull) * gamma
            slope *= 1 - gamma / gamma_ceiling(self.n_slices)
            parts.append(slope.sum(axis=1, keepdims=True) if self.tie_gamma else slope)
        if not self.shares_couplings:
            return np.concatenate([*parts, zz - z @ self._centre_field], axis=1), None
        np.subtract(zz, z.sum(axis=0) @ self._centre_field, out=self.gradients["couplings"])
        if is_penalised:
            self._penalise(theta[:, : self.size], problems, training.n_rows)
        return np.concatenate(parts, axis=1), None

    def automatic_penalty(self, n_rows: float) -> float:
        """Shared couplings each get a penalty of their own instead. One for all would loosen the
        table's constraints, if it has any."""
        if self.shares_couplings or (self._penalty and len(self._penalty.exempt)):
            return 0.0
        return _CONDITIONAL_PENALTY * (1 - _crowding(self.graph)) / n_rows**0.5

    def _penalise(self, fields: np.ndarray, problems: Problems, n_rows: float) -> None:
        self._penalty = self._penalty or CouplingPenalty(self.graph, n_hidden=self.n_hidden)
        couplings, gradient, slopes = (
            part["couplings"][0] for part in (self.weights, self.gradients, self.penalties)
        )
        variances = residual_variances(fields, self.weights["centre"], problems)
        self._penalty.update(couplings, gradient, slopes, variances, n_rows)

    def finish(
        self,
        theta: np.ndarray,
        values: np.ndarray,
        weight: np.ndarray,
        n_steps: int,
        training: Training,
    ) -> np.ndarray:
        is_steady = surplus.applies(values[None], self.n_slices, 1, training)
        if is_steady or training.bound or not training.context.is_local:
            return theta
        n, couplings = self.size, self.weights["couplings"][0]
        kept, unpenalised = np.flatnonzero(couplings), training._replace(chooses_penalty=False)

        def adopt(weights: np.ndarray) -> np.ndarray:
            couplings[kept] = weights[n:]
            return np.append(weights[:n], theta[n:])

        def gradient(weights: np.ndarray) -> np.ndarray:
            d_theta, _ = self.gradient(
                adopt(weights)[None], values[None], weight[None], unpenalised
            )
            return np.append(d_theta[0, :n], self.gradients["couplings"][0, kept])

        typical = values[systematic(weight, training.n_draws, training.rng.random())]
        spins = (typical - self.weights["centre"]) * (typical != 0)
        directions = stiff_directions(self.graph, kept, spins)
        return adopt(settled(np.append(theta[:n], couplings[kept]), directions, gradient, n_steps))

    def describe(self, theta: np.ndarray) -> dict[str, np.ndarray]:
        ising = self.ising(theta)
        return {"b": ising.b, "W": ising.couplings, "gamma": ising.gamma}

    def present(self, parameters: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return parameters | {"W": self.graph.to_dense(parameters["W"])}


def _crowding(graph: Graph) -> float:
    """A field sums over all of a qubit's couplings, so each must move less."""
    return (8 / max(8, 2 * graph.n_edges / graph.n_qubits)) ** 0.5


def _declarations(
    graph: Graph, variances: np.ndarray, n_gammas: int, has_parent: bool, is_output: bool
) -> tuple[Outputs, Outputs]:
    """How the fields and gammas are trained, and how the couplings are.

    A rare qubit's weights do little per unit, so their priors are wider.
    """
    # Steps are shorter where no latent layer takes the collective modes, in which all weights move
    # together.
    crowding = _crowding(graph)
    pace = max(crowding**1.5, _LEAST_LONE_PACE) if is_output and not has_parent else 1
    local = Outputs.of(
        (graph.n_qubits, *_FIELD_PRIOR, 0, pace),
        (n_gammas, *_GAMMA_PRIOR, 0, _GAMMA_RATE if has_parent else 1),
    )
    local.offset_precision[: graph.n_qubits] *= variances
    couplings = Outputs.of((graph.n_edges, *_COUPLING_PRIOR, is_output, pace * crowding))
    pair_variances = variances[graph.first] * variances[graph.second]
    couplings.offset_precision[:] *= pair_variances
    if has_parent:
        couplings.rate[:] /= np.maximum(np.sqrt(pair_variances), _LEAST_SPREAD)
    return local, couplings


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
    return total.minus(context.free_moments(ising, problems))
