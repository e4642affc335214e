"""A single Boltzmann machine. Its hidden qubits are columns that are always missing."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from skhsn._checks import check_count, check_option, check_weight, make_rng
from skhsn._storage import stored
from skhsn.columns import Summary
from skhsn.columns.cells import listing
from skhsn.estimators import settings, shots
from skhsn.estimators.base import Coded, first_parameter
from skhsn.estimators.density import DensityModel
from skhsn.estimators.documentation import documented
from skhsn.estimators.matching import MomentMatching
from skhsn.estimators.threads import single_threaded_blas
from skhsn.inference.training import WeightedRows
from skhsn.layers import Boltzmann, Layer, QuantumBoltzmann
from skhsn.layers.initialisation import principal_components
from skhsn.layers.stack import Rows, Stack


@stored
@documented
@dataclass(eq=False, repr=False, kw_only=True)
class QBM(DensityModel):
    """One quantum Boltzmann machine, with optional hidden qubits.

    It is trained on the likelihood itself or, given shots in the X basis too, by matching the
    moments of both bases: see :ref:`quantum_data`.

    `transform` gives the hidden qubits' means or, without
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

    __metadata_request__fit = {"X_transverse": True}
    _own_attributes = """\
n_transverse_shots_ : int
    Shots in the X basis that the fit used; 0 without `X_transverse`.
"""

    def fit(
        self,
        X: ArrayLike,
        y: Any = None,
        *,
        X_transverse: ArrayLike | None = None,
        X_val: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Train the machine on a table, or learn a Hamiltonian from shots in two bases.

        Ctrl-C, or a sampler that fails, leaves this object fitted with the best weights so far.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Training rows: numbers, text and categories, with holes. Or shots in the Z basis.
        y : None
            Ignored.
        X_transverse : {array-like, sparse matrix} of shape (n_shots, n_features), default=None
            Any number of shots of the same state in the X basis, in the same two values as `X`:
            the higher one is X = +1. They may have holes. The fit then matches moments by Newton's
            method, on all rows. `max_iter` bounds its steps and `alpha` scales a weak prior; it
            has no use for `gamma`, `learning_rate`, `batch_size` or `early_stopping`. For shots
            of a real device choose ``sampler="ctqmc"``, which has no Trotter error.
        X_val : {array-like, sparse matrix} of shape (n_val, n_features), default=None
            Validation rows. Without them, `validation_fraction` of `X` is held out. With
            `X_transverse` they are only scored, for `history_`.
        sample_weight : array-like of shape (n_samples,), default=None
            Of the rows of `X`. Whole numbers are counts: a weight of 2 acts as a repeated row.
            Other weights are relative, and their scale changes nothing.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        if X_transverse is None:
            return super().fit(X, X_val=X_val, sample_weight=sample_weight)
        self._check_two_bases()
        draft, schedule = self._draft(keeps_fit=False), settings.make_schedule(self)
        if schedule.coupling_penalty:
            raise ValueError(
                "With X_transverse every coupling matches its moment, so there is no "
                "coupling_penalty. Pass the graph as connectivity instead."
            )
        rng, data = make_rng(self.random_state), draft._read(X, None, reset=True)
        draft._prepare(data, sample_weight, False, rng)
        shots.check_qubit_columns(draft.schema_, is_cut=self.binarize is not None)
        stack = Stack(draft.coding_, **draft.architecture_)
        measured = draft._two_bases(stack, X, X_transverse, sample_weight)
        if measured.turned:
            warnings.warn(
                f"The mean X of {listing(measured.turned)} is below zero, so their transverse "
                "fields are negative. transverse_fields_ holds their size; b and W are unaffected.",
                stacklevel=2,
            )
        validation = None
        if X_val is not None:
            held_out = draft._coded(X_val).rows
            validation = WeightedRows(held_out, np.ones(len(held_out.values)))
        stack.weights["mean"][:] = stack.output.weights["centre"][:] = measured.z_mean
        draft._n_transverse_shots_ = round(measured.x.weight.sum())

        # Each step must be accurate by itself, which a sampler's training defaults are not.
        with (
            single_threaded_blas(),
            settings.open_sampler(draft.sampler_, stack, rng, training=False) as context,
        ):
            loop = MomentMatching(stack, measured, schedule, context, rng)
            try:
                loop.run(validation)
            finally:
                if loop.n_steps:
                    draft._keep(loop, context.diagnostics(), partial=False)
                    self.__dict__ = draft.__dict__
        return self

    @property
    def n_transverse_shots_(self) -> int:
        """Shots in the X basis that the fit used."""
        check_is_fitted(self)
        return vars(self).get("_n_transverse_shots_", 0)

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

    def _check_two_bases(self) -> None:
        if self._n_hidden():
            raise ValueError(
                "X_transverse needs n_hidden=0: the fit matches each qubit's moments to measured "
                "ones, and hidden qubits have none."
            )
        if not check_option(self.quantum, "quantum", (True, False)) or self.objective == "qelbo":
            raise ValueError(
                'X_transverse is for learning gamma, which quantum=False and objective="qelbo" '
                "hold fixed."
            )

    def _two_bases(self, stack: Stack, X: Any, X_transverse: Any, weight: Any) -> shots.TwoBases:
        coordinates, z = shots.coordinates_of(stack), self._coded(X).rows.values
        try:
            table = self._read_X(X_transverse, reset=False)
        except ValueError as error:
            raise ValueError(f"X_transverse must be a table like X. {error}") from None
        x = self.coding_.encode(shots.transverse_numbers(self.schema_, table))
        both = shots.Shots.of(z, check_weight(weight, len(z))), shots.Shots.of(x)
        return shots.TwoBases(*both, coordinates, [c.name for c in self.schema_.columns])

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

    def _initialise(
        self, stack: Stack, rows: Rows, n_rows: float, rng: np.random.Generator
    ) -> None:
        """An uncoupled hidden qubit is a saddle point, so each starts on a principal component."""
        super()._initialise(stack, rows, n_rows, rng)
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
