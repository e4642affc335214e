"""The supervised setting: z0 is observed, and the stack models p(y | X)."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils import Bunch, Tags, check_array, check_consistent_length
from sklearn.utils.validation import check_is_fitted, validate_data

from skhsn._checks import Seed, check_weight, make_rng
from skhsn._storage import stored
from skhsn.estimators.base import TABLE, Network, first_parameter
from skhsn.estimators.documentation import documented
from skhsn.estimators.models import LayerList
from skhsn.estimators.threads import single_threaded_blas
from skhsn.inference.posterior import Posterior
from skhsn.layers import Gaussian, Layer, QuantumBoltzmann
from skhsn.layers.stack import Rows


@stored
@documented
@dataclass(eq=False, repr=False, kw_only=True)
class ConditionalHSN(LayerList, MultiOutputMixin, RegressorMixin, Network):
    """A stack below an observed z0, which models correlated targets y given X.

    `layers` are those below X. None is a single layer: a quantum Boltzmann machine if every column
    of y has at most two values, otherwise a Gaussian with full covariance.

    Examples
    --------
    >>> from sklearn.datasets import make_multilabel_classification
    >>> from skhsn import ConditionalHSN
    >>> X, y = make_multilabel_classification(random_state=0)
    >>> model = ConditionalHSN(random_state=0).fit(X, y)
    >>> model.predict(X).shape, model.log_likelihood(X, y).shape
    ((100, 5), (100,))
    """

    layers: list[Layer] | None = first_parameter(None)
    binarize: str | float | None = "median"

    __metadata_request__fit = {"X_val": True, "y_val": True}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.regressor_tags.poor_score = True  # `score` is a log-likelihood, not R^2
        return tags

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        *,
        X_val: ArrayLike | None = None,
        y_val: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Train the model, and keep the weights that score best on the validation rows.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Inputs, which the model does not describe and so must be complete.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            Targets. NaN is missing, but every column needs a value.
        X_val, y_val : array-like, default=None
            Validation rows. Without them, `validation_fraction` of the data is held out.
        sample_weight : array-like of shape (n_samples,), default=None
            A weight of 2 acts as a repeated row.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        if (X_val is None) != (y_val is None):
            raise ValueError("X_val and y_val must be given together.")
        return self._fit((X, y), (X_val, y_val), sample_weight, partial=False)

    def partial_fit(
        self, X: ArrayLike, y: ArrayLike, *, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Make one pass over the rows, without validation. The arguments are those of `fit`."""
        return self._fit((X, y), (None, None), sample_weight, partial=True)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The conditional mean of y; for 0/1 targets, the probability of each 1.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Inputs.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_targets)
            Shaped as y was in `fit`.
        """
        means = self._per_row(Posterior.completed, self._inputs(X))
        return self._shaped(self._decode_means(means))

    def sample(self, X: ArrayLike, random_state: Seed = None) -> np.ndarray:
        """Draw one y for each row of `X`, in the coding of the training targets.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Inputs.
        random_state : int, RandomState, Generator or None, default=None
            None takes the estimator's own `random_state`.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_targets)
            Shaped as y was in `fit`.
        """
        inputs = self._inputs(X).inputs
        rng = make_rng(self.random_state if random_state is None else random_state)
        with single_threaded_blas():
            return self._shaped(self._decode(self._posterior().sample(inputs, rng)))

    def log_likelihood(self, X: ArrayLike, y: ArrayLike) -> np.ndarray:
        """The normalised log p(y | X) of each row.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Inputs.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            Targets. NaN is summed or integrated out.

        Returns
        -------
        ndarray of shape (n_samples,)
            In nats.
        """
        return self._log_likelihood(self._rows(X, y))

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The mean of `log_likelihood`, weighted by `sample_weight`."""
        scores = self.log_likelihood(X, y)
        return float(np.average(scores, weights=check_weight(sample_weight, len(scores))))

    def layer_parameters(self, X: ArrayLike, y: ArrayLike | None = None) -> list[Bunch]:
        """Each layer's parameters for each row, as in `HSN.layer_parameters`.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Inputs.
        y : array-like of shape (n_samples,) or (n_samples, n_targets), default=None
            Targets to condition the latent layers on.

        Returns
        -------
        list of Bunch
            One per layer below X.
        """
        return self._layer_parameters(self._inputs(X) if y is None else self._rows(X, y))

    def _layers(self, table: np.ndarray) -> list[Layer]:
        if self.layers is not None:
            return self._given_layers()
        if self.__sklearn_is_fitted__():  # partial_fit goes on with the first batch's choice
            is_binary = self._binary
        else:
            is_binary = all(len(np.unique(column[column == column])) <= 2 for column in table.T)
        return [QuantumBoltzmann() if is_binary else Gaussian(covariance_type="auto")]

    def _read(self, X: Any, y: Any, reset: bool) -> tuple[np.ndarray, Any]:
        if y is None:
            raise ValueError("ConditionalHSN requires y to be passed, but the target y is None.")
        inputs = self._read_inputs(X, reset)
        table = check_array(y, ensure_2d=False, input_name="y", **TABLE)
        table = table.toarray() if sparse.issparse(table) else table
        check_consistent_length(inputs, table)
        names = np.array([str(name) for name in getattr(y, "columns", ())])
        if reset:
            self.target_shape_, self.target_names_ = table.shape[1:], names
        table = table.reshape(len(table), -1)
        if reset and (table != table).all(axis=0).any():
            raise ValueError("Input y contains NaN in every row of a column.")
        if table.shape[1] != (n_targets := int(np.prod(self.target_shape_))):
            raise ValueError(f"y has {table.shape[1]} columns, but the model has {n_targets}.")
        if len(names) and len(self.target_names_) and (names != self.target_names_).any():
            raise ValueError(f"The columns of y must be {self.target_names_.tolist()}, in order.")
        return table, inputs

    def _read_inputs(self, X: Any, reset: bool) -> Any:
        return validate_data(self, X, reset=reset, **TABLE | {"ensure_all_finite": True})

    def _inputs(self, X: Any) -> Rows:
        """Rows whose targets are all missing."""
        check_is_fitted(self)
        inputs = self._read_inputs(X, reset=False)
        return self._code(
            np.full((inputs.shape[0], int(np.prod(self.target_shape_))), np.nan), inputs
        )

    def _shaped(self, targets: np.ndarray) -> np.ndarray:
        return targets.reshape(len(targets), *self.target_shape_)
