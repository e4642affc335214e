"""The supervised setting: z0 is observed, and the stack models p(y | X)."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import narwhals as nw
import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils import Bunch, Tags

from skhsn._checks import Seed, check_weight
from skhsn._storage import stored
from skhsn.columns import Predictors, Schema, Summary, Table, read_table
from skhsn.estimators import sizing
from skhsn.estimators.base import Data, StackEstimator, first_parameter
from skhsn.estimators.documentation import documented
from skhsn.estimators.models import LayerList
from skhsn.estimators.threads import single_threaded_blas
from skhsn.inference import drawing
from skhsn.layers import Gaussian, Layer, Mixed, QuantumBoltzmann
from skhsn.layers.stack import Rows


@stored
@documented
@dataclass(eq=False, repr=False, kw_only=True)
class ConditionalHSN(LayerList, MultiOutputMixin, RegressorMixin, StackEstimator):
    """A stack below an observed z0, which models correlated targets y given X.

    `layers` are those below X. None is a quantum Boltzmann machine if every column of y has two
    values, a Gaussian with full covariance if all are continuous, and otherwise `layers.Mixed`
    under a Gaussian. `column_types` may name columns of either table; positions count those of y.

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
    binarize: str | float | None = None
    n_bins: int | str = "auto"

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
            Inputs, which the model does not describe. A hole is an input of its own.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            Targets. They may have holes, but every column needs a value.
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

    def predict(self, X: ArrayLike) -> Any:
        """The conditional mean of y; for 0/1 targets the probability of a 1, for labels the mode.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Inputs.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_targets)
            Shaped as y was in `fit`.
        """
        blank, rows = self._inputs(X)
        expected = self._expected(rows, from_prior=True)
        return self._shaped(self.schema_.fill(blank, np.arange(len(expected)), expected, "default"))

    def sample(self, X: ArrayLike, random_state: Seed = None) -> Any:
        """Draw one y for each row of `X`, in the coding of the training targets.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Inputs.
        random_state : int, RandomState, Generator or None, default=None
            None continues the estimator's own stream.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_targets)
            Shaped as y was in `fit`.
        """
        blank, rows = self._inputs(X)
        rng = self._draw_stream(blank.shape[0], random_state)
        with single_threaded_blas():
            numbers = self._decode(drawing.sample(self._posterior(), rows.inputs, rng), rng)
        return self._shaped(self.schema_.build(numbers, "default", blank))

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
        return self._log_likelihood(self._coded(X, y))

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
        if y is None:
            return self._layer_parameters(self._inputs(X)[1], from_prior=True)
        return self._layer_parameters(self._coded(X, y).rows)

    def _layers(self, columns: Summary) -> list[Layer]:
        if self.layers is not None:
            return self._given_layers()
        if all(c.n_levels == 2 for c in columns.columns):
            return [QuantumBoltzmann()]
        output, n_targets = Gaussian(covariance_type="auto").suit(columns), len(columns.columns)
        if isinstance(output, Mixed) and n_targets > 1:
            return [Gaussian(sizing.bridge_size(columns.n_rows, n_targets - 1, 1)), output]
        return [output]

    def _takes_bits(self, table: Table) -> bool:
        return self.layers is not None and super()._takes_bits(table)

    def _learn_schemas(self, data: Data, weight: np.ndarray) -> None:
        assert data.inputs is not None
        own: Any = self.column_types
        others: Any = "auto"
        if isinstance(own, Mapping):
            names = set(data.inputs.names or ()) - set(data.table.names or ())
            others = {key: kind for key, kind in own.items() if key in names}
            own = {key: kind for key, kind in own.items() if key not in names}
        as_bits = self.binarize is not None and self._takes_bits(data.table)
        self.schema_ = Schema.learn(data.table, weight, own, as_bits)
        self.predictors_ = Predictors.learn(data.inputs, weight, others)

    def _read(self, X: Any, y: Any, reset: bool) -> Data:
        if y is None:
            raise ValueError("ConditionalHSN requires y to be passed, but the target y is None.")
        inputs = self._read_X(X, reset)
        table, is_flat = _read_targets(y)
        if table.shape[0] != inputs.shape[0]:
            raise ValueError(f"X has {inputs.shape[0]} rows, but y has {table.shape[0]}.")
        names = np.array(() if is_flat else table.names or ())
        if reset:
            self.target_shape_, self.target_names_ = () if is_flat else table.shape[1:], names
            if any(table.select([j]).empty_rows().all() for j in range(table.shape[1])):
                raise ValueError("Input y contains NaN in every row of a column.")
        if table.shape[1] != (n_targets := int(np.prod(self.target_shape_))):
            raise ValueError(f"y has {table.shape[1]} columns, but the model has {n_targets}.")
        if len(names) and len(self.target_names_) and (names != self.target_names_).any():
            raise ValueError(f"The columns of y must be {self.target_names_.tolist()}, in order.")
        return Data(table, inputs)

    def _inputs(self, X: Any) -> tuple[Table, Rows]:
        """Targets that are all missing, under the index of `X`, and their coded rows."""
        inputs = self._read_X(X, reset=False)
        blank = read_table(np.full((inputs.shape[0], len(self.schema_.columns)), np.nan))
        return replace(blank, index=inputs.index), self._code(Data(blank, inputs)).rows

    def _shaped(self, targets: Any) -> Any:
        if self.target_shape_:
            return targets
        return (
            targets[:, 0]
            if isinstance(targets, np.ndarray)
            else nw.from_native(targets)[:, 0].to_native()
        )


def _read_targets(y: Any) -> tuple[Table, bool]:
    """The table, and whether it was a flat sequence."""
    if (pandas := nw.dependencies.get_pandas()) and isinstance(
        y, pandas.api.extensions.ExtensionArray
    ):
        y = pandas.Series(y)  # NumPy would drop its dtype
    if nw.dependencies.is_into_series(y):
        return read_table(y.to_frame(), "y"), True
    if not (
        sparse.issparse(y) or nw.dependencies.is_into_dataframe(y) or isinstance(y, np.ndarray)
    ):
        y = np.array(y, object) if isinstance(y, list | tuple) else np.asarray(y)
    is_flat = len(y.shape) == 1
    return read_table(y.reshape(-1, 1) if is_flat else y, "y"), is_flat
