"""The methods of the unsupervised models."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn import get_config
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Bunch, Tags
from sklearn.utils.validation import check_is_fitted

from skhsn._checks import Seed, check_count, check_number, check_option, check_weight
from skhsn.columns import read_given
from skhsn.estimators.base import Coded, Data, StackEstimator
from skhsn.estimators.threads import single_threaded_blas
from skhsn.inference import drawing
from skhsn.inference.posterior import Posterior


@dataclass(eq=False, repr=False, kw_only=True)
class DensityModel(ClassNamePrefixFeaturesOutMixin, TransformerMixin, StackEstimator):
    abc_delta: float | str = 0

    __metadata_request__fit = {"X_val": True}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "density_estimator"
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
            Training rows: numbers, text and categories, with holes.
        y : array-like of shape (n_samples,), default=None
            Ignored, unless `label_weight` is above 0. Then -1, None and NaN mark unlabelled rows,
            but labels that are just -1 and +1 are two classes.
        X_val : {array-like, sparse matrix} of shape (n_val, n_features), default=None
            Validation rows. Without them, `validation_fraction` of `X` is held out.
        sample_weight : array-like of shape (n_samples,), default=None
            Whole numbers are counts: a weight of 2 acts as a repeated row. Other weights are
            relative, and their scale changes nothing.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        return self._fit((X, y), (X_val, None), sample_weight, partial=False)

    def partial_fit(
        self, X: ArrayLike, y: Any = None, *, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Make one pass over `X`, without validation. The first call fixes the columns' coding.

        That call needs at least 10 rows, which should be typical of the rest. A level that it
        did not show, or a change in a column that was constant, is later refused by name.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Training rows: numbers, text and categories, with holes.
        y : array-like of shape (n_samples,), default=None
            Ignored, unless `label_weight` is above 0. Then -1, None and NaN mark unlabelled rows,
            but labels that are just -1 and +1 are two classes.
        sample_weight : array-like of shape (n_samples,), default=None
            As in `fit`.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        return self._fit((X, y), (None, None), sample_weight, partial=True)

    def log_likelihood(self, X: ArrayLike) -> np.ndarray:
        """The normalised log-probability, or log-density, of each row.

        Beyond the exact range this is the conservative estimate, which errs low.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Missing cells are summed or integrated out.

        Returns
        -------
        ndarray of shape (n_samples,)
            In nats.
        """
        return self._log_likelihood(self._coded(X))

    def score_samples(self, X: ArrayLike) -> np.ndarray:
        """The log-likelihood of each row, or with `abc_delta` above 0 the paper's ABC score.

        A tolerance rewards models that are too sharp, so select models without one.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Missing cells are summed or integrated out.

        Returns
        -------
        ndarray of shape (n_samples,)
            In nats. With a tolerance: for bits, the log of the chance that a sample differs from
            the row in at most `abc_delta` of them; under a Gaussian output, the smoothed density.
        """
        coded = self._coded(X)
        self._check_scoring()
        delta = None if isinstance(self.abc_delta, str) else self.abc_delta
        return self._log_likelihood(coded, blur=self.coding_.tolerance(delta))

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

    def transform(self, X: ArrayLike, return_std: bool = False) -> Any:
        """The posterior mean of z0, which lies in [-1, 1] for spins.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Missing cells are summed or integrated out.
        return_std : bool, default=False
            Also return the posterior standard deviation.

        Returns
        -------
        mean : ndarray of shape (n_samples, n_components)
            The embedding.
        std : ndarray of shape (n_samples, n_components)
            Only with `return_std`.
        """
        moments = self._embed(self._coded(X))
        return (moments[:, 0].copy(), moments[:, 1].copy()) if return_std else moments[:, 0].copy()

    def impute(self, X: ArrayLike) -> Any:
        """A copy of `X` with each missing number at its posterior mean, and label at its mode.

        For a 0/1 or boolean column that is the probability of a 1.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows with holes.

        Returns
        -------
        ndarray or frame of shape (n_samples, n_features)
            Dense float64; a frame under `set_output`, or if a column holds text. Known cells are
            unchanged.
        """
        table = self._read_X(X, reset=False)
        holed = np.flatnonzero(self.schema_.holed_rows(table))
        expected = np.empty((0, self.schema_.statistic_starts[-1]))
        if len(holed):
            expected = self._impute(self._code(Data(table.take(holed))))
        return self.schema_.fill(table, holed, expected, self._container())

    def sample(self, n_samples: int = 1, random_state: Seed = None, *, given: Any = None) -> Any:
        """Draw rows that the training table could hold.

        Parameters
        ----------
        n_samples : int, default=1
            Number of rows, or of rows for each row of `given`.
        random_state : int, RandomState, Generator or None, default=None
            None continues the estimator's own stream: with a seeded model a program repeats, while
            its calls differ.
        given : table, row or dict, default=None
            Cells to condition on, with holes where to draw. A dict gives some columns' values, by
            name or position. Each row's draws are adjacent, under its index.

        Returns
        -------
        ndarray or frame of shape (n_given * n_samples, n_features)
            In the training dtypes; a frame under `set_output`, or if a column holds text.
        """
        check_is_fitted(self)
        n_samples = check_count(n_samples, "n_samples")
        table = None if given is None else read_given(given, self.schema_)
        rng = self._draw_stream(n_samples * (1 if table is None else table.shape[0]), random_state)
        with single_threaded_blas():
            numbers = self._draw(n_samples, None if table is None else self._code(Data(table)), rng)
        return self.schema_.build(numbers, self._container(), table, n_samples)

    def layer_parameters(self, X: ArrayLike) -> list[Bunch]:
        """Each layer's parameters for each row, averaged over the posterior of the layer above.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Missing cells are summed or integrated out.

        Returns
        -------
        list of Bunch
            One per layer, z0 first, of arrays whose first axis is the rows: ``b``, ``W`` and
            ``gamma`` as in `TransverseIsing`, or ``mean`` and ``covariance``, which for the output
            are in the data's units. A `Mixed` layer has only a ``mean``, with an entry for each
            number and each level of a label. A `Circuit` has ``angles``. What is the same for every
            row is a read-only view.
        """
        return self._layer_parameters(self._coded(X).rows)

    @property
    def _n_features_out(self) -> int:
        return self.architecture_["layers"][0].size

    def _read(self, X: Any, y: Any, reset: bool) -> Data:
        return Data(self._read_X(X, reset))

    def _coded(self, X: Any, y: Any = None) -> Coded:
        return self._code(Data(self._read_X(X, reset=False)))

    def _embed(self, coded: Coded) -> np.ndarray:
        """The mean and standard deviation of z0, of shape (n_rows, 2, n_components)."""
        return self._per_row(Posterior.embedding, coded.rows)

    def _impute(self, coded: Coded) -> np.ndarray:
        return self._expected(coded.rows)

    def _draw(self, n_samples: int, given: Coded | None, rng: np.random.Generator) -> np.ndarray:
        """The numbers of the modelled columns."""
        if given is None:
            values = drawing.sample(self._posterior(), np.empty((n_samples, 0)), rng)
        else:
            values = drawing.sample_given(self._posterior(), given.rows, n_samples, rng)
        return self._decode(values, rng)

    def _check_scoring(self) -> None:
        super()._check_scoring()
        if isinstance(self.abc_delta, str):
            check_option(self.abc_delta, "abc_delta, if not a number,", ("auto",))
        else:
            check_number(self.abc_delta, "abc_delta")

    def _container(self) -> str:
        """What `set_output` chose."""
        config = getattr(self, "_sklearn_output_config", {})
        return config.get("transform", get_config()["transform_output"])
