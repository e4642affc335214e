"""A kernel classifier for latent coordinates, or for any other features."""

from collections.abc import Sequence
from copy import copy
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin, clone
from sklearn.utils import Tags, check_array, check_consistent_length, gen_batches, get_tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, has_fit_parameter, validate_data

from skhsn._checks import check_count, check_number, check_option
from skhsn._storage import Stored, stored
from skhsn.estimators.coding import Matrix
from skhsn.estimators.kernel import (
    Space,
    best_mix,
    candidate_widths,
    evenly_spaced,
    learn_space,
    pool,
    pool_except,
    vote,
)

_MAX_LEFT_OUT = 2000
_TUNING_BATCH = 500


@stored
class MahalanobisKernelClassifier(ClassifierMixin, Stored):
    """Classify a row by the Gaussian-weighted mean of the training labels.

    A training row at Mahalanobis distance ``d`` has weight ``exp(-d**2 / (2 * sigma**2))``. The
    metric is the pooled within-class covariance of the standardised features, shrunk so that
    constant, duplicate and very many features all work. Nothing here is random.

    Use it as the last step of a pipeline, or give it an `embedding`. A prediction costs
    O(n_centers * n_features) per row, and distances are held for a few rows at a time.

    Parameters
    ----------
    sigma : "auto" or float, default="auto"
        Kernel width, in within-class standard deviations. "auto" takes the width with the best
        Brier score on `X_val` and `y_val` if `fit` gets them, and otherwise by leave-one-out on
        at most 2,000 training rows. A number sets both widths of a joint kernel.
    embedding : transformer, default=None
        Cloned, fitted and applied to the rows before distances are taken. It receives `X` as
        given, so it decides whether text, NaN or sparse input is accepted. A NaN that it lets
        through counts as its column's mean. Wrap a fitted transformer in
        :class:`~sklearn.frozen.FrozenEstimator` to keep it as it is.
    kernel : {"single", "joint"}, default="single"
        "joint" mixes the kernel on the embedding with one on the features as given, each
        normalised over the training rows, and tunes the mix along with the widths. The features
        must then be numeric; a missing one counts as its column's mean.
    shrinkage : float, default=0.5
        How far the covariance moves towards a multiple of the identity: 0 is the plain
        Mahalanobis distance and 1 is Euclidean distance between standardised rows.
    max_centers : int or None, default=10000
        With more distinct training rows than this, neighbours of the same class are pooled into
        about this many weighted centres. Time then grows linearly with the number of rows, at a
        small cost in accuracy when there are many features. None never pools.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.
    sigma_ : float
        Width of the kernel on the embedding, or on the features if there is none.
    feature_sigma_ : float or None
        Width of a joint kernel's part on the features; None for a single kernel.
    feature_weight_ : float
        That part's share of the prediction, from 0 to 1; 0 for a single kernel.
    embedding_ : transformer or None
        The fitted embedding.
    n_features_in_ : int
        Number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if `X` had string column names.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sklearn.decomposition import PCA
    >>> from skhsn import MahalanobisKernelClassifier
    >>> X, y = load_wine(return_X_y=True)
    >>> classifier = MahalanobisKernelClassifier(embedding=PCA(2), kernel="joint")
    >>> classifier.fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.9
    True
    >>> classifier.predict_proba(X[:5]).shape
    (5, 3)
    """

    __metadata_request__fit = {"X_val": True, "y_val": True}

    def __init__(
        self,
        sigma: float | str = "auto",
        *,
        embedding: Any = None,
        kernel: str = "single",
        shrinkage: float = 0.5,
        max_centers: int | None = 10_000,
    ) -> None:
        self.sigma = sigma
        self.embedding = embedding
        self.kernel = kernel
        self.shrinkage = shrinkage
        self.max_centers = max_centers

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        *,
        X_val: ArrayLike | None = None,
        y_val: ArrayLike | None = None,
    ) -> Self:
        """Fit the embedding, learn the metric and tune the kernel.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Training rows.
        y : array-like of shape (n_samples,)
            Their labels, of at least two classes.
        X_val : array-like of shape (n_val, n_features), default=None
            Rows on which to tune the kernel. An embedding whose `fit` takes `X_val` gets them too.
        y_val : array-like of shape (n_val,), default=None
            Their labels. Pass these if the embedding is supervised: it has seen the training
            labels, which makes leave-one-out optimistic.

        Returns
        -------
        self : object
            The fitted classifier.
        """
        draft = copy(self)  # a refused or interrupted fit must leave the earlier model intact
        draft._fit(X, y, X_val, y_val)
        self.__dict__ = draft.__dict__
        return self

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Each class's share of the kernel weight.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows to classify.

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes)
            Columns are in the order of `classes_`.
        """
        check_is_fitted(self)
        views = self._views(X)
        probabilities = vote(self._spaces[0], views[0], [self.sigma_])[0]
        if self.feature_sigma_ is not None and self.feature_weight_ > 0:
            probabilities *= 1 - self.feature_weight_
            on_features = vote(self._spaces[1], views[1], [self.feature_sigma_])[0]
            probabilities += self.feature_weight_ * on_features
        return probabilities

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The most probable class of each row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows to classify.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            Values from `classes_`.
        """
        most_probable = self.predict_proba(X).argmax(axis=1)
        return self.classes_[most_probable]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if hasattr(self.embedding, "__sklearn_tags__"):
            accepted = get_tags(self.embedding).input_tags
            tags.input_tags.allow_nan = accepted.allow_nan
            tags.input_tags.sparse = accepted.sparse
            tags.input_tags.positive_only = accepted.positive_only
        return tags

    def _check_parameters(self) -> None:
        if not isinstance(self.sigma, str):
            check_number(self.sigma, "sigma", positive=True)
        elif self.sigma != "auto":
            raise ValueError(f'sigma must be "auto" or a positive number; got {self.sigma!r}.')
        if check_number(self.shrinkage, "shrinkage") > 1:
            raise ValueError(f"shrinkage must be between 0 and 1; got {self.shrinkage}.")
        if self.max_centers is not None:
            check_count(self.max_centers, "max_centers", low=2)
        check_option(self.kernel, "kernel", ("single", "joint"))
        if self.embedding is None:
            if self.kernel == "joint":
                raise ValueError('kernel="joint" needs an embedding to mix with the features.')
        elif not (hasattr(self.embedding, "fit") and hasattr(self.embedding, "transform")):
            raise TypeError(f"embedding must have fit and transform; got {self.embedding!r}.")

    def _fit(self, X: Any, y: Any, X_val: Any, y_val: Any) -> None:
        self._check_parameters()
        if (X_val is None) != (y_val is None):
            raise ValueError("X_val and y_val must be given together.")
        y = validate_data(self, y=y)
        check_classification_targets(y)
        validate_data(self, X, skip_check_array=True)
        check_consistent_length(X, y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError(f"y must hold at least 2 classes; got {len(self.classes_)} class(es).")
        validation_labels = None if y_val is None else self._validation_labels(X_val, y_val)

        self.embedding_ = None if self.embedding is None else clone(self.embedding)
        if self.embedding_ is not None:
            takes_validation = X_val is not None and has_fit_parameter(self.embedding_, "X_val")
            self.embedding_.fit(X, y, **({"X_val": X_val} if takes_validation else {}))
        self._joint = self.kernel == "joint"
        views = self._views(X)
        spaces, homes = zip(
            *(learn_space(view, labels, self.shrinkage) for view in views), strict=True
        )
        self._spaces = [pool(space, self.max_centers) for space in spaces]
        if validation_labels is None:
            self._tune_by_leaving_out(spaces, views, labels, homes)
        else:
            self._tune(self._spaces, self._views(X_val), validation_labels)

    def _validation_labels(self, X_val: Any, y_val: Any) -> np.ndarray:
        y_val = column_or_1d(y_val, warn=True)
        check_consistent_length(X_val, y_val)
        index = {label: i for i, label in enumerate(self.classes_.tolist())}
        try:
            return np.array([index[label] for label in y_val.tolist()])
        except KeyError as label:
            raise ValueError(f"y_val holds the label {label}, which is not in y.") from None

    def _views(self, X: Any) -> list[Matrix]:
        """The rows as each kernel sees them."""
        if self.embedding_ is None:
            return [validate_data(self, X, reset=False)]
        embedded = _as_numbers(self.embedding_.transform(X), "embedding.transform(X)")
        validate_data(self, X, reset=False, skip_check_array=True)
        return [embedded, _as_numbers(X, "X")] if self._joint else [embedded]

    def _tune_by_leaving_out(
        self,
        spaces: Sequence[Space],
        views: list[Matrix],
        labels: np.ndarray,
        homes: Sequence[np.ndarray],
    ) -> None:
        # Sorting makes the choice stratified, and independent of the order of the rows.
        rows = np.lexsort((*homes, labels))[evenly_spaced(len(labels), _MAX_LEFT_OUT)]
        pairs = zip(spaces, homes, strict=True)
        spaces, homes = zip(
            *(pool_except(space, self.max_centers, home[rows]) for space, home in pairs),
            strict=True,
        )
        self._tune(spaces, [view[rows] for view in views], labels[rows], homes)

    def _tune(
        self,
        spaces: Sequence[Space],
        views: list[Matrix],
        labels: np.ndarray,
        homes: Sequence[np.ndarray] = (),
    ) -> None:
        """Choose widths and mix by Brier score. `homes` marks training rows, to be left out."""
        widths = [
            candidate_widths(space) if self.sigma == "auto" else np.array([self.sigma], float)
            for space in spaces
        ]
        # Any mix's Brier score follows from the inner products of the candidates' errors.
        gram = np.zeros((sum(map(len, widths)),) * 2)
        for rows in gen_batches(len(labels), _TUNING_BATCH):
            votes = [
                vote(
                    space,
                    views[i][rows],
                    widths[i],
                    (homes[i][rows], labels[rows]) if homes else None,
                )
                for i, space in enumerate(spaces)
            ]
            truth = labels[rows, None] == np.arange(len(self.classes_))
            errors = (np.concatenate(votes) - truth).reshape(len(gram), -1)
            gram += errors @ errors.T

        self.feature_sigma_: float | None = None
        best, self.feature_weight_ = int(gram.diagonal().argmin()), 0.0
        if self._joint:
            best, best_on_features, self.feature_weight_ = best_mix(gram)
            self.feature_sigma_ = float(widths[1][best_on_features])
        self.sigma_ = float(widths[0][best])


def _as_numbers(X: Any, name: str) -> Matrix:
    """A numeric matrix whose rows can be sliced."""
    return check_array(X, accept_sparse="csr", ensure_all_finite="allow-nan", input_name=name)
