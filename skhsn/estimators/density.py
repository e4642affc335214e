"""The methods of the unsupervised models."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn import get_config
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import Bunch, Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from skhsn._checks import Seed, check_count, check_number, check_option, check_weight, make_rng
from skhsn.estimators.base import TABLE, Network
from skhsn.estimators.threads import single_threaded_blas
from skhsn.inference.posterior import Posterior

_ABC_HAMMING, _ABC_BANDWIDTH = 2, 0.1
_PARTICLES_WHEN_GIVEN = 16  # times the usual: they limit how varied conditional draws can be


@dataclass(eq=False, repr=False, kw_only=True)
class DensityModel(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Network):
    abc_delta: float | str = "auto"

    __metadata_request__fit = {"X_val": True}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "density_estimator"
        tags.input_tags.allow_nan = True
        return tags

    def fit(
        self,
        X: ArrayLike,
        y: Any = None,
        *,
        X_val: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Train the model, and keep the weights that score best on the validation rows.

        Ctrl-C, or a sampler that fails, leaves this object fitted with the best weights so far.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Training rows. NaN is missing.
        y : None
            Ignored.
        X_val : {array-like, sparse matrix} of shape (n_val, n_features), default=None
            Validation rows. Without them, `validation_fraction` of `X` is held out.
        sample_weight : array-like of shape (n_samples,), default=None
            Whole numbers are counts: a weight of 2 acts as a repeated row. Other weights are
            relative, and are scaled to average between 1 and 2.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        return self._fit((X, None), (X_val, None), sample_weight, partial=False)

    def partial_fit(
        self, X: ArrayLike, y: Any = None, *, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Make one pass over `X`, without validation. The first call fixes the columns' coding.

        That call needs at least 10 rows, which should be typical of the rest.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Training rows. NaN is missing.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            As in `fit`.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        return self._fit((X, None), (None, None), sample_weight, partial=True)

    def log_likelihood(self, X: ArrayLike) -> np.ndarray:
        """The normalised log-probability, or log-density, of each row.

        Beyond the exact range this is the conservative estimate, which errs low.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            NaN is summed or integrated out.

        Returns
        -------
        ndarray of shape (n_samples,)
            In nats.
        """
        return self._log_likelihood(self._rows(X))

    def score_samples(self, X: ArrayLike) -> np.ndarray:
        """The ABC log-likelihood of each row, at tolerance `abc_delta`.

        It rewards models that are too sharp, so select models by `log_likelihood`.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            NaN is summed or integrated out.

        Returns
        -------
        ndarray of shape (n_samples,)
            For binary data, the log of the chance that a sample differs from the row in at most
            `abc_delta` columns. For continuous data, the log-density after Gaussian smoothing.
        """
        rows, delta = self._rows(X), self.abc_delta
        if isinstance(delta, str):
            delta = _ABC_HAMMING if self._binary else _ABC_BANDWIDTH
        self._check_scoring()
        return self._log_likelihood(rows, blur=delta)

    def score(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None) -> float:
        """The mean of `score_samples`.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows to score.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights of the mean.

        Returns
        -------
        float
            Higher is better.
        """
        scores = self.score_samples(X)
        return float(np.average(scores, weights=check_weight(sample_weight, len(scores))))

    def transform(self, X: ArrayLike) -> np.ndarray:
        """The posterior mean of z0, which lies in [-1, 1] for spins.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            NaN is summed or integrated out.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            The embedding.
        """
        return self._embed(self._rows(X))

    def impute(self, X: ArrayLike) -> np.ndarray:
        """A copy of `X` with each NaN at its posterior mean.

        For a 0/1 column that is the probability of a 1; compare with ``thresholds_`` to decide.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows with holes.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            Dense float64, or a frame under `set_output`. Observed cells are unchanged.
        """
        check_is_fitted(self)
        table, _ = self._read(X, None, reset=False)
        filled = _dense(table)
        if (holed := np.isnan(filled).any(axis=1)).any():
            part = filled[holed]
            means = self._per_row(Posterior.completed, self._code(part, None), conservative=False)
            filled[holed] = np.where(np.isnan(part), self._decode_means(means), part)
        return self._as_table(filled, X)

    def sample(
        self, n_samples: int = 1, random_state: Seed = None, *, given: ArrayLike | None = None
    ) -> np.ndarray:
        """Draw rows from the model, in the coding of the training data.

        Parameters
        ----------
        n_samples : int, default=1
            Number of rows.
        random_state : int, RandomState, Generator or None, default=None
            None takes the estimator's own `random_state`.
        given : array-like of shape (n_features,) or (1, n_features), default=None
            A row to condition on, with NaN in the cells to draw.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            A frame under `set_output`. A column that was cut takes the median of either side.
        """
        check_is_fitted(self)
        n_samples = check_count(n_samples, "n_samples")
        rng = make_rng(self.random_state if random_state is None else random_state)
        row = None if given is None else self._read_row(given)
        with single_threaded_blas():
            if row is None or np.isnan(row).all():
                draws = self._posterior().sample(np.empty((n_samples, 0)), rng)
                return self._as_table(self._decode(draws))
            coded = self._code(row, None)
            options = {"conservative": False, "from_prior": self._is_vague(coded)[0]}
            posterior = self._posterior(_PARTICLES_WHEN_GIVEN, **options)
            draws = self._decode(posterior.sample_given(coded, n_samples, rng))
        known = ~np.isnan(row[0])
        if not np.array_equal(draws[0, known], row[0, known]):
            draws = np.where(known, row, draws)
        return self._as_table(draws)

    def layer_parameters(self, X: ArrayLike) -> list[Bunch]:
        """Each layer's parameters for each row, averaged over the posterior of the layer above.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            NaN is summed or integrated out.

        Returns
        -------
        list of Bunch
            One per layer, z0 first, of arrays whose first axis is the rows: ``b``, ``W`` and
            ``gamma`` as in `TransverseIsing`, or ``mean`` and ``covariance`` in the data's units.
            What is the same for every row is a read-only view.
        """
        return self._layer_parameters(self._rows(X))

    @property
    def _n_features_out(self) -> int:
        return self.architecture_["layers"][0].size

    def _embed(self, rows: Any) -> np.ndarray:
        return self._per_row(Posterior.embedding, rows, conservative=False)

    def _read(self, X: Any, y: Any, reset: bool) -> tuple[Any, None]:
        return validate_data(self, X, reset=reset, **TABLE), None

    def _read_row(self, given: Any) -> np.ndarray:
        if (
            np.ndim(given) == 1
            and hasattr(given, "to_frame")
            and hasattr(self, "feature_names_in_")
        ):
            given = given.to_frame().T.convert_dtypes()  # a pandas row, whose labels are checked
        elif np.ndim(given) == 1:
            given = np.reshape(given, (1, -1))
        row = _dense(self._read(given, None, reset=False)[0])
        if len(row) != 1:
            raise ValueError(f"given must be one row, got {len(row)}.")
        return row

    def _check_scoring(self) -> None:
        super()._check_scoring()
        if isinstance(self.abc_delta, str):
            check_option(self.abc_delta, "abc_delta, if not a number,", ("auto",))
        else:
            check_number(self.abc_delta, "abc_delta")

    def _as_table(self, values: np.ndarray, like: Any = None) -> Any:
        """Rows of features in the container that `set_output` chose, indexed as `like` is."""
        config = getattr(self, "_sklearn_output_config", {})
        container = config.get("transform", get_config()["transform_output"])
        if container == "default":
            return values
        names = getattr(self, "feature_names_in_", [f"x{i}" for i in range(values.shape[1])])
        wrapper = FunctionTransformer(lambda _: values, feature_names_out=lambda *_: names)
        return wrapper.set_output(transform=container).fit_transform(
            values if like is None else like
        )


def _dense(table: Any) -> np.ndarray:
    return np.array(table.toarray() if sparse.issparse(table) else table, np.float64)
