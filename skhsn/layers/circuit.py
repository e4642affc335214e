"""A gate-based layer: spins are the outcome of measuring a circuit whose angles a network gives."""

from __future__ import annotations

from collections.abc import Callable
from typing import Self

import numpy as np
from sklearn.utils import gen_batches

from skhsn._checks import check_count
from skhsn._numerics.lanes import LANES
from skhsn._storage import stored
from skhsn.columns import Summary, Trees
from skhsn.layers import state_table
from skhsn.layers.base import Accuracy, Distribution, Layer, Place, Start, Statistic, Training
from skhsn.layers.network import Outputs
from skhsn.layers.state_vector import Ansatz, born_rule

MAX_QUBITS, MAX_DEPTH = 12, 100
# Interference can cancel an outcome exactly, so this share of the probability is spread evenly.
_NOISE = 1e-9
_CELLS_PER_BATCH = 2**18  # circuits times states: bounds the memory, and lets Ctrl-C be heard

# Tuned on validation rows. Priors are precisions, as in `Outputs`.
_FIELD_PRIOR = (10.0, 5.0)  # stronger ties the qubits less to their parent
_ANGLE_PRIOR = (20.0, 60.0)  # stronger keeps them nearer to independent, which suits short tables
_OUTPUT_GAIN, _LATENT_GAIN = 0.55, 1.9  # initial field per unit of loading; more fixes roles early
# A real state stays real in training, and sticks wherever an amplitude would have to pass through
# zero. Complex ones go round. Near pi / 2 the first ring would start with no effect.
_INITIAL_PHASE = 1.0


@stored
class Circuit(Layer):
    """A layer of qubits that are measured at the end of a parameterised circuit.

    The qubits start in ``|+>``. Each round applies RY and RZ to every qubit, and then the
    entangling gate ``exp(-i a Z_i Y_j / 2)`` to each neighbouring pair of a ring. Every angle comes
    from the network above. The state vector is simulated exactly, at a cost of
    ``depth * size * 2**size`` for each row; the estimator's `sampler` plays no part.

    Parameters
    ----------
    size : int, default=None
        Number of qubits, at most 12. The last layer takes its size from the data.
    depth : int, default=3
        Number of rounds, at most 100. More rounds correlate qubits further apart on the ring.

    See Also
    --------
    skhsn.inspection.to_qasm : Export each row's circuit.

    Examples
    --------
    >>> from skhsn.layers import Circuit
    >>> Circuit(4, depth=2)
    Circuit(depth=2, size=4)
    """

    binary = True

    def __init__(self, size: int | None = None, depth: int = 3) -> None:
        self.size = size
        self.depth = depth

    def learn_coding(self, columns: Summary) -> Trees:
        return Trees.learn(columns, MAX_QUBITS)

    def resolve(self, size: int, place: Place) -> Self:
        if size > MAX_QUBITS:
            remedy = "Use fewer columns, levels or bins" if place.is_output else "Lower its size"
            raise ValueError(
                f"A Circuit takes at most {MAX_QUBITS} qubits, got {size}. {remedy}, or use a "
                "QuantumBoltzmann layer."
            )
        depth = check_count(self.depth, "depth", high=MAX_DEPTH)
        return super().resolve(size, place).set_params(depth=depth)

    def build(self, place: Place) -> Distribution:
        assert self.size is not None
        return BornMachine(Ansatz(self.size, self.depth), place.is_output)


class BornMachine(Distribution):
    """The network's outputs are the angles, except that the first RY of each qubit takes a field b.

    Its angle arcsin(tanh b) gives a lone qubit the mean tanh b, as in a Boltzmann layer: a strong
    input saturates it, where a plain angle would turn past the pole and back.
    """

    closed_form = False

    def __init__(self, ansatz: Ansatz, is_output: bool) -> None:
        self.ansatz, self.gain = ansatz, _OUTPUT_GAIN if is_output else _LATENT_GAIN
        n, rate = ansatz.n_qubits, ansatz.depth**-0.5  # the rounds' effects add up
        others = (len(ansatz.gates) - n, *_ANGLE_PRIOR, 0, rate)
        super().__init__(n, Outputs.of((n, *_FIELD_PRIOR, 0, 1), others))

    def initialise(self, start: Start) -> tuple[np.ndarray, np.ndarray]:
        """Independent qubits with the right means, since phases alone change no outcome."""
        mean = start.mean * len(start.rows) / (len(start.rows) + 1)
        bias = np.zeros((self.ansatz.depth, self.ansatz.n_kinds, self.size))
        bias[0, 0], bias[::2, 1], bias[1::2, 1] = np.arctanh(mean), _INITIAL_PHASE, -_INITIAL_PHASE
        return bias.ravel(), self.gain * start.loadings / np.maximum(1 - mean**2, 0.25)

    def log_prob(
        self, theta: np.ndarray, values: np.ndarray, seeds: np.ndarray, accuracy: Accuracy
    ) -> np.ndarray:
        def work(theta: np.ndarray, values: np.ndarray) -> np.ndarray:
            return state_table.log_prob(self._table(theta), values, int(accuracy.blur))

        return self._in_batches(work, theta, values)

    def gradient(
        self, theta: np.ndarray, values: np.ndarray, weight: np.ndarray, training: Training
    ) -> tuple[np.ndarray, None]:
        def work(angles: np.ndarray, values: np.ndarray, weight: np.ndarray) -> np.ndarray:
            states = self.ansatz.amplitudes(angles)
            slope = state_table.log_prob_slope(_chances(states), values, weight)
            return (1 - _NOISE) * self.ansatz.gradient(angles, states, slope)

        angles = self._angles(theta)
        gradient = self._in_batches(work, angles, values, weight)
        gradient[:, : self.size] *= np.cos(angles[:, : self.size])  # the angle's derivative in b
        return gradient, None

    def sample(
        self,
        theta: np.ndarray,
        machine: np.ndarray,
        given: np.ndarray | None,
        seeds: np.ndarray,
        accuracy: Accuracy,
    ) -> np.ndarray:
        def work(machine: np.ndarray, given: np.ndarray, seeds: np.ndarray) -> np.ndarray:
            used, row = np.unique(machine, return_inverse=True)
            return state_table.sample(self._table(theta[used])[row], given, seeds)

        free = np.zeros((1, self.size), np.int8)
        return self._in_batches(work, machine, free if given is None else given, seeds)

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
        def work(theta: np.ndarray, values: np.ndarray) -> np.ndarray:
            return state_table.expectation(self._table(theta), values, statistic)

        return self._in_batches(work, theta, values)

    def share(self, theta: np.ndarray, accuracy: Accuracy) -> state_table.SharedTable:
        return state_table.SharedTable(self, theta, accuracy, self._in_batches(self._table, theta))

    def describe(self, theta: np.ndarray) -> dict[str, np.ndarray]:
        return {"angles": self._angles(theta).reshape(len(theta), self.ansatz.depth, -1, self.size)}

    def floats_per_machine(self) -> int:
        return 2**self.size

    def _angles(self, theta: np.ndarray) -> np.ndarray:
        fields, others = np.hsplit(theta, [self.size])
        return np.hstack([2 * np.arctan(np.tanh(fields / 2)), others])  # exact at the poles too

    def _table(self, theta: np.ndarray) -> np.ndarray:
        return np.log(_chances(self.ansatz.amplitudes(self._angles(theta))))

    def _in_batches(self, work: Callable[..., np.ndarray], *arrays: np.ndarray) -> np.ndarray:
        """Split along the first axis. An array of one row serves every batch."""
        batches = gen_batches(len(arrays[0]), max(LANES, _CELLS_PER_BATCH >> self.size))
        return np.concatenate([work(*(a[b] if len(a) > 1 else a for a in arrays)) for b in batches])


def _chances(states: np.ndarray) -> np.ndarray:
    return (1 - _NOISE) * born_rule(states) + _NOISE / states.shape[2]
