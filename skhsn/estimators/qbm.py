"""A single Boltzmann machine. Its hidden qubits are columns that are always missing."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from skhsn._checks import check_count, check_option
from skhsn._storage import stored
from skhsn.columns import Summary
from skhsn.estimators.base import Coded, first_parameter
from skhsn.estimators.density import DensityModel
from skhsn.estimators.documentation import documented
from skhsn.layers import Boltzmann, Layer, QuantumBoltzmann
from skhsn.layers.initialisation import principal_components
from skhsn.layers.stack import Rows, Stack


@stored
@documented
@dataclass(eq=False, repr=False, kw_only=True)
class QBM(DensityModel):
    """One quantum Boltzmann machine, with optional hidden qubits.

    It is trained on the likelihood itself. `transform` gives the hidden qubits' means or, without
    hidden qubits, each visible qubit's local field ``b + W s``. The learned Hamiltonian is in
    `biases_`, `couplings_` and `transverse_fields_`, with the hidden qubits last.

    Examples
    --------
    >>> from skhsn import QBM
    >>> from skhsn.datasets import make_prototypes
    >>> QBM(n_hidden=2, random_state=0).fit(make_prototypes(100, random_state=0)).couplings_.shape
    (10, 10)
    """

    n_hidden: int = first_parameter(0)
    quantum: bool = True
    gamma: float = 0.5
    tie_gamma: bool = False
    connectivity: Any = None
    binarize: str | float | None = None
    n_bins: int | str = "auto"
    hidden_layer_sizes: tuple[int, ...] | str = field(default=(), init=False)  # it has no network
    activation: str = field(default="tanh", init=False)

    @property
    def biases_(self) -> np.ndarray:
        """The fields b, of shape (n_qubits,)."""
        return self._hamiltonian()["b"][0]

    @property
    def couplings_(self) -> np.ndarray:
        """The couplings W, symmetric, of shape (n_qubits, n_qubits)."""
        return self._stack().output.present(self._hamiltonian())["W"][0]

    @property
    def transverse_fields_(self) -> np.ndarray:
        """The fields gamma, of shape (n_qubits,). Small data barely identify them."""
        return self._hamiltonian()["gamma"][0]

    def _hamiltonian(self) -> dict[str, np.ndarray]:
        stack = self._stack()
        return stack.output.describe(stack.decoders[0].forward(np.empty((1, 0)))[0])

    def _layers(self, columns: Summary) -> list[Layer]:
        if check_option(self.quantum, "quantum", (True, False)):
            return [
                QuantumBoltzmann(
                    connectivity=self.connectivity, gamma=self.gamma, tie_gamma=self.tie_gamma
                )
            ]
        return [Boltzmann(connectivity=self.connectivity)]

    def _n_hidden(self) -> int:
        return check_count(self.n_hidden, "n_hidden", low=0)

    def _initialise(self, stack: Stack, rows: Rows, rng: np.random.Generator) -> None:
        """An uncoupled hidden qubit is a saddle point, so each starts on a principal component."""
        super()._initialise(stack, rows, rng)
        layer: Any = stack.output
        axes, spread = principal_components(stack.centred(rows.values), self._n_free, rng)
        loadings = 0.3 * spread[:, None] * axes + rng.normal(0, 0.03, axes.shape)
        hidden = layer.graph.second - (layer.size - self._n_free)
        edges = np.flatnonzero(hidden >= 0)
        layer.weights["couplings"][0, edges] = loadings[hidden[edges], layer.graph.first[edges]]

    @property
    def _n_free(self) -> int:
        return int((self.coding_.unit_columns < 0).sum())

    @property
    def _n_features_out(self) -> int:
        return self._n_free or self.coding_.size

    def _embed(self, coded: Coded) -> np.ndarray:
        spins = coded.rows.values.astype(np.float64)
        if (holed := ~spins.all(axis=1)).any():
            rows = coded.rows.take(np.flatnonzero(holed))
            spins[holed] = self._per_row(
                lambda post, part: post.expectation(part, np.positive), rows
            )
        variance = np.maximum(1 - spins**2, 0)
        if self._n_free:
            return np.stack([spins.clip(-1, 1), np.sqrt(variance)], axis=1)[..., -self._n_free :]
        W = self.couplings_
        return np.stack([self.biases_ + spins @ W, np.sqrt(variance @ W**2)], axis=1)
